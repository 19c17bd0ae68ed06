//! Takes a binary's executable sections and symbols, and gives where instructions start and what they do.
//!
//! Instructions vary in length, so decoding must start at a known one, and a symbol marks one. A *stretch* is the code
//! from one symbol to the next, or to the section's end. It is decoded when an address in it is first asked about.
//!
//! The result is a [`Class`] for each byte, in a table that all workers share without a lock. Pages of the table that
//! describe unsampled code are never written, and so take no memory.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use object::elf::SHF_EXECINSTR;

use super::class_word::{BYTES_PER_WORD, ClassWord, Selection};
use super::patches::Patches;
use crate::base::address::{CodeAddress, CodeRange, ElfAddress};
use crate::base::error::{Error, Remedy, Result};
use crate::base::{lock, memory};
use crate::formats::elf::ElfFile;
use crate::formats::x86;
use crate::io::section::Section;
use crate::model::instruction::Class;
use crate::model::layout::Layout;

pub struct Code {
    /// These are sorted by address.
    sections: Vec<CodeSection>,
    /// The addresses of the symbols in those sections, sorted.
    stretch_starts: Vec<CodeAddress>,
    patches: Patches,
    /// A [`ClassWord`] for every sixteen bytes from address 0 to `end`.
    classes: Box<[AtomicU64]>,
    end: CodeAddress,
    /// Where bytes that could not be decoded start. Consecutive ones count once.
    undecodable: Mutex<BTreeSet<CodeAddress>>,
}

struct CodeSection {
    range: CodeRange,
    contents: Section,
}

impl CodeSection {
    /// Copies up to `len` bytes from an address in the section.
    fn read(&self, start: CodeAddress, len: usize) -> Result<Vec<u8>> {
        self.contents.read((start.0 - self.range.start.0) as usize, len)
    }
}

/// The part of a range that one word of the table describes.
struct WordInRange {
    /// The address of the word's first byte, which may lie before the range.
    address: u32,
    /// Those outside the range are cleared.
    classes: ClassWord,
}

impl Code {
    pub fn new(elf: &ElfFile, layout: &Layout) -> Result<Self> {
        let mut sections = Vec::new();
        for header in &elf.sections {
            let is_code = header.flags.contains(SHF_EXECINSTR) && header.has_contents() && header.name != b".plt";
            if is_code && layout.code_address(header.address).is_some() {
                let end = ElfAddress(header.address.0.saturating_add(header.stored_len()));
                sections
                    .push(CodeSection { range: layout.clamp(header.address, end), contents: elf.contents(header)? });
            }
        }
        sections.sort_by_key(|section| section.range.start);
        let Some(end) = sections.iter().map(|section| section.range.end).max() else {
            return Err(Error::new("the file has no code: it holds only debug info, or has lost its section headers")
                .remedy(Remedy::ExecutableAndDebugFile));
        };
        let classes = memory::untouched_words(end.0.div_ceil(BYTES_PER_WORD) as usize);
        let patches = Patches::default();
        Ok(Self { sections, stretch_starts: Vec::new(), patches, classes, end, undecodable: Mutex::default() })
    }

    /// Takes the addresses of the symbols. Nothing can be decoded before that.
    pub fn set_symbols(&mut self, mut starts: Vec<CodeAddress>) {
        starts.retain(|&start| self.section_of(start).is_some());
        starts.sort_unstable();
        starts.dedup();
        starts.shrink_to_fit();
        self.stretch_starts = starts;
    }

    /// They too must be known before anything is decoded.
    pub fn set_patches(&mut self, patches: Patches) {
        self.patches = patches;
    }

    pub fn patches(&self) -> &Patches {
        &self.patches
    }

    /// The patch site that `address` is in. The table of classes has each as one instruction.
    pub fn site_around(&self, address: CodeAddress) -> Option<CodeRange> {
        if !self.patches.is_rewritten() {
            return None;
        }
        let start = self.previous(address.next())?;
        let is_site = self.class(start) == Class::PatchedCall || self.patches.lists_site_at(start);
        is_site.then(|| start..self.end_of(start))
    }

