//! Decides which of a trace's files each binary is: by build ID or content, else by name, else by a mapping's shape.
//!
//! A trace is read once. So each file that may be a binary is a *candidate*, whose samples are counted apart, and the
//! choice is made at the end, when it is known how well each one's branches fit the code.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::identity::{self, Identity, compare_ids};
use crate::base::address::RuntimeAddress;
use crate::base::error::{Error, ErrorKind, Remedy, Result};
use crate::base::lock;
use crate::base::text::Printable;
use crate::binary::Binary;
use crate::formats::trace::FileMatcher;
use crate::formats::trace::event::Mapping;
use crate::formats::trace::spaces::{BinaryId, CandidateId, Load, Mapper, Placement};
use crate::model::counts::counters::Counters;
use crate::model::facts::recording::{FileId, MappedFile, Recording};
use crate::model::facts::statistics::Statistics;

/// Candidates of one kind for one binary. Further files of its name share the last; those of its shape are not tried.
const CANDIDATES: usize = 32;

/// Above this share of branches that do not fit, the code is not what was recorded. For other code it is over 0.9.
const MISFIT_LIMIT: f64 = 0.5;

/// The same for a file that has only the binary's shape.
const GUESS_MISFIT_LIMIT: f64 = 0.1;

/// Copies of one build fit equally well, but for this much chance.
const MISFIT_SPREAD: f64 = 0.01;

/// Why a file may be a binary, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Shape,
    Name,
    /// It has the binary's build ID or content.
    Content,
    /// These two choose among binaries that are one build.
    ContentAndName,
    SameFile,
}

#[derive(Clone, Copy)]
struct Likeness {
    reason: Reason,
    identity: Identity,
}

/// Files of one trace that may be one binary, and what was counted in them.
struct Candidate {
    binary: BinaryId,
    likeness: Likeness,
    /// Sorted.
    files: Vec<FileId>,
    /// Where it was loaded last.
    last_start: Option<RuntimeAddress>,
    counters: Arc<Counters>,
    statistics: Statistics,
}

pub struct Matcher<'a> {
    binaries: &'a [Binary],
    names: Vec<Vec<Vec<u8>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// First, for each binary, the files that surely are it.
    candidates: Vec<Candidate>,
    /// What each file was taken for at its first mapping that looked like any binary.
    by_file: HashMap<FileId, Vec<CandidateId>>,
    /// For each binary, a file that has its name and another build ID.
    other_builds: HashMap<BinaryId, FileId>,
    /// Where each process has a candidate that has several segments of code.
    starts: HashMap<(u32, CandidateId), RuntimeAddress>,
}

/// What one trace gave for one binary.
#[derive(Default)]
pub struct Match {
    pub counters: Vec<Arc<Counters>>,
    pub statistics: Statistics,
    pub files: Vec<FileId>,
    pub last_start: Option<RuntimeAddress>,
    /// A file of the same name and another build, whose samples were left out.
    pub other_build: Option<FileId>,
    /// A file of another name that fits the code, and was left out because nothing shows that it is a copy.
    pub lookalike: Option<FileId>,
}

impl Candidate {
    fn new(binary: BinaryId, likeness: Likeness) -> Self {
        let statistics = Statistics::default();
        Self { binary, likeness, files: Vec::new(), last_start: None, counters: Arc::default(), statistics }
    }

    fn is_sure(&self) -> bool {
        self.likeness.identity == Identity::Same
    }

    fn has_branches(&self) -> bool {
        self.statistics.fitting != 0 || self.statistics.misfits.count != 0
    }

    fn fits(&self, limit: f64) -> bool {
        self.has_branches() && self.statistics.misfit_share() <= limit
    }
}

impl<'a> Matcher<'a> {
    pub fn new(binaries: &'a [Binary]) -> Self {
        let sure = Likeness { reason: Reason::Content, identity: Identity::Same };
        let candidates = (0..binaries.len()).map(|binary| Candidate::new(BinaryId(binary), sure)).collect();
        Self {
            binaries,
            names: binaries.iter().map(identity::names_of).collect(),
            state: Mutex::new(State { candidates, ..State::default() }),
        }
    }

    pub fn counters(&self, candidate: CandidateId) -> Arc<Counters> {
        lock(&self.state).candidates[candidate.0].counters.clone()
    }

    pub fn add_statistics(&self, candidate: CandidateId, statistics: Statistics) {
        lock(&self.state).candidates[candidate.0].statistics.merge(statistics);
    }

