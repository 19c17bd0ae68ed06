//! A recording as plain data, which tests rearrange and then write as text or as perf.data.

use std::path::Path;

/// The process ID in every trace from the branch sampler.
pub const PID: i32 = 4242;
pub const OTHER_PID: i32 = 5151;
/// A shift that takes a process clear of every address in a recording.
pub const FAR_AWAY: u64 = 0x5500_0000_0000;
pub const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;
pub const PAGE: u64 = 4096;
/// The names of the events that [`Sample::event`] numbers.
pub const EVENT_NAMES: [&str; 4] = ["branches:u", "cycles:u", "cpu_core/branches/u", "cpu_atom/branches/u"];

#[derive(Clone, Debug)]
pub enum Record {
    Exec { pid: i32 },
    Fork { parent: i32, child: i32 },
    Exit { pid: i32 },
    Mapping(Mapping),
    Sample(Sample),
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub pid: i32,
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
    pub path: String,
    pub build_id: Option<Vec<u8>>,
    pub is_data: bool,
    /// Written as `PERF_RECORD_MMAP`, not `PERF_RECORD_MMAP2`.
    pub is_version_1: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    pub pid: i32,
    pub tid: i32,
    pub event: usize,
    /// The sampled address, then return addresses.
    pub frames: Vec<u64>,
    /// Newest first.
    pub branches: Vec<Branch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub source: u64,
    pub target: u64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Taken,
    NotTaken,
    /// Executed speculatively, then undone.
    WrongPath,
}

/// One process: its mappings, the executable's first, and then its samples.
#[derive(Clone, Debug)]
pub struct Recording {
    pub mappings: Vec<Mapping>,
    pub samples: Vec<Sample>,
}

impl Record {
    /// The process and the thread that the record is about.
    pub fn task(&self) -> (i32, i32) {
        match *self {
            Self::Exec { pid } | Self::Exit { pid } | Self::Fork { child: pid, .. } => (pid, pid),
            Self::Mapping(Mapping { pid, .. }) => (pid, pid.max(0)),
            Self::Sample(Sample { pid, tid, .. }) => (pid, tid),
        }
    }
}

impl Mapping {
    pub fn code(path: &str, start: u64, size: u64, file_offset: u64) -> Self {
        Self { pid: PID, start, size, file_offset, path: path.into(), ..Self::default() }
    }

    /// The kernel's text as perf reports it: in no process, and with its address for an offset.
    pub fn kernel(start: u64) -> Self {
        Self { pid: -1, is_version_1: true, ..Self::code("[kernel.kallsyms]_text", start, 0x100_0000, start) }
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    /// Reads `PERF_RECORD_MMAP2 PID/TID: [START(SIZE) @ OFFSET ...]: r-xp PATH`, or the kernel's older form.
    fn parse(line: &str) -> Self {
        let (fields, rest) = line.split_once("]: ").unwrap();
        let (_protection, path) = rest.split_once(' ').unwrap();
        let words: Vec<_> = fields.split(['[', '(', ')', '@', ' ']).filter(|word| !word.is_empty()).collect();
        let mapping = Self::code(path, hex(words[2]), hex(words[3]), hex(words[4]));
        if words[1] == "-1/0:" { Self { pid: -1, is_version_1: true, ..mapping } } else { mapping }
    }
}

impl Branch {
    pub fn taken(source: u64, target: u64) -> Self {
        Self { source, target, fate: Fate::Taken }
    }
}

impl Sample {
    pub fn new(frames: &[u64], branches: &[(u64, u64)]) -> Self {
        let branches = branches.iter().map(|&(source, target)| Branch::taken(source, target)).collect();
        Self { pid: PID, tid: PID, event: 0, frames: frames.to_vec(), branches }
    }

    pub fn addresses_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let branch_ends = self.branches.iter_mut().flat_map(|branch| [&mut branch.source, &mut branch.target]);
        self.frames.iter_mut().chain(branch_ends)
    }
}

impl Recording {
    /// Reads the text that the branch sampler writes.
    pub fn read(path: &Path) -> Self {
        let mut recording = Self { mappings: Vec::new(), samples: Vec::new() };
        let mut frames = Vec::new();
        for line in super::read_text(path).lines() {
            if line.starts_with("PERF_RECORD_MMAP") {
                recording.mappings.push(Mapping::parse(line));
            } else if line.starts_with('\t') {
                frames.push(hex(line.trim()));
            } else if !line.is_empty() {
                let entries = line.split_whitespace().map(|entry| entry.split('/').map(hex));
                let branches: Vec<_> = entries.map(|mut ends| (ends.next().unwrap(), ends.next().unwrap())).collect();
                recording.samples.push(Sample::new(&std::mem::take(&mut frames), &branches));
            }
        }
        recording
    }

    pub fn executable(&self) -> &Mapping {
        &self.mappings[0]
    }

    /// The records that precede the samples.
    pub fn start_records(&self) -> Vec<Record> {
        let exec = Record::Exec { pid: self.executable().pid };
        std::iter::once(exec).chain(self.mappings.iter().cloned().map(Record::Mapping)).collect()
    }

    pub fn sample_records(&self) -> Vec<Record> {
        self.samples.iter().cloned().map(Record::Sample).collect()
    }

    pub fn records(&self) -> Vec<Record> {
        [self.start_records(), self.sample_records()].concat()
    }

    pub fn with_samples(&self, samples: impl IntoIterator<Item = Sample>) -> Self {
        Self { mappings: self.mappings.clone(), samples: samples.into_iter().collect() }
    }

    /// Deals the samples out, like cards, to `N` recordings that each have all the mappings.
    pub fn deal<const N: usize>(&self) -> [Self; N] {
        std::array::from_fn(|hand| self.with_samples(self.samples.iter().skip(hand).step_by(N).cloned()))
    }

    pub fn change_executable(mut self, change: impl FnOnce(&mut Mapping)) -> Self {
        change(&mut self.mappings[0]);
        self
    }

    pub fn change_samples(mut self, change: impl FnMut(&mut Sample)) -> Self {
        self.samples.iter_mut().for_each(change);
        self
    }

    /// Moves the sampled addresses that lie in the executable, and leaves its mapping where it is.
    pub fn shift_code(self, shift: u64) -> Self {
        let executable = self.executable().clone();
        self.change_samples(|sample| {
            let inside = sample.addresses_mut().filter(|address| executable.contains(**address));
            inside.for_each(|address| *address += shift);
        })
    }

    /// The same run in process `pid`, with everything loaded `shift` higher.
    pub fn in_process(mut self, pid: i32, shift: u64) -> Self {
        for mapping in &mut self.mappings {
            (mapping.pid, mapping.start) = (pid, mapping.start + shift);
        }
        self.change_samples(|sample| {
            (sample.pid, sample.tid) = (pid, pid);
            sample.addresses_mut().for_each(|address| *address += shift);
        })
    }
}

/// The records of two concurrent processes, in turns.
pub fn interleave(first: &[Record], second: &[Record]) -> Vec<Record> {
    (0..first.len().max(second.len())).flat_map(|turn| [first.get(turn), second.get(turn)]).flatten().cloned().collect()
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap()
}