    /// The end of the last executable section.
    pub fn end(&self) -> CodeAddress {
        self.end
    }

    /// The places that could not be decoded so far, in ascending order.
    pub fn undecodable(&self) -> Vec<CodeAddress> {
        lock(&self.undecodable).iter().copied().collect()
    }

    /// What the byte at `address` is. The answer is never [`Class::Unknown`].
    #[inline]
    pub fn class(&self, address: CodeAddress) -> Class {
        let Some(word) = self.classes.get((address.0 / BYTES_PER_WORD) as usize) else { return Class::Outside };
        match load(word).get(address.0 % BYTES_PER_WORD) {
            Class::Unknown => self.decode_stretch(address),
            class => class,
        }
    }

    /// Whether execution can run straight from the instruction at `start` to the one at `last`.
    #[inline]
    pub fn runs_through(&self, start: CodeAddress, last: CodeAddress) -> bool {
        start <= last && self.words(start..last).all(|word| !word.classes.has_barrier())
    }

    /// How many instructions start in `range`.
    pub fn count_instructions(&self, range: CodeRange) -> u64 {
        self.words(range).map(|word| u64::from(word.classes.count_instructions())).sum()
    }

    /// The bytes of the instructions that start in `range`.
    #[inline]
    pub fn instruction_bytes(&self, range: CodeRange) -> u64 {
        let whole_instructions = self.skip_interior(range.start)..self.skip_interior(range.end);
        self.words(whole_instructions).map(|word| u64::from(word.classes.count_instruction_bytes())).sum()
    }

    /// Moves an address that is inside an instruction to the end of that instruction.
    #[inline]
    fn skip_interior(&self, address: CodeAddress) -> CodeAddress {
        if self.class(address) == Class::Interior { self.end_of(address) } else { address }
    }

