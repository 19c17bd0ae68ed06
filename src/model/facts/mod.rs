//! What reading the inputs showed besides the counts. The diagnose layer puts it into words.

pub mod recording;
pub mod statistics;

use std::path::PathBuf;
use std::sync::Arc;

use recording::Recording;
use statistics::Statistics;

/// What reading all inputs showed about one binary.
#[derive(Default)]
pub struct Facts {
    pub traces: Vec<TraceFacts>,
    pub shards: Vec<Shard>,
    /// Over all traces.
    pub statistics: Statistics,
    /// Whether the profile is context-sensitive.
    pub has_contexts: bool,
}

/// What one trace showed about one binary.
pub struct TraceFacts {
    pub name: PathBuf,
    /// Without its list of files. All binaries share it.
    pub recording: Arc<Recording>,
    /// Whether any of the trace's files was taken for the binary.
    pub is_mapped: bool,
    /// Samples that were taken in the binary.
    pub in_binary: u64,
    /// Each other file's path, with the samples that were taken there.
    pub other_files: Vec<(Vec<u8>, u64)>,
    /// Whether any sample that touched the binary had a call stack, and whether any had none.
    pub has_stacks: bool,
    pub lacks_stacks: bool,
    /// The path of a file of the binary's name and another build, whose samples were left out.
    pub other_build: Option<Vec<u8>>,
    /// That of a file of another name that fits the code, and was left out because nothing shows that it is a copy.
    pub lookalike: Option<Vec<u8>>,
}

impl TraceFacts {
    /// Whether it counts in the binary and has no call stacks at all.
    pub fn is_flat(&self) -> bool {
        self.lacks_stacks && !self.has_stacks
    }
}

/// What reading one file of unsymbolized counters showed.
pub struct Shard {
    pub path: PathBuf,
    /// Absent if it has no counts.
    pub has_contexts: Option<bool>,
    /// The sum of all its counts.
    pub counts: u64,
    /// The sum of those that the binary's code cannot have produced.
    pub misfits: u64,
    /// The sum of the misfits that are not even at instructions.
    pub left_out: u64,
    /// Whether it has no line at all. Even a run without samples writes two.
    pub is_blank: bool,
    pub ends_inside_line: bool,
}