    /// Chooses among a binary's candidates, once the trace has been read.
    pub fn choose(&self, id: BinaryId, recording: &Recording) -> Result<Match> {
        let binary = &self.binaries[id.0];
        let file = |id: FileId| &recording.files[id];
        let mut state = lock(&self.state);
        let mut found = Match { other_build: state.other_builds.get(&id).copied(), ..Match::default() };
        let mut candidates: Vec<_> = state.candidates.extract_if(.., |candidate| candidate.binary == id).collect();

        // A pipe lists a file's build ID only after its mapping.
        for candidate in &mut candidates {
            let has_our_id = |&id: &FileId| compare_ids(binary, file(id).build_id.as_ref()) == Some(true);
            if candidate.files.iter().all(has_our_id) {
                candidate.likeness.identity = Identity::Same;
            }
        }
        candidates.retain(|candidate| {
            let other =
                candidate.files.iter().copied().find(|&id| Self::is_other_build(binary, file(id).build_id.as_ref()));
            if candidate.likeness.reason != Reason::Shape {
                found.other_build = other.or(found.other_build);
            }
            other.is_none()
        });
        if let Some(other) = found.other_build.filter(|_| !candidates.iter().any(is_more_than_a_guess)) {
            return Err(other_build(binary, file(other)));
        }

        let chosen = chosen(&candidates);
        for (candidate, is_chosen) in candidates.into_iter().zip(chosen) {
            if is_chosen {
                found.files.extend(candidate.files);
                found.last_start = candidate.last_start.or(found.last_start);
                found.counters.push(candidate.counters);
                found.statistics.merge(candidate.statistics);
            } else if candidate.likeness.reason == Reason::Name && candidate.has_branches() {
                found.other_build = candidate.files.first().copied();
            } else if candidate.likeness.identity == Identity::Unknown && candidate.fits(MISFIT_SPREAD) {
                found.lookalike = candidate.files.first().copied();
            }
        }
        if found.statistics.misfit_share() > MISFIT_LIMIT {
            return Err(misfit(binary, found.statistics.misfit_share()));
        }
        Ok(found)
    }

    fn is_other_build(binary: &Binary, recorded: Option<&crate::base::build_id::BuildId>) -> bool {
        !binary.ignores_build_id && compare_ids(binary, recorded) == Some(false)
    }

    fn has_name(&self, binary: BinaryId, mapping: &Mapping) -> bool {
        if self.binaries[binary.0].is_kernel {
            return mapping.is_kernel_image();
        }
        self.names[binary.0].iter().any(|name| name == mapping.file_name())
    }

    /// Says without a look at any file whether [`Self::likeness`] is worth asking.
    fn may_be(&self, id: BinaryId, mapping: &Mapping) -> bool {
        let binary = &self.binaries[id.0];
        let is_file = mapping.path.starts_with(b"/") && !mapping.is_anonymous();
        compare_ids(binary, mapping.build_id.as_ref()) == Some(true)
            || self.has_name(id, mapping)
            || is_file && binary.layout.has_text_shaped(mapping.offset, mapping.size)
    }

    fn likeness(&self, id: BinaryId, mapping: &Mapping) -> Likeness {
        let binary = &self.binaries[id.0];
        let identity = match compare_ids(binary, mapping.build_id.as_ref()) {
            Some(true) => Identity::Same,
            _ => identity::compare_with_local_file(binary, mapping.path),
        };
        let has_name = self.has_name(id, mapping);
        let reason = match identity {
            Identity::Same if has_name && identity::is_same_file(binary, mapping.path) => Reason::SameFile,
            Identity::Same if has_name => Reason::ContentAndName,
            Identity::Same => Reason::Content,
            _ if has_name => Reason::Name,
            _ => Reason::Shape,
        };
        Likeness { reason, identity }
    }

    /// Makes a file a candidate for the binaries that it has the strongest reason to be.
    fn enrol(&self, mapping: &Mapping, file: FileId, state: &mut State) -> Vec<CandidateId> {
        let mut likenesses = Vec::new();
        for binary in self.ids().filter(|&binary| self.may_be(binary, mapping)) {
            if !Self::is_other_build(&self.binaries[binary.0], mapping.build_id.as_ref()) {
                likenesses.push((binary, self.likeness(binary, mapping)));
            } else if self.has_name(binary, mapping) {
                state.other_builds.insert(binary, file);
            }
        }
        let strongest = likenesses.iter().map(|(_, likeness)| likeness.reason).max();
        likenesses.retain(|(_, likeness)| Some(likeness.reason) == strongest);
        // A file that is one binary is no other build of the rest.
        if strongest >= Some(Reason::Content) {
            state.other_builds.retain(|_, other| *other != file);
        }
        likenesses.into_iter().filter_map(|(binary, likeness)| state.add_file(binary, likeness, file)).collect()
    }

    fn ids(&self) -> impl Iterator<Item = BinaryId> {
        (0..self.binaries.len()).map(BinaryId)
    }

    fn load(&self, placements: Vec<Placement>, mapped_by: Option<Mapper>) -> Option<Load> {
        let end_of = |placement: &Placement| {
            let len = self.binaries[placement.binary.0].code.end().0;
            RuntimeAddress(placement.start.0.saturating_add(len.into()))
        };
        let start = placements.iter().map(|placement| placement.start).min()?;
        let end = placements.iter().map(end_of).max()?;
        Some(Load { span: start..end, placements: placements.into(), mapped_by })
    }
}