    /// The addresses of the instructions that start in `range`.
    pub fn instructions(&self, range: CodeRange) -> impl Iterator<Item = CodeAddress> {
        self.words(range).flat_map(|WordInRange { address, classes }| {
            classes.instruction_starts().map(move |byte| CodeAddress(address + byte))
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
        let mut earlier = (0..address.0).rev().map(CodeAddress);
        let start = earlier.find(|&byte| self.class(byte) != Class::Interior)?;
        self.class(start).is_instruction().then_some(start)
    }

    /// The call that returns to the instruction at `address`.
    pub fn call_before(&self, address: CodeAddress) -> Option<CodeAddress> {
        self.previous(address).filter(|&call| self.class(call).may_call())
    }

    /// Where the call at `address` goes, unless it is indirect. This reads the file, so callers keep the answer.
    pub fn call_target(&self, address: CodeAddress) -> Option<CodeAddress> {
        let bytes = self.section_of(address)?.read(address, x86::MAX_INSTRUCTION_LEN).ok()?;
        let target = address.offset_by(x86::branch_distance(&bytes)?)?;
        let is_final = self.class(address) != Class::PatchedCall && self.patches.thunk_at(target).is_none();
        is_final.then_some(target)
    }

    /// The nearest direct jump, call or return before `address`, if there are only instructions in between.
    pub fn barrier_before(&self, address: CodeAddress) -> Option<CodeAddress> {
        let mut instruction = self.previous(address)?;
        while !self.class(instruction).is_barrier() {
            instruction = self.previous(instruction)?;
        }
        Some(instruction)
    }

    /// The nearest one from `address` on, on the same condition.
    pub fn barrier_from(&self, mut address: CodeAddress) -> Option<CodeAddress> {
        while self.class(address).is_instruction() {
            if self.class(address).is_barrier() {
                return Some(address);
            }
            address = self.end_of(address);
        }
        None
    }

    /// The address of the symbol under which `address` was decoded.
    pub fn stretch_start(&self, address: CodeAddress) -> Option<CodeAddress> {
        let after = self.stretch_starts.partition_point(|&start| start <= address);
        self.stretch_starts[..after].last().copied()
    }

    /// The classes of `range`, a word at a time. Those that are still unknown are decoded on the way.
    #[inline]
    fn words(&self, range: CodeRange) -> impl Iterator<Item = WordInRange> {
        let start = range.start.0;
        let end = range.end.min(self.end).0;
        let indexes = if start < end { start / BYTES_PER_WORD..end.div_ceil(BYTES_PER_WORD) } else { 0..0 };
        indexes.map(move |index| {
            let address = index * BYTES_PER_WORD;
            let start_in_word = start.saturating_sub(address);
            let end_in_word = (end - address).min(BYTES_PER_WORD);
            let in_range = Selection::of(start_in_word, end_in_word);
            let word = &self.classes[index as usize];
            let mut classes = load(word);
            if classes.has_unknown(in_range) {
                // Asking for a byte's class decodes it.
                for byte in start_in_word..end_in_word {
                    self.class(CodeAddress(address + byte));
                }
                classes = load(word);
            }
            WordInRange { address, classes: classes.only(in_range) }
        })
    }

    fn section_of(&self, address: CodeAddress) -> Option<&CodeSection> {
        let after = self.sections.partition_point(|section| section.range.start <= address);
        self.sections[..after].last().filter(|section| section.range.contains(&address))
    }

    /// The addresses of the stretch that holds `address`.
    pub fn stretch_range(&self, address: CodeAddress) -> Option<CodeRange> {
        let section = self.section_of(address)?;
        let after = self.stretch_starts.partition_point(|&start| start <= address);
        let start = *self.stretch_starts[..after].last()?;
        if start < section.range.start {
            return None;
        }
        let end = match self.stretch_starts.get(after) {
            Some(&next_start) => next_start.min(section.range.end),
            None => section.range.end,
        };
        Some(start..end)
    }

    /// The same with its bytes. They go on a little, since the last instruction may.
    pub fn stretch(&self, address: CodeAddress) -> Option<(CodeRange, Vec<u8>)> {
        let section = self.section_of(address)?;
        let CodeRange { start, end } = self.stretch_range(address)?;
        let len = (end.0 - start.0) as usize + x86::MAX_INSTRUCTION_LEN;
        // A read fails only if the file shrank or its device failed. The bytes are then reported as undecodable.
        let bytes = section.read(start, len).unwrap_or_default();
        Some((start..end, bytes))
    }

    /// Decodes the stretch that holds `address`, and returns the class there. Workers that race write the same bits.
    #[cold]
    fn decode_stretch(&self, address: CodeAddress) -> Class {
        let Some((range, bytes)) = self.stretch(address) else {
            self.store(address, &[Class::Outside]);
            return Class::Outside;
        };
        let len = (range.end.0 - range.start.0) as usize;
        let mut classes = vec![Class::Undecodable; len];
        x86::sweep(&bytes, len.min(bytes.len()), |offset, size, class| {
            let end = len.min(offset + size);
            classes[offset] = class;
            classes[offset + 1..end].fill(Class::Interior);
        });
        self.patches.apply(&range, &bytes, &mut classes);
        self.note_undecodable(range.start, &classes);
        self.store(range.start, &classes);
        classes[(address.0 - range.start.0) as usize]
    }

    fn note_undecodable(&self, start: CodeAddress, classes: &[Class]) {
        let mut previous = Class::Unknown;
        for (offset, &class) in classes.iter().enumerate() {
            if class == Class::Undecodable && previous != Class::Undecodable {
                lock(&self.undecodable).insert(CodeAddress(start.0 + offset as u32));
            }
            previous = class;
        }
    }

    /// Writes classes to the table. Two stretches can share a word, so each only sets its own bits.
    fn store(&self, start: CodeAddress, mut classes: &[Class]) {
        let mut address = start.0;
        while !classes.is_empty() {
            let start_in_word = address % BYTES_PER_WORD;
            let room = (BYTES_PER_WORD - start_in_word) as usize;
            let (in_word, rest) = classes.split_at(classes.len().min(room));
            let word = &self.classes[(address / BYTES_PER_WORD) as usize];
            word.fetch_or(ClassWord::pack(start_in_word, in_word).0, Ordering::Relaxed);
            address += in_word.len() as u32;
            classes = rest;
        }
    }
}

#[inline]
fn load(word: &AtomicU64) -> ClassWord {
    ClassWord(word.load(Ordering::Relaxed))
}
