//! Where instructions start and what they do, decoded one symbol at a time on first use.
//!
//! Each byte of code has four bits in a table that all workers share. Pages of the table that describe unsampled code
//! are never written, and so take no memory.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use object::elf::SHF_EXECINSTR;

use crate::base::address::{CodeAddress, CodeRange, ElfAddress};
use crate::base::error::{Error, Remedy, Result};
use crate::base::{lock, memory};
use crate::formats::elf::ElfFile;
use crate::formats::x86;
use crate::io::section::Section;
use crate::model::instruction::Class;
use crate::model::layout::Layout;

/// The bit that each class of instruction has.
const STARTS: u64 = 0x8888_8888_8888_8888;
/// The bit of the instructions that execution cannot run through.
const BARRIERS: u64 = 0x4444_4444_4444_4444;
const BYTES_PER_WORD: u32 = 16;

pub struct Code {
    sections: Vec<(CodeRange, Section)>,
    /// Decoding restarts at each of these symbol addresses, and runs to the next one or to the section's end.
    stretch_starts: Vec<CodeAddress>,
    classes: Box<[AtomicU64]>,
    end: CodeAddress,
    /// The starts of runs of bytes that could not be decoded.
    undecodable: Mutex<BTreeSet<CodeAddress>>,
}

impl Code {
    pub fn new(elf: &ElfFile, layout: &Layout) -> Result<Self> {
        let mut sections = Vec::new();
        for header in elf.sections.iter().filter(|header| header.flags.contains(SHF_EXECINSTR)) {
            if header.has_contents() && header.name != b".plt" && layout.code_address(header.address).is_some() {
                let end = ElfAddress(header.address.0.saturating_add(header.stored_len()));
                sections.push((layout.clamp(header.address, end), elf.contents(header)?));
            }
        }
        sections.sort_by_key(|(range, _)| range.start);
        let Some(end) = sections.iter().map(|(range, _)| range.end).max() else {
            return Err(Error::new("the file has no code: it holds only debug info, or has lost its section headers")
                .remedy(Remedy::ExecutableAndDebugFile));
        };
        let classes = memory::untouched_words(end.0.div_ceil(BYTES_PER_WORD) as usize);
        Ok(Self { sections, stretch_starts: Vec::new(), classes, end, undecodable: Mutex::default() })
    }

    pub fn set_symbols(&mut self, mut starts: Vec<CodeAddress>) {
        starts.retain(|&start| self.section_of(start).is_some());
        starts.sort_unstable();
        starts.dedup();
        starts.shrink_to_fit();
        self.stretch_starts = starts;
    }

    /// The end of the last executable section.
    pub fn end(&self) -> CodeAddress {
        self.end
    }

    pub fn undecodable(&self) -> Vec<CodeAddress> {
        lock(&self.undecodable).iter().copied().collect()
    }

    #[inline]
    pub fn class(&self, address: CodeAddress) -> Class {
        let Some(word) = self.classes.get((address.0 / BYTES_PER_WORD) as usize) else { return Class::Outside };
        match Class::from_bits(word.load(Ordering::Relaxed) >> (address.0 % BYTES_PER_WORD * 4)) {
            Class::Unknown => self.decode_around(address),
            class => class,
        }
    }

    /// Whether execution can run straight from the instruction at `start` to the one at `last`.
    #[inline]
    pub fn runs_through(&self, start: CodeAddress, last: CodeAddress) -> bool {
        start <= last && self.words(start..last).all(|(_, classes)| classes & BARRIERS == 0)
    }

    pub fn count_instructions(&self, range: CodeRange) -> u64 {
        self.words(range).map(|(_, classes)| u64::from((classes & STARTS).count_ones())).sum()
    }

    /// The bytes of the instructions that start in `range`.
    #[inline]
    pub fn instruction_bytes(&self, range: CodeRange) -> u64 {
        let past_interior =
            |address: CodeAddress| if self.class(address) == Class::Interior { self.end_of(address) } else { address };
        // Of the classes that are not an instruction's, only `Interior` lacks the bit of value 2.
        let count =
            |(_, classes): (u32, u64)| u64::from(((classes | classes << 3 & !(classes << 2)) & STARTS).count_ones());
        self.words(past_interior(range.start)..past_interior(range.end)).map(count).sum()
    }

    /// The addresses of the instructions that start in `range`.
    pub fn instructions(&self, range: CodeRange) -> impl Iterator<Item = CodeAddress> {
        self.words(range).flat_map(|(first, classes)| {
            let starts = std::iter::successors(Some(classes & STARTS), |bits| Some(bits & bits.wrapping_sub(1)));
            starts.take_while(|&bits| bits != 0).map(move |bits| CodeAddress(first + bits.trailing_zeros() / 4))
        })
    }

    /// The end of the instruction at `address`.
    #[inline]
    pub fn end_of(&self, address: CodeAddress) -> CodeAddress {
        let mut end = address.next();
        while self.class(end) == Class::Interior {
            end = end.next();
        }
        end
    }

    /// The instruction that ends at `address`.
    #[inline]
    pub fn previous(&self, address: CodeAddress) -> Option<CodeAddress> {
        let start = (0..address.0).rev().map(CodeAddress).find(|&before| self.class(before) != Class::Interior)?;
        self.class(start).is_instruction().then_some(start)
    }

