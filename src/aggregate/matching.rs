//! Decides which of a trace's files each binary is: by build ID, else by name, else by the shape of a mapping.
//!
//! A trace is read once, so a file that only has the right shape is counted apart, in case a better one comes later.

use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;

use super::counters::Counters;
use super::statistics::Statistics;
use crate::address::RuntimeAddress;
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::support::lock;
use crate::trace::Claims;
use crate::trace::census::{MappedFile, Recording};
use crate::trace::event::Mapping;
use crate::trace::spaces::{FileId, Load};

/// Small programs and libraries often have the same shape; no more than this many are tried for one binary.
const GUESSES: usize = 8;

/// Above this share of branches that do not fit, the code is not what was recorded. For other code it is over 0.9.
const MISFIT_LIMIT: f64 = 0.5;

/// Files of one trace that may be one binary, and what was counted in them.
pub struct Candidate {
    binary: usize,
    /// The one file that has the binary's shape; absent for the files that have its build ID or name.
    guess: Option<FileId>,
    files: Vec<FileId>,
    pub counters: Arc<Counters>,
    pub statistics: Statistics,
}

pub struct Matcher<'a> {
    binaries: &'a [Binary],
    /// The names that each binary goes by: as given, and with links resolved.
    names: Vec<Vec<Vec<u8>>>,
    ignore_build_id: bool,
    /// One for each binary, and then the guesses. A [`Load`]'s claim is an index.
    pub candidates: Mutex<Vec<Candidate>>,
    /// For each binary, a file that has its name and another build ID.
    namesakes: Mutex<Vec<Option<FileId>>>,
    /// For each binary, where it was loaded last.
    pub last_starts: Mutex<Vec<Option<RuntimeAddress>>>,
}

/// What one trace gave for one binary.
pub struct Match {
    pub counters: Arc<Counters>,
    pub statistics: Statistics,
    pub files: Vec<FileId>,
    /// A file of the same name and another build, whose samples were left out.
    pub namesake: Option<MappedFile>,
}

impl Candidate {
    fn new(binary: usize, guess: Option<FileId>) -> Self {
        Self { binary, guess, files: Vec::new(), counters: Arc::default(), statistics: Statistics::default() }
    }
}

/// The names that a binary's mappings may have.
pub fn names_of(binary: &Binary) -> Vec<Vec<u8>> {
    let paths = [Some(binary.path.clone()), binary.path.canonicalize().ok()];
    paths.iter().flatten().filter_map(|path| path.file_name()).map(|name| name.as_bytes().to_vec()).collect()
}

impl<'a> Matcher<'a> {
    pub fn new(binaries: &'a [Binary], ignore_build_id: bool) -> Self {
        Self {
            binaries,
            names: binaries.iter().map(names_of).collect(),
            ignore_build_id,
            candidates: Mutex::new((0..binaries.len()).map(|binary| Candidate::new(binary, None)).collect()),
            namesakes: Mutex::new(vec![None; binaries.len()]),
            last_starts: Mutex::new(vec![None; binaries.len()]),
        }
    }

    /// Settles, once the trace has been read, which candidate the binary at `index` is.
    pub fn settle(&self, index: usize, recording: &Recording) -> Result<Match> {
        let binary = &self.binaries[index];
        let file = |id: FileId| &recording.files[id.0 as usize];
        let is_other_build =
            |id: &FileId| !self.ignore_build_id && compare_ids(binary, file(*id).build_id.as_ref()) == Some(false);
        let mut candidates = lock(&self.candidates);
        let namesake = lock(&self.namesakes)[index].map(file);

        let named = &candidates[index];
        let late_namesake = named.files.iter().copied().find(is_other_build).map(file);
        if let Some(other) = late_namesake.or(namesake.filter(|_| named.files.is_empty())) {
            return Err(other_build(binary, other));
        }
        let mut chosen = index;
        if named.files.is_empty() {
            let fits =
                |candidate: &Candidate| candidate.statistics.fitting != 0 && candidate.statistics.misfit_share() < 0.1;
            let guesses = candidates.iter().enumerate().filter(|(_, candidate)| {
                candidate.binary == index && candidate.guess.is_some_and(|id| !is_other_build(&id)) && fits(candidate)
            });
            chosen =
                guesses.max_by_key(|(_, candidate)| candidate.statistics.fitting).map_or(index, |(chosen, _)| chosen);
        }
        let Candidate { files, counters, statistics, .. } =
            std::mem::replace(&mut candidates[chosen], Candidate::new(index, None));
        if statistics.misfit_share() > MISFIT_LIMIT {
            return Err(Error::new(format_args!(
                "the trace does not fit {}: {:.0}% of its branches there do not start or end at instructions that \
                 could be theirs",
                binary.path.display(),
                100.0 * statistics.misfit_share()
            ))
            .fix("pass the very build that was recorded, or record this one; print traces with --show-mmap-events"));
        }
        Ok(Match { counters, statistics, files, namesake: namesake.cloned() })
    }

