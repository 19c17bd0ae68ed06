//! Decides which of a trace's files each binary is: by build ID or content, else by name, else by a mapping's shape,
//! which is its offset and size.
//!
//! A trace is read once. So each file that may be a binary is a *candidate*, whose samples are counted apart, and the
//! [`choice`] is made at the end, when it is known how well each one's branches fit the code.

pub mod choice;
pub mod identity;

use std::sync::{Arc, Mutex};

use choice::Match;
use foldhash::HashMap;
use identity::{Identity, compare_ids, is_other_build};

use crate::base::address::RuntimeAddress;
use crate::base::error::Result;
use crate::base::id::IdVec;
use crate::base::lock;
use crate::binary::Binary;
use crate::formats::trace::FileMatcher;
use crate::formats::trace::event::Mapping;
use crate::formats::trace::spaces::{BinaryId, CandidateId, Load, Mapper, Placement};
use crate::model::counts::counters::Counters;
use crate::model::facts::recording::{FileId, Recording};
use crate::model::facts::statistics::Statistics;

/// Candidates of one kind for one binary. Further files of its name share the last; those of its shape are not tried.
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
    counters: Arc<Counters>,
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
    binaries: IdVec<BinaryId, Wanted<'a>>,
    state: Mutex<State>,
}

struct Wanted<'a> {
    binary: &'a Binary,
    /// The names that its mappings may have.
    names: Vec<Vec<u8>>,
}

#[derive(Default)]
struct State {
    /// The first ones are those of [`sure_candidate`].
    candidates: IdVec<CandidateId, Candidate>,
    /// What each file was taken for at its first mapping that looked like any binary.
    by_file: HashMap<FileId, Vec<CandidateId>>,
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
        Self { binary, reason, identity, files: Vec::new(), last_start: None, counters: Arc::default(), statistics }
    }
}

impl<'a> Matcher<'a> {
    pub fn new(binaries: &'a [Binary]) -> Self {
        let binaries: IdVec<BinaryId, _> =
            binaries.iter().map(|binary| Wanted { binary, names: identity::names_of(binary) }).collect();
        let sure = |binary| Candidate::new(Likeness { binary, reason: Reason::Content, identity: Identity::Same });
        let state = State { candidates: binaries.keys().map(sure).collect(), ..State::default() };
        Self { binaries, state: Mutex::new(state) }
    }

    pub fn counters(&self, candidate: CandidateId) -> Arc<Counters> {
        lock(&self.state).candidates[candidate].counters.clone()
    }

    pub fn add_statistics(&self, candidate: CandidateId, statistics: Statistics) {
        lock(&self.state).candidates[candidate].statistics.merge(statistics);
    }

    /// What the trace gave for each binary, once it has been read.
    pub fn finish(self, recording: &Recording) -> Result<Vec<Match>> {
        let state = crate::base::unshare(self.state);
        let mut by_binary: IdVec<BinaryId, Vec<Candidate>> = self.binaries.iter().map(|_| Vec::new()).collect();
        for candidate in state.candidates {
            by_binary[candidate.binary].push(candidate);
        }
        let mut matches = Vec::new();
        for (id, candidates) in by_binary.into_iter_enumerated() {
            let other_build = state.other_builds.get(&id).copied();
            matches.push(choice::choose(self.binaries[id].binary, candidates, other_build, recording)?);
        }
        Ok(matches)
    }

    /// Makes a file a candidate for the binaries that it has the strongest reason to be.
    fn enrol(&self, mapping: &Mapping, file: FileId, state: &mut State) -> Vec<CandidateId> {
        let mut likenesses = Vec::new();
        let mut ruled_out = Vec::new();
        for (id, wanted) in self.binaries.iter_enumerated().filter(|(_, wanted)| wanted.may_be(mapping)) {
            if !is_other_build(wanted.binary, mapping.build_id.as_ref()) {
                likenesses.push(wanted.likeness(id, mapping));
            } else if wanted.has_name(mapping) {
                ruled_out.push(id);
            }
        }
        let strongest = likenesses.iter().map(|likeness| likeness.reason).max();
        // A file that is one binary is no other build of the rest.
        if strongest < Some(Reason::Content) {
            state.other_builds.extend(ruled_out.into_iter().map(|binary| (binary, file)));
        }
        likenesses.retain(|likeness| Some(likeness.reason) == strongest);
        likenesses.into_iter().filter_map(|likeness| state.add_file(likeness, file)).collect()
    }

