//! What reading the inputs showed besides the counts.
//!
//! The readers and the aggregate stage fill these in, and the diagnose layer puts them into words. They are plain
//! numbers and paths, so that no stage needs to know what is said to the user.

pub mod recording;
pub mod statistics;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use recording::Recording;
use statistics::Statistics;

/// What reading all inputs showed about one binary.
#[derive(Default)]
pub struct Facts {
    pub traces: Vec<TraceFacts>,
    pub shards: Vec<Shard>,
    /// The sum over all traces.
    pub statistics: Statistics,
    /// The paths of other files, with the samples that were taken there in all traces.
    pub other_files: Vec<(Vec<u8>, u64)>,
    /// Whether the profile is context-sensitive.
    pub has_contexts: bool,
}

/// What one trace showed about one binary.
pub struct TraceFacts {
    pub name: PathBuf,
    /// All binaries share it. Its list of files has been taken out.
    pub recording: Arc<Recording>,
    /// Whether any of the trace's files was taken for the binary.
    pub is_mapped: bool,
    /// Samples that were taken in the binary.
    pub in_binary: u64,
    /// Whether any sample that touched the binary, or another of its joint profile, had a call stack.
    pub has_stacks: bool,
    /// Whether any such sample had none.
    pub lacks_stacks: bool,
    /// The path of a file of the binary's name and another build, whose samples were left out.
    pub other_build: Option<Vec<u8>>,
    /// The path of a file of another name that fits the code. It was left out, as nothing shows that it is a copy.
    pub lookalike: Option<Vec<u8>>,
    /// That of a file that was counted although there is a reason to doubt that it is the binary.
    pub guess: Option<Vec<u8>>,
}

impl TraceFacts {
    /// Whether samples touched the binary, and none of them had a call stack.
    pub fn is_flat(&self) -> bool {
        self.lacks_stacks && !self.has_stacks
    }
}

/// The samples of all traces that were taken at the kernel's addresses, and that no binary of the run can have.
#[derive(Default)]
pub struct KernelGaps {
    /// All samples, wherever they were taken.
    pub samples: u64,
    /// Those where the trace maps nothing.
    pub unmapped: u64,
    /// Those in modules that the run has no file of, by the recorded path.
    pub by_missing_module: BTreeMap<Vec<u8>, u64>,
}

/// What joining the profiles of several binaries showed. A part is known by its position.
#[derive(Default)]
pub struct JoinFacts {
    pub dropped: Vec<DroppedVersion>,
    /// The parts whose discriminators are flow-sensitive where those of the whole are not, or the reverse.
    pub with_other_discriminators: Vec<usize>,
}

/// Counts that were left out, because a hotter function has the same name and another checksum.
pub struct DroppedVersion {
    pub part: usize,
    pub function: Vec<u8>,
    pub total: u64,
}

/// What reading one file of unsymbolized counters showed.
pub struct Shard {
    pub path: PathBuf,
    /// Absent if it has no counts.
    pub has_contexts: Option<bool>,
    /// The sum of all its counts.
    pub counts: u64,
    /// The sum of the counts that the binary's code cannot have produced.
    pub misfits: u64,
    /// The sum of the misfits that are not even at instructions.
    pub left_out: u64,
    /// Whether it has no line at all. Even a run without samples writes two.
    pub is_blank: bool,
    /// Whether its last line has no newline, which is a sign that it was cut.
    pub ends_inside_line: bool,
}
