//! Decides which of a trace's files each binary is: by build ID or content, else by name, else by a mapping's shape,
//! which is its offset and size.
//!
//! A trace is read once. So each file that may be a binary is a *candidate*, whose samples are counted apart, and the
//! [`choice`] is made at the end, when it is known how well each one's branches fit the code.

pub mod choice;
pub mod identity;
mod index;
mod kernel_size;

use std::cell::LazyCell;
use std::sync::{Arc, Mutex};

use choice::Match;
use foldhash::HashMap;
use identity::{Identity, LocalFile, compare_ids, is_other_build};
use index::Index;

use super::binaries::{Binaries, Slot};
use crate::base::address::RuntimeAddress;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::IdVec;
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
/// Nor is a file tried for its shape alone if more binaries than this have that shape.
const CANDIDATES: usize = 32;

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

/// Files of one trace that may be one binary, and what was counted in them.
struct Candidate {
    binary: BinaryId,
    reason: Reason,
    identity: Identity,
    files: Vec<FileId>,
    /// Where it was loaded last.
    last_start: Option<RuntimeAddress>,
    /// Where its last mapping ended, if that was of the kernel's image.
    image_end: Option<RuntimeAddress>,
    /// Made when it is first sampled.
    counters: Option<Arc<Counters>>,
    statistics: Statistics,
}

/// How much a file is like one binary.
#[derive(Clone, Copy)]
struct Likeness {
    binary: BinaryId,
    reason: Reason,
    identity: Identity,
}

pub struct Matcher<'a> {
    binaries: &'a Binaries<'a>,
    index: Index,
    /// Whether the binaries make one profile, in which no sample may count twice.
    is_joint: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first ones are those of [`sure_candidate`].
    candidates: IdVec<CandidateId, Candidate>,
    /// What each file was taken for at its first mapping that looked like any binary.
    by_file: HashMap<FileId, Vec<CandidateId>>,
    /// For each binary, its candidates besides the sure one.
    unsure: HashMap<BinaryId, Vec<CandidateId>>,
    /// For each module that is opened on demand, the first file of its name.
    recorded_modules: HashMap<BinaryId, MappedFile>,
    /// For each binary, a file that has its name and another build ID.
    other_builds: HashMap<BinaryId, FileId>,
    /// By pid: where each process has a candidate that has several segments of code.
    starts: HashMap<(u32, CandidateId), RuntimeAddress>,
}

/// The one candidate for all the files that surely are a binary.
fn sure_candidate(binary: BinaryId) -> CandidateId {
    CandidateId(binary.0)
}

impl Candidate {
    fn new(Likeness { binary, reason, identity }: Likeness) -> Self {
        let statistics = Statistics::default();
        Self {
            binary,
            reason,
            identity,
            files: Vec::new(),
            last_start: None,
            image_end: None,
            counters: None,
            statistics,
        }
    }
}

impl<'a> Matcher<'a> {
    pub fn new(binaries: &'a Binaries<'a>, is_joint: bool) -> Self {
        let sure = |binary| Candidate::new(Likeness { binary, reason: Reason::Content, identity: Identity::Same });
        let state = State { candidates: binaries.slots().keys().map(sure).collect(), ..State::default() };
        Self { binaries, index: Index::of(binaries), is_joint, state: Mutex::new(state) }
    }

