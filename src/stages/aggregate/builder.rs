//! Takes what each trace gave for a binary, and gives the sum of its counts and the facts about its samples.
//!
//! What is true of a trace whichever binary it is read for is kept once, since a run can have thousands of binaries.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::matching::choice::Match;
use crate::base::add;
use crate::base::address::RuntimeAddress;
use crate::model::counts::NamedFrames;
use crate::model::counts::counters::Counters;
use crate::model::counts::stacks::Stacks;
use crate::model::facts::recording::{FileId, Recording, SampledFile};
use crate::model::facts::{Facts, TraceFacts};

/// The traces that have been read.
#[derive(Default)]
pub struct Traces {
    recordings: Vec<(PathBuf, Arc<Recording>)>,
    samples_by_path: BTreeMap<Vec<u8>, u64>,
}

impl Traces {
    pub fn push(&mut self, name: PathBuf, recording: Arc<Recording>, files: &[SampledFile]) {
        self.recordings.push((name, recording));
        for file in files.iter().filter(|file| file.samples != 0) {
            add(self.samples_by_path.entry(file.path.clone()).or_default(), file.samples);
        }
    }

    /// Each path with its samples, the greatest first.
    pub fn busiest_files(&self) -> Vec<(&[u8], u64)> {
        let mut files: Vec<_> =
            self.samples_by_path.iter().map(|(path, &samples)| (path.as_slice(), samples)).collect();
        files.sort_by_key(|&(_, samples)| Reverse(samples));
        files
    }
}

/// One binary's counts and [`Facts`] while the inputs are being read.
#[derive(Default)]
pub struct CountsBuilder {
    pub counters: Counters,
    pub stacks: Stacks,
    pub named_frames: NamedFrames,
    pub facts: Facts,
    /// Where a trace had the binary last.
    pub last_start: Option<RuntimeAddress>,
    /// The samples in the files that were taken for the binary, by path.
    own_files: BTreeMap<Vec<u8>, u64>,
}

impl CountsBuilder {
    /// Adds what the last of `traces` gave. `files` are those of that trace.
    pub fn add_last_trace(&mut self, traces: &Traces, files: &[SampledFile], found: Match) {
        let Some((last, earlier)) = traces.recordings.split_last() else { return };
        self.catch_up(earlier);
        self.add_trace(last, files, found);
    }

    /// Lists at most `most` of the `busiest` files that are not the binary.
    pub fn end_traces(&mut self, traces: &Traces, busiest: &[(&[u8], u64)], most: usize) {
        self.catch_up(&traces.recordings);
        for &(path, samples) in busiest {
            if self.facts.other_files.len() == most {
                break;
            }
            let others = samples.saturating_sub(self.own_files.get(path).copied().unwrap_or(0));
            if others != 0 {
                self.facts.other_files.push((path.to_vec(), others));
            }
        }
    }

    /// Notes the traces that gave nothing, as those do that are read before a module is opened.
    fn catch_up(&mut self, recordings: &[(PathBuf, Arc<Recording>)]) {
        for recording in &recordings[self.facts.traces.len()..] {
            self.add_trace(recording, &[], Match::default());
        }
    }

    fn add_trace(&mut self, (name, recording): &(PathBuf, Arc<Recording>), files: &[SampledFile], found: Match) {
        for counters in &found.counters {
            self.counters.absorb(counters);
        }
        self.last_start = found.last_start.or(self.last_start);

        let statistics = found.statistics;
        let file = |id: FileId| &files[usize::from(id)];
        let mut in_binary = if found.files.is_empty() { statistics.located } else { 0 };
        for own in found.files.iter().copied().map(file) {
            add(&mut in_binary, own.samples);
            add(self.own_files.entry(own.path.clone()).or_default(), own.samples);
        }
        let path_of = |id| file(id).path.clone();
        self.facts.traces.push(TraceFacts {
            name: name.clone(),
            recording: recording.clone(),
            is_mapped: !found.files.is_empty(),
            in_binary,
            has_stacks: statistics.with_stack != 0 || statistics.in_prologue != 0,
            lacks_stacks: statistics.without_stack != 0,
            other_build: found.other_build.map(path_of),
            lookalike: found.lookalike.map(path_of),
            guess: found.guess.map(path_of),
        });
        self.facts.statistics.merge(statistics);
    }
}