    /// The index of the binary that `mapping` certainly is; or else of one that it should be and is not.
    fn identify(&self, mapping: &Mapping) -> Result<usize, Option<usize>> {
        let verdict = |index: usize| compare_ids(&self.binaries[index], mapping.build_id.as_ref());
        let has_name = |&index: &usize| match self.binaries[index].is_kernel {
            true => mapping.is_kernel_image(),
            false => self.names[index].iter().any(|name| name == mapping.file_name()),
        };
        let mut named = (0..self.binaries.len()).filter(has_name);
        let same_id = (0..self.binaries.len()).find(|&index| verdict(index) == Some(true));
        let same_name = named.clone().find(|&index| self.ignore_build_id || verdict(index).is_none());
        same_id.or(same_name).ok_or_else(|| named.next())
    }

    /// The index of the candidate for a file that has the shape of a binary which nothing has matched yet.
    fn guess(
        &self,
        mapping: &Mapping,
        file: impl FnOnce() -> FileId,
        candidates: &mut Vec<Candidate>,
    ) -> Option<usize> {
        let binary = self.binaries.iter().zip(&*candidates).position(|(binary, named)| {
            let is_ruled_out = !self.ignore_build_id && compare_ids(binary, mapping.build_id.as_ref()).is_some();
            named.files.is_empty() && !is_ruled_out && binary.layout.has_text_shaped(mapping.offset, mapping.size)
        });
        let (binary, guess) =
            (binary.filter(|_| mapping.path.starts_with(b"/") && !mapping.path.starts_with(b"//"))?, Some(file()));
        candidates.iter().position(|known| (known.binary, known.guess) == (binary, guess)).or_else(|| {
            (candidates.iter().filter(|known| known.binary == binary).count() <= GUESSES).then(|| {
                candidates.push(Candidate::new(binary, guess));
                candidates.len() - 1
            })
        })
    }

    fn load(&self, binary: usize, claim: usize, start: RuntimeAddress) -> Option<Load> {
        let end = RuntimeAddress(start.0.checked_add(self.binaries[binary].code.end().0.into())?);
        Some(Load { span: start..end, binary: binary as u32, claim: claim as u32, mapped_by: None })
    }
}

impl Claims for Matcher<'_> {
    fn assumed(&self) -> Vec<Load> {
        // Several position-independent binaries would all be assumed at the same addresses.
        let placed = self
            .binaries
            .iter()
            .enumerate()
            .filter(|(_, binary)| self.binaries.len() == 1 || !binary.is_position_independent);
        placed.filter_map(|(index, binary)| self.load(index, index, RuntimeAddress(binary.layout.base.0))).collect()
    }

    fn claim(&self, mapping: &Mapping, mut file: impl FnMut() -> FileId) -> Option<Load> {
        let mut candidates = lock(&self.candidates);
        let claim = match self.identify(mapping) {
            Ok(binary) => binary,
            Err(None) => self.guess(mapping, &mut file, &mut candidates)?,
            Err(Some(binary)) => {
                lock(&self.namesakes)[binary] = Some(file());
                return None;
            }
        };
        let candidate = &mut candidates[claim];
        let start = code_start(&self.binaries[candidate.binary], mapping)?;
        if let Err(position) = candidate.files.binary_search(&file()) {
            candidate.files.insert(position, file());
        }
        lock(&self.last_starts)[candidate.binary] = Some(start);
        let load = self.load(candidate.binary, claim, start)?;
        Some(Load { mapped_by: Some((mapping.task.pid, mapping.path.into())), ..load })
    }
}

/// The runtime address that a mapping of the binary gives to code address 0.
pub fn code_start(binary: &Binary, mapping: &Mapping) -> Option<RuntimeAddress> {
    // The kernel's mapping starts at its text, and has an address in place of an offset.
    let mapped =
        if mapping.is_kernel_image() { binary.layout.base } else { binary.layout.text_address(mapping.offset)? };
    Some(RuntimeAddress(mapping.start.0.wrapping_sub(mapped.0.wrapping_sub(binary.layout.base.0))))
}

/// Whether the IDs are the same, if there are two to compare.
fn compare_ids(binary: &Binary, recorded: Option<&crate::binary::build_id::BuildId>) -> Option<bool> {
    Some(binary.build_id.as_ref()?.matches(recorded?))
}

fn other_build(binary: &Binary, recorded: &MappedFile) -> Error {
    let show = |id: &Option<_>| id.as_ref().map(ToString::to_string).unwrap_or_default();
    Error::new(format_args!(
        "the recorded {} has build ID {}, but {} has {}",
        recorded.path.as_bstr(),
        show(&recorded.build_id),
        binary.path.display(),
        show(&binary.build_id)
    ))
    .fix("pass the build that was recorded, or --ignore-build-id if the code is the same")
}