    /// A binary that a sample is in. A module may have to be opened first, and gives nothing if that fails.
    pub fn sampled_binary(&self, id: BinaryId) -> Option<&'a Binary> {
        self.binaries.get_or_open(id, || lock(&self.state).recorded_modules[&id].clone())
    }

    pub fn counters(&self, candidate: CandidateId) -> Arc<Counters> {
        lock(&self.state).candidates[candidate].counters.get_or_insert_default().clone()
    }

    pub fn add_statistics(&self, candidate: CandidateId, statistics: Statistics) {
        lock(&self.state).candidates[candidate].statistics.merge(statistics);
    }

    /// What the trace gave for each open binary, once it has been read.
    pub fn finish(self, recording: &Recording) -> Vec<(BinaryId, Result<Match>)> {
        let state = crate::base::unshare(self.state);
        let mut by_binary: IdVec<BinaryId, Vec<Candidate>> = self.binaries.slots().iter().map(|_| Vec::new()).collect();
        for candidate in state.candidates {
            by_binary[candidate.binary].push(candidate);
        }
        let mut owners: HashMap<FileId, &Binary> = HashMap::default();
        let mut matches = Vec::new();
        for (id, candidates) in by_binary.into_iter_enumerated() {
            let Some(binary) = self.binaries.get(id) else { continue };
            let mut found = choice::choose(binary, candidates, state.other_builds.get(&id).copied(), recording);
            if self.is_joint
                && let Ok(Match { files, statistics, .. }) = &found
                && statistics.branches() != 0
                && let Some((file, owner)) = files.iter().find_map(|&file| Some((file, owners.insert(file, binary)?)))
            {
                found = Err(counted_twice(&recording.files[file], owner, binary));
            }
            matches.push((id, found));
        }
        matches
    }

    /// Makes a file a candidate for the binaries that it has the strongest reason to be.
    fn enrol(&self, mapping: &Mapping, file: FileId, state: &mut State) -> Vec<CandidateId> {
        let namesakes = self.index.with_name(mapping);
        let mut ids = [namesakes, self.index.with_build_id(mapping), self.index.with_shape(mapping)].concat();
        ids.sort_unstable();
        ids.dedup();
        let local = LazyCell::new(|| LocalFile::at(mapping.path));
        let mut likenesses = Vec::new();
        let mut ruled_out = Vec::new();
        for id in ids {
            let has_name = namesakes.binary_search(&id).is_ok();
            match &self.binaries.slots()[id] {
                // Its build ID is compared at the end, if it has been opened by then.
                Slot::OnDemand { .. } => {
                    let recorded = || MappedFile { path: mapping.path.to_vec(), build_id: mapping.build_id.clone() };
                    state.recorded_modules.entry(id).or_insert_with(recorded);
                    likenesses.push(Likeness { binary: id, reason: Reason::Name, identity: Identity::Unknown });
                }
                Slot::Named(binary) if is_other_build(binary, mapping.build_id.as_ref()) => {
                    if has_name {
                        ruled_out.push(id);
                    }
                }
                Slot::Named(binary) => {
                    let identity = match compare_ids(binary, mapping.build_id.as_ref()) {
                        Some(true) => Identity::Same,
                        _ => local.as_ref().map_or(Identity::Unknown, |local| local.compare_with(binary)),
                    };
                    let reason = reason_for(binary, mapping, identity, has_name);
                    likenesses.push(Likeness { binary: id, reason, identity });
                }
            }
        }

        let strongest = likenesses.iter().map(|likeness| likeness.reason).max();
        likenesses.retain(|likeness| Some(likeness.reason) == strongest);
        // A file that is one binary is no other build of the rest.
        if strongest < Some(Reason::Content) {
            state.other_builds.extend(ruled_out.into_iter().map(|binary| (binary, file)));
        } else if self.is_joint {
            likenesses.truncate(1);
        }
        if strongest == Some(Reason::Shape) && likenesses.len() > CANDIDATES {
            return Vec::new();
        }
        likenesses.into_iter().filter_map(|likeness| state.add_file(likeness, file)).collect()
    }

    /// Where a mapping puts a candidate's code address 0.
    fn start_of(&self, candidate: CandidateId, mapping: &Mapping, state: &mut State) -> Option<RuntimeAddress> {
        match &self.binaries.slots()[state.candidates[candidate].binary] {
            Slot::Named(binary) if binary.module.is_none() => {
                let key = (mapping.task.pid, candidate);
                let start = identity::code_start(binary, mapping, state.starts.get(&key).copied())?;
                if binary.layout.has_several_text_segments() {
                    state.starts.insert(key, start);
                }
                Some(start)
            }
            // A module's mapping starts at its text.
            _ => Some(mapping.start),
        }
    }

    /// `mapped_len` stands in for the length of a module's code, which may not have been opened.
    fn load(&self, placements: Vec<Placement>, mapped_len: u64, mapped_by: Option<Mapper>) -> Option<Load> {
        let end_of = |placement: &Placement| {
            let len = match &self.binaries.slots()[placement.binary] {
                Slot::Named(binary) => binary.code.end().0.into(),
                Slot::OnDemand { .. } => mapped_len,
            };
            RuntimeAddress(placement.start.0.saturating_add(len))
        };
        let start = placements.iter().map(|placement| placement.start).min()?;
        let end = placements.iter().map(end_of).max()?;
        Some(Load { span: start..end, placements: placements.into(), mapped_by })
    }
}