    /// The call that returns to the instruction at `address`.
    pub fn call_before(&self, address: CodeAddress) -> Option<CodeAddress> {
        self.previous(address).filter(|&call| self.class(call) == Class::Call)
    }

    /// Where the call at `address` goes, unless it is indirect. This reads the file, so callers keep the answer.
    pub fn call_target(&self, address: CodeAddress) -> Option<CodeAddress> {
        let (range, section) = self.section_of(address)?;
        let bytes = section.read((address.0 - range.start.0) as usize, x86::MAX_INSTRUCTION_LEN).ok()?;
        address.offset_by(x86::branch_distance(&bytes)?)
    }

    /// The nearest call, jump or return before `address`, if only plain instructions and conditional jumps lie between.
    pub fn barrier_before(&self, address: CodeAddress) -> Option<CodeAddress> {
        let mut earlier = std::iter::successors(self.previous(address), |&later| self.previous(later));
        earlier.find(|&instruction| self.class(instruction) as u8 >= Class::Jump as u8)
    }

    /// The address of the symbol under which `address` was decoded.
    pub fn stretch_start(&self, address: CodeAddress) -> Option<CodeAddress> {
        self.stretch_starts[..self.stretch_starts.partition_point(|&start| start <= address)].last().copied()
    }

    /// The classes of `range`, sixteen at a time with the first one's address. Those outside it are cleared.
    #[inline]
    fn words(&self, range: CodeRange) -> impl Iterator<Item = (u32, u64)> {
        let (start, end) = (range.start.0, range.end.min(self.end).0);
        let indexes = if start < end { start / BYTES_PER_WORD..end.div_ceil(BYTES_PER_WORD) } else { 0..0 };
        indexes.map(move |index| {
            let first = index * BYTES_PER_WORD;
            let (skipped, kept) = (start.saturating_sub(first), (end - first).min(BYTES_PER_WORD));
            let mask = u64::MAX << (skipped * 4) & u64::MAX >> (64 - kept * 4);
            let word = &self.classes[index as usize];
            let mut classes = word.load(Ordering::Relaxed);
            if !(classes | classes << 1 | classes << 2 | classes << 3) & STARTS & mask != 0 {
                (first + skipped..first + kept).for_each(|address| _ = self.class(CodeAddress(address)));
                classes = word.load(Ordering::Relaxed);
            }
            (first, classes & mask)
        })
    }

    fn section_of(&self, address: CodeAddress) -> Option<&(CodeRange, Section)> {
        let after = self.sections.partition_point(|(range, _)| range.start <= address);
        self.sections[..after].last().filter(|(range, _)| range.contains(&address))
    }

    /// The code from the symbol at or below `address` to the next one. The bytes go on a little, since the last
    /// instruction may.
    pub fn stretch(&self, address: CodeAddress) -> Option<(CodeRange, Vec<u8>)> {
        let after = self.stretch_starts.partition_point(|&start| start <= address);
        let (range, section) = self.section_of(address)?;
        let start = *self.stretch_starts[..after].last().filter(|&&start| range.start <= start)?;
        let end = self.stretch_starts.get(after).map_or(range.end, |&next| next.min(range.end));
        let len = (end.0 - start.0) as usize + x86::MAX_INSTRUCTION_LEN;
        // A read fails only if the file shrank or its device failed; the bytes are then reported as undecodable.
        let bytes = section.read((start.0 - range.start.0) as usize, len).unwrap_or_default();
        Some((start..end, bytes))
    }

    /// Decodes the stretch that holds `address`. Workers that race here write the same bits.
    #[cold]
    fn decode_around(&self, address: CodeAddress) -> Class {
        let Some((range, bytes)) = self.stretch(address) else {
            self.publish(address, &[Class::Outside]);
            return Class::Outside;
        };
        let start = range.start;
        let len = (range.end.0 - start.0) as usize;
        let mut classes = vec![Class::Undecodable; len];
        x86::sweep(&bytes, len.min(bytes.len()), |offset, size, class| {
            classes[offset] = class;
            classes[offset + 1..len.min(offset + size)].fill(Class::Interior);
        });
        let is_undecodable = |offset: usize| classes.get(offset) == Some(&Class::Undecodable);
        for offset in (0..len).filter(|&offset| is_undecodable(offset) && !is_undecodable(offset.wrapping_sub(1))) {
            lock(&self.undecodable).insert(CodeAddress(start.0 + offset as u32));
        }
        self.publish(start, &classes);
        classes[(address.0 - start.0) as usize]
    }

    fn publish(&self, start: CodeAddress, mut classes: &[Class]) {
        let mut address = start.0;
        while !classes.is_empty() {
            let skipped = address % BYTES_PER_WORD;
            let (head, rest) = classes.split_at(classes.len().min((BYTES_PER_WORD - skipped) as usize));
            let bits = head.iter().rev().fold(0, |bits, &class| bits << 4 | class as u64);
            self.classes[(address / BYTES_PER_WORD) as usize].fetch_or(bits << (skipped * 4), Ordering::Relaxed);
            address += head.len() as u32;
            classes = rest;
        }
    }
}
