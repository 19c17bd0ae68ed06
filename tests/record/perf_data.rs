//! Reads a recording as perf would, with no code in common with the recorder.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::ops::Range;
use std::path::PathBuf;

#[derive(Default)]
pub struct Trace {
    pub samples: Vec<Sample>,
    /// The parent process of each thread that has a fork record.
    pub parents: HashMap<u32, u32>,
    pub exited: HashSet<u32>,
    pub execs: Vec<String>,
    pub rounds: usize,
    pub build_ids: HashMap<PathBuf, Vec<u8>>,
}

pub struct Sample {
    pub process: u32,
    pub thread: u32,
    pub ip: u64,
    /// What was mapped at `ip` at the time.
    pub file: PathBuf,
    /// Innermost first.
    pub callers: Vec<u64>,
    /// Sources and targets, oldest first.
    pub branches: Vec<(u64, u64)>,
}

impl Trace {
    /// Panics if the file is malformed, out of order, or has a sample outside all mappings.
    pub fn parse(file: &[u8]) -> Self {
        assert_eq!(&file[..8], b"PERFILE2");
        let section = |at| {
            let mut fields = Fields(&file[at..]);
            let start = fields.u64() as usize;
            start..start + fields.u64() as usize
        };
        let (data, mut trace, mut last_time) = (section(40), Self::default(), 0);
        let mut mappings: HashMap<u32, Vec<(Range<u64>, PathBuf)>> = HashMap::new();

        let sample_type = Fields(&file[section(24)]).skip(24).u64();
        let has_stacks = sample_type & 1 << 5 != 0;

        for (kind, misc, mut fields) in records(&file[data.clone()]) {
            if kind == 68 {
                trace.rounds += 1;
                continue;
            }
            let time = Fields(&fields.0[if kind == 9 { 16 } else { fields.0.len() - 8 }..]).u64();
            assert!(time >= std::mem::replace(&mut last_time, time));
            match kind {
                3 if misc & 1 << 13 != 0 => {
                    mappings.remove(&fields.u32());
                    trace.execs.push(fields.skip(4).string());
                }
                3 => {}
                4 => _ = trace.exited.insert(fields.skip(8).u32()),
                7 => {
                    let (process, parent, thread) = (fields.u32(), fields.u32(), fields.u32());
                    mappings.insert(process, mappings.get(&parent).cloned().unwrap_or_default());
                    trace.parents.insert(thread, parent);
                }
                9 => {
                    let (ip, process, thread) = (fields.u64(), fields.u32(), fields.u32());
                    fields.skip(16);
                    let mut callers = Vec::new();
                    if has_stacks {
                        let chain: Vec<_> = (0..fields.u64()).map(|_| fields.u64()).collect();
                        assert_eq!(chain[..2], [-512_i64 as u64, ip]);
                        callers = chain[2..].to_vec();
                    }
                    let entries = (0..fields.u64()).map(|_| ((fields.u64(), fields.u64()), fields.u64()).0);
                    let mut branches: Vec<_> = entries.collect();
                    branches.reverse();
                    assert!(fields.0.is_empty());
                    let (_, file) = mappings[&process].iter().rfind(|(range, _)| range.contains(&ip)).unwrap().clone();
                    trace.samples.push(Sample { process, thread, ip, file, callers, branches });
                }
                10 => {
                    let (process, start, size) = (fields.u32(), fields.skip(4).u64(), fields.u64());
                    mappings.entry(process).or_default().push((start..start + size, fields.skip(40).string().into()));
                }
                _ => panic!("unknown record {kind}"),
            }
        }
        for (_, _, mut fields) in records(&file[section(data.end)]) {
            let id = &fields.0[4..][..fields.0[24].into()];
            trace.build_ids.insert(fields.skip(28).string().into(), id.to_vec());
        }
        trace
    }

    /// How many of the sampled branches start in `code`.
    pub fn branches_from(&self, code: &Range<u64>) -> usize {
        let branches = self.samples.iter().flat_map(|sample| &sample.branches);
        branches.filter(|(from, _)| code.contains(from)).count()
    }

    pub fn samples_in(&self, code: &Range<u64>) -> Vec<&Sample> {
        self.samples.iter().filter(|sample| code.contains(&sample.ip)).collect()
    }
}

/// The type, `misc` bits and fields of each record.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u32, u32, Fields<'_>)> {
    std::iter::from_fn(move || {
        let mut header = Fields(bytes.get(..8)?);
        let (kind, misc_and_size) = (header.u32(), header.u32());
        let record = bytes.split_off(..misc_and_size as usize >> 16).unwrap();
        Some((kind, misc_and_size & 0xffff, Fields(&record[8..])))
    })
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn skip(&mut self, bytes: usize) -> &mut Self {
        self.0 = &self.0[bytes..];
        self
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.0.split_off(..4).unwrap().try_into().unwrap())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.0.split_off(..8).unwrap().try_into().unwrap())
    }

    fn string(&self) -> String {
        CStr::from_bytes_until_nul(self.0).unwrap().to_str().unwrap().to_owned()
    }
}