fn reason_for(binary: &Binary, mapping: &Mapping, identity: Identity, has_name: bool) -> Reason {
    match identity {
        Identity::Same if has_name && identity::is_same_file(binary, mapping.path) => Reason::SameFile,
        Identity::Same if has_name => Reason::ContentAndName,
        Identity::Same => Reason::Content,
        _ if has_name => Reason::Name,
        _ => Reason::Shape,
    }
}

fn counted_twice(file: &MappedFile, first: &Binary, second: &Binary) -> Error {
    let problem = format!(
        "the recorded {} could be {} or {}, and would count twice",
        Printable(&file.path),
        first.path.display(),
        second.path.display()
    );
    Error::new(problem).of_kind(ErrorKind::Mismatch).fix("pass only one of them, or a perf.data with build IDs")
}

impl State {
    fn add_file(&mut self, likeness: Likeness, file: FileId) -> Option<CandidateId> {
        let unsure = self.unsure.entry(likeness.binary).or_default();
        let alike = || unsure.iter().copied().filter(|&id| self.candidates[id].reason == likeness.reason);
        let id = if likeness.identity == Identity::Same {
            sure_candidate(likeness.binary)
        } else if alike().count() < CANDIDATES {
            let id = self.candidates.push_and_get_key(Candidate::new(likeness));
            unsure.push(id);
            id
        } else if likeness.reason == Reason::Name {
            alike().next_back()?
        } else {
            return None;
        };
        self.candidates[id].files.push(file);
        Some(id)
    }
}

impl FileMatcher for Matcher<'_> {
    fn assumed(&self) -> Vec<Load> {
        let slots = self.binaries.slots();
        let mut loads = Vec::new();
        for (id, slot) in slots.iter_enumerated() {
            let Slot::Named(binary) = slot else { continue };
            // Several position-independent binaries would all be assumed at the same addresses.
            let is_unambiguous = slots.len() == 1 || !binary.is_position_independent;
            if is_unambiguous && binary.module.is_none() {
                let start = RuntimeAddress(binary.layout.base.0);
                loads.extend(self.load(vec![Placement { binary: id, candidate: sure_candidate(id), start }], 0, None));
            }
        }
        loads
    }

    fn place(&self, mapping: &Mapping, mut file: impl FnMut() -> FileId) -> Option<Load> {
        let similar =
            [self.index.with_name(mapping), self.index.with_build_id(mapping), self.index.with_shape(mapping)];
        if similar.iter().all(|binaries| binaries.is_empty()) {
            return None;
        }
        let file = file();
        let state = &mut *lock(&self.state);
        if !state.by_file.contains_key(&file) {
            let candidates = self.enrol(mapping, file, state);
            state.by_file.insert(file, candidates);
        }
        let mut placements = Vec::new();
        for id in state.by_file[&file].clone() {
            let Some(start) = self.start_of(id, mapping, state) else { continue };
            let candidate = &mut state.candidates[id];
            candidate.last_start = Some(start);
            if mapping.is_kernel_image() {
                candidate.image_end = Some(RuntimeAddress(mapping.start.0.saturating_add(mapping.size)));
            }
            placements.push(Placement { binary: candidate.binary, candidate: id, start });
        }
        self.load(placements, mapping.size, Some(Mapper { pid: mapping.task.pid, path: mapping.path.into() }))
    }
}