    fn load(&self, placements: Vec<Placement>, mapped_by: Option<Mapper>) -> Option<Load> {
        let end_of = |placement: &Placement| {
            let len = self.binaries[placement.binary].binary.code.end().0;
            RuntimeAddress(placement.start.0.saturating_add(len.into()))
        };
        let start = placements.iter().map(|placement| placement.start).min()?;
        let end = placements.iter().map(end_of).max()?;
        Some(Load { span: start..end, placements: placements.into(), mapped_by })
    }
}

impl Wanted<'_> {
    fn has_name(&self, mapping: &Mapping) -> bool {
        if self.binary.module.is_some() {
            return mapping.module() == self.binary.module;
        }
        if self.binary.is_kernel {
            return mapping.is_kernel_image();
        }
        self.names.iter().any(|name| name == mapping.file_name())
    }

    /// Says without a look at any file whether [`Self::likeness`] is worth asking.
    fn may_be(&self, mapping: &Mapping) -> bool {
        // A module's mapping always has its name, and has no shape.
        if self.binary.module.is_some() {
            return self.has_name(mapping);
        }
        let is_file = mapping.path.starts_with(b"/") && !mapping.is_anonymous();
        compare_ids(self.binary, mapping.build_id.as_ref()) == Some(true)
            || self.has_name(mapping)
            || is_file && self.binary.layout.has_text_shaped(mapping.offset, mapping.size)
    }

    fn likeness(&self, id: BinaryId, mapping: &Mapping) -> Likeness {
        let identity = match compare_ids(self.binary, mapping.build_id.as_ref()) {
            Some(true) => Identity::Same,
            _ => identity::compare_with_local_file(self.binary, mapping.path),
        };
        let has_name = self.has_name(mapping);
        let reason = match identity {
            Identity::Same if has_name && identity::is_same_file(self.binary, mapping.path) => Reason::SameFile,
            Identity::Same if has_name => Reason::ContentAndName,
            Identity::Same => Reason::Content,
            _ if has_name => Reason::Name,
            _ => Reason::Shape,
        };
        Likeness { binary: id, reason, identity }
    }
}

impl State {
    fn add_file(&mut self, likeness: Likeness, file: FileId) -> Option<CandidateId> {
        let is_alike =
            |candidate: &Candidate| candidate.binary == likeness.binary && candidate.reason == likeness.reason;
        let id = if likeness.identity == Identity::Same {
            sure_candidate(likeness.binary)
        } else if self.candidates.iter().filter(|candidate| is_alike(candidate)).count() < CANDIDATES {
            self.candidates.push_and_get_key(Candidate::new(likeness))
        } else if likeness.reason == Reason::Name {
            self.candidates.rposition(is_alike)?
        } else {
            return None;
        };
        self.candidates[id].files.push(file);
        Some(id)
    }
}

impl FileMatcher for Matcher<'_> {
    fn assumed(&self) -> Vec<Load> {
        let mut loads = Vec::new();
        for (id, Wanted { binary, .. }) in self.binaries.iter_enumerated() {
            // Several position-independent binaries would all be assumed at the same addresses.
            let is_unambiguous = self.binaries.len() == 1 || !binary.is_position_independent;
            if is_unambiguous && binary.module.is_none() {
                let start = RuntimeAddress(binary.layout.base.0);
                loads.extend(self.load(vec![Placement { binary: id, candidate: sure_candidate(id), start }], None));
            }
        }
        loads
    }

    fn place(&self, mapping: &Mapping, mut file: impl FnMut() -> FileId) -> Option<Load> {
        if !self.binaries.iter().any(|wanted| wanted.may_be(mapping)) {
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
            let candidate = &mut state.candidates[id];
            let binary = self.binaries[candidate.binary].binary;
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
