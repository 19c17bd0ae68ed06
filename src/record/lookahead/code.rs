//! Decodes a process's code in blocks, and keeps them from one stop to the next.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions};

use super::memory::Memory;
use super::operation::Operation;
use super::{Encoding, Halt};

/// Most blocks are left early, by a conditional jump, so decoding further would be wasted.
const MAX_BLOCK_BYTES: usize = 64;
/// Blocks are dropped at this age. That bounds their memory, and catches up with code that is patched in place.
const MAX_AGE: Duration = Duration::from_secs(4);

/// Consecutive instructions. Only the last can be an unconditional branch.
struct Block {
    operations: Box<[Operation]>,
    /// The last copy that ran it.
    last_copy: CopyNumber,
}

/// Copies of a process's threads are numbered from 1.
type CopyNumber = u64;

/// A block that a copy is about to run.
pub(super) struct Visit<'a> {
    pub operations: &'a [Operation],
    /// Whether this copy has not run the block before.
    pub is_first: bool,
}

/// The decoded code of one process.
pub(in crate::record) struct Code {
    /// Blocks of code from files, by address.
    fixed: HashMap<u64, Block>,
    /// Blocks of code that the program may rewrite. They serve one copy only.
    changing: HashMap<u64, Block>,
    /// The mappings that the present copy has checked against the process.
    checked: Vec<CheckedMapping>,
    /// The version of the mappings that the blocks were decoded from.
    maps_version: u64,
    cleared: Instant,
    present_copy: CopyNumber,
}

struct CheckedMapping {
    addresses: Range<u64>,
    is_fixed: bool,
}

impl Default for Code {
    fn default() -> Self {
        Self {
            fixed: HashMap::default(),
            changing: HashMap::default(),
            checked: Vec::new(),
            maps_version: 0,
            cleared: Instant::now(),
            present_copy: 0,
        }
    }
}

impl Code {
    /// Forgets whatever may have changed while the process ran.
    pub(super) fn begin_copy(&mut self) {
        self.present_copy += 1;
        self.changing.clear();
        self.checked.clear();
        if self.cleared.elapsed() > MAX_AGE {
            self.clear_fixed();
        }
    }

    pub(super) fn visit_block(&mut self, ip: u64, memory: &mut Memory) -> Result<Visit<'_>, Halt> {
        let is_fixed = match self.checked.iter().find(|mapping| mapping.addresses.contains(&ip)) {
            Some(mapping) => mapping.is_fixed,
            None => self.check_mapping(ip, memory)?,
        };
        let blocks = if is_fixed { &mut self.fixed } else { &mut self.changing };
        let block = match blocks.entry(ip) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(decode_block(ip, memory)?),
        };
        let is_first = block.last_copy != self.present_copy;
        block.last_copy = self.present_copy;
        Ok(Visit { operations: &block.operations, is_first })
    }

    /// Checks that the process has code at `ip`, and returns whether that code is fixed.
    fn check_mapping(&mut self, ip: u64, memory: &mut Memory) -> Result<bool, Halt> {
        let mapping = memory.current_code_at(ip).ok_or(Halt::Fault)?;
        let is_fixed = mapping.is_fixed_code();
        self.checked.push(CheckedMapping { addresses: mapping.start..mapping.end, is_fixed });
        if self.maps_version != memory.maps().version() {
            self.maps_version = memory.maps().version();
            self.clear_fixed();
        }
        Ok(is_fixed)
    }

    fn clear_fixed(&mut self) {
        self.fixed.clear();
        self.cleared = Instant::now();
    }
}

fn decode_block(ip: u64, memory: &mut Memory) -> Result<Block, Halt> {
    let mut buffer = [0; MAX_BLOCK_BYTES];
    let bytes = memory.fetch(ip, &mut buffer)?;
    let mut operations = Vec::new();
    for instruction in Decoder::with_ip(64, bytes, ip, DecoderOptions::NONE) {
        // The last instruction may be cut off. The next block then starts with it.
        if instruction.is_invalid() {
            break;
        }
        let start = (instruction.ip() - ip) as usize;
        let operation = Operation::new(&instruction, Encoding::new(&bytes[start..][..instruction.len()]));
        let is_last = !operation.can_fall_through();
        operations.push(operation);
        if is_last {
            break;
        }
    }
    if operations.is_empty() {
        return Err(Halt::Unsupported);
    }
    Ok(Block { operations: operations.into(), last_copy: 0 })
}