impl State {
    fn add_file(&mut self, binary: BinaryId, likeness: Likeness, file: FileId) -> Option<CandidateId> {
        let is_alike =
            |candidate: &Candidate| candidate.binary == binary && candidate.likeness.reason == likeness.reason;
        let index = if likeness.identity == Identity::Same {
            binary.0
        } else if self.candidates.iter().filter(|candidate| is_alike(candidate)).count() < CANDIDATES {
            self.candidates.push(Candidate::new(binary, likeness));
            self.candidates.len() - 1
        } else if likeness.reason == Reason::Name {
            self.candidates.iter().rposition(is_alike)?
        } else {
            return None;
        };
        self.candidates[index].files.push(file);
        Some(CandidateId(index))
    }
}

impl FileMatcher for Matcher<'_> {
    fn assumed(&self) -> Vec<Load> {
        let mut loads = Vec::new();
        for (binary, id) in self.binaries.iter().zip(self.ids()) {
            // Several position-independent binaries would all be assumed at the same addresses.
            if self.binaries.len() == 1 || !binary.is_position_independent {
                let start = RuntimeAddress(binary.layout.base.0);
                loads.extend(self.load(vec![Placement { binary: id, candidate: CandidateId(id.0), start }], None));
            }
        }
        loads
    }

    fn place(&self, mapping: &Mapping, mut file: impl FnMut() -> FileId) -> Option<Load> {
        if !self.ids().any(|binary| self.may_be(binary, mapping)) {
            return None;
        }
        let file = file();
        let state = &mut *lock(&self.state);
        if !state.by_file.contains_key(&file) {
            let candidates = self.enrol(mapping, file, state);
            state.by_file.insert(file, candidates);
        }
        let mut placements = Vec::new();
        for &id in &state.by_file[&file] {
            let candidate = &mut state.candidates[id.0];
            let binary = &self.binaries[candidate.binary.0];
            let key = (mapping.task.pid, id);
            let Some(start) = identity::code_start(binary, mapping, state.starts.get(&key).copied()) else { continue };
            if binary.layout.has_several_text_segments() {
                state.starts.insert(key, start);
            }
            candidate.last_start = Some(start);
            placements.push(Placement { binary: candidate.binary, candidate: id, start });
        }
        self.load(placements, Some(Mapper { pid: mapping.task.pid, path: mapping.path.into() }))
    }
}

fn is_more_than_a_guess(candidate: &Candidate) -> bool {
    !candidate.files.is_empty() && (candidate.is_sure() || candidate.likeness.reason == Reason::Name)
}

/// Which of one binary's candidates count.
fn chosen(candidates: &[Candidate]) -> Vec<bool> {
    if !candidates.iter().any(is_more_than_a_guess) {
        let guesses =
            candidates.iter().enumerate().filter(|(_, guess)| !guess.is_sure() && guess.fits(GUESS_MISFIT_LIMIT));
        let best = guesses.max_by_key(|(_, guess)| (guess.likeness.identity, guess.statistics.fitting));
        // Without any, the binary is taken to be where it was linked.
        let is_chosen = |(index, candidate): (usize, &Candidate)| match best {
            Some((best, _)) => index == best,
            None => candidate.is_sure(),
        };
        return candidates.iter().enumerate().map(is_chosen).collect();
    }
    let sampled = || candidates.iter().filter(|candidate| is_more_than_a_guess(candidate) && candidate.has_branches());
    let least_misfits = sampled().map(|candidate| candidate.statistics.misfit_share()).fold(1.0, f64::min);
    let fits = |candidate: &Candidate| candidate.statistics.misfit_share() <= least_misfits + MISFIT_SPREAD;
    let has_sure_file = candidates.iter().any(|candidate| candidate.is_sure() && !candidate.files.is_empty());
    let has_better =
        has_sure_file || sampled().any(|candidate| candidate.likeness.identity == Identity::Unknown && fits(candidate));
    let is_chosen = |candidate: &Candidate| match candidate.likeness.identity {
        Identity::Same => true,
        _ if candidate.likeness.reason == Reason::Shape => false,
        Identity::Unknown if has_sure_file => fits(candidate) && candidate.statistics.misfit_share() <= MISFIT_LIMIT,
        Identity::Unknown => fits(candidate),
        Identity::Doubtful => fits(candidate) && !has_better,
    };
    candidates.iter().map(is_chosen).collect()
}

fn misfit(binary: &Binary, share: f64) -> Error {
    Error::new(format_args!(
        "the trace does not fit {}: {:.0}% of its branches or samples there are not at instructions that could be theirs",
        binary.path.display(),
        100.0 * share
    ))
    .of_kind(ErrorKind::Mismatch)
    .fix("pass the very build that was recorded, or record this one; print traces with --show-mmap-events")
}

fn other_build(binary: &Binary, recorded: &MappedFile) -> Error {
    let show = |id: &Option<_>| id.as_ref().map(ToString::to_string).unwrap_or_default();
    Error::new(format_args!(
        "the recorded {} has build ID {}, but {} has {}",
        Printable(&recorded.path),
        show(&recorded.build_id),
        binary.path.display(),
        show(&binary.build_id)
    ))
    .of_kind(ErrorKind::Mismatch)
    .remedy(Remedy::RecordedBuild)
}
