//! Turns a sample's addresses into code addresses, whatever perf made of its frames.
//!
//! | perf | A frame is |
//! | --- | --- |
//! | usually | the sampled address, or a return address |
//! | `perf script` 6.1 | the same as an offset into its file |
//! | after unwinding by DWARF | one less than the return address, and so the last byte of the call |

use std::cmp::Ordering;

use bstr::ByteSlice;
use foldhash::HashMap;

use crate::base::add;
use crate::base::address::{CodeAddress, FileOffset, RuntimeAddress};
use crate::binary::Binary;
use crate::formats::trace::spaces::Load;
use crate::formats::trace::{FrameNote, FrameNotes, Sample};
use crate::model::facts::statistics::Statistics;
use crate::model::instruction::Class;

/// No library is loaded below this address, and no file offset is above it.
const LOWEST_LIBRARY: u64 = 1 << 32;

/// The sampled address is seldom further than this past the newest branch's target.
const NEAR: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    binary: &'a Binary,
    start: u64,
    len: u64,
    notation: Notation<'a>,
}

/// How frames are to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Notation<'a> {
    Runtime,
    /// As offsets, each into the file that its line names. This is the binary's path.
    NamedOffsets(&'a [u8]),
    /// As offsets into files that are not named. A library's can pass for the binary's.
    BareOffsets,
}

impl<'a> Addresses<'a> {
    /// `start` is where the process has the binary's code address 0.
    #[inline]
    pub fn at_runtime(binary: &'a Binary, start: RuntimeAddress) -> Self {
        Self { binary, start: start.0, len: binary.code.end().0.into(), notation: Notation::Runtime }
    }

    /// The code address, whether or not an instruction starts there.
    #[inline]
    pub fn unchecked(&self, address: RuntimeAddress) -> CodeAddress {
        let distance = address.0.wrapping_sub(self.start);
        if distance < self.len { CodeAddress(distance as u32) } else { CodeAddress::EXTERNAL }
    }

    #[inline]
    pub fn classify(&self, address: RuntimeAddress) -> (CodeAddress, Class) {
        let address = self.unchecked(address);
        (address, self.binary.code.class(address))
    }

    #[inline]
    pub fn is_instruction(&self, address: RuntimeAddress) -> bool {
        self.binary.code.class(self.unchecked(address)).is_instruction()
    }

    /// The instruction that the frame at `index` points to.
    #[inline]
    pub fn frame(&self, sample: &Sample, index: usize) -> CodeAddress {
        let address = self.frame_byte(sample, index);
        match self.binary.code.class(address) {
            Class::Interior => return self.frame_in_site(address, index),
            class if !class.is_instruction() => return CodeAddress::EXTERNAL,
            _ => {}
        }
        let is_guessed = self.notation != Notation::Runtime && index != 0 && !self.is_named(sample, index);
        if is_guessed && self.binary.code.call_before(address).is_none() { CodeAddress::EXTERNAL } else { address }
    }

    /// A call that the kernel has shortened returns into the middle of its site.
    fn frame_in_site(&self, address: CodeAddress, index: usize) -> CodeAddress {
        match self.binary.code.site_around(address) {
            Some(site) if index == 0 => site.start,
            Some(site) => site.end,
            None => CodeAddress::EXTERNAL,
        }
    }

    #[inline]
    pub fn is_in_thunk(&self, sample: &Sample, index: usize) -> bool {
        matches!(self.binary.code.class(self.frame_byte(sample, index)), Class::Thunk | Class::Prefix)
    }

    /// The frames up to the innermost gate. The code beyond it was interrupted, and made no call.
    pub fn frames_since_interrupt<'s>(&self, sample: &Sample<'s>) -> &'s [RuntimeAddress] {
        let patches = self.binary.code.patches();
        match (0..sample.frames.len()).find(|&index| patches.gate_at(self.frame_byte(sample, index)).is_some()) {
            Some(gate) => &sample.frames[..=gate],
            None => sample.frames,
        }
    }

    /// The return address, if the frame at `index` is the last byte of a call.
    pub fn after_call(&self, sample: &Sample, index: usize) -> Option<CodeAddress> {
        let address = self.frame_byte(sample, index);
        let code = &self.binary.code;
        let is_last_byte = code.class(address) == Class::Interior && code.class(address.next()) != Class::Interior;
        (is_last_byte && code.call_before(address.next()).is_some()).then(|| address.next())
    }

    /// The byte that the frame at `index` points to.
    #[inline]
    pub fn frame_byte(&self, sample: &Sample, index: usize) -> CodeAddress {
        let frame = sample.frames[index];
        if self.notation == Notation::Runtime {
            return self.unchecked(frame);
        }
        // perf leaves out the file of a frame that it marks as inlined.
        let may_be_ours =
            self.notation == Notation::BareOffsets || note(sample, index).is_inlined || self.is_named(sample, index);
        let layout = &self.binary.layout;
        let address = layout.text_address(FileOffset(frame.0)).and_then(|address| layout.code_address(address));
        address.filter(|_| may_be_ours).unwrap_or(CodeAddress::EXTERNAL)
    }

    /// Decides how this sample's frames were printed. Text does not say, so the better fit with the code wins.
    #[inline]
    pub fn for_frames(self, sample: &Sample, load: &'a Load, statistics: &mut Statistics) -> Self {
        let FrameNotes::Printed(notes) = sample.frame_notes else { return self };
        let newest_target = sample.branches[0].to;
        if sample.frames[0].0.wrapping_sub(newest_target.0) < NEAR {
            return self;
        }
        let mut notation = Notation::BareOffsets;
        let mut is_named = false;
        if let Some(mapper) = &load.mapped_by {
            is_named = notes.iter().any(|note| names_file(note, &mapper.path));
            // Where other frames name their files, only those marked as inlined can be the binary's.
            if is_named || notes.iter().any(has_file) {
                notation = Notation::NamedOffsets(&mapper.path);
            }
        }
        let offsets = Self { notation, ..self };
        let leaf = offsets.frame(sample, 0);
        let is_near =
            !leaf.is_external() && u64::from(leaf.0).wrapping_sub(newest_target.0.wrapping_sub(self.start)) < NEAR;
        let evidence = offsets.plausible_frames(sample) + usize::from(is_near);
        if evidence <= self.plausible_frames(sample).max(usize::from(!is_named)) {
            return self;
        }
        if !is_named {
            add(&mut statistics.guessed_offsets, sample.count);
        }
        offsets
    }

    /// The sampled address of a sample whose branches, if it has any, are not to be used.
    pub fn sampled(self, sample: &Sample, load: &'a Load, statistics: &mut Statistics) -> CodeAddress {
        let (FrameNotes::Printed(notes), Some(&leaf)) = (sample.frame_notes, sample.frames.first()) else {
            return self.unchecked(sample.location);
        };
        let path = load.mapped_by.as_ref().map(|mapper| &*mapper.path);
        let is_in_other_file = |note: &FrameNote| has_file(note) && path.is_some_and(|path| !names_file(note, path));
        let leaf_note = note(sample, 0);
        if is_in_other_file(&leaf_note) && !leaf.is_in_kernel() {
            return CodeAddress::EXTERNAL;
        }

        let offsets = Self { notation: Notation::BareOffsets, ..self };
        let as_address = self.unchecked(leaf);
        let as_offset = offsets.frame_byte(sample, 0);
        if as_offset.is_external() {
            return as_address;
        }

        // In a large binary at a fixed address, a number can be either. A frame in a library then tells.
        let is_in_library = |note: &FrameNote| is_in_other_file(note) && note.text.contains_str(" (/");
        let in_library = sample.frames.iter().zip(notes).find(|(_, note)| is_in_library(note));
        let offsets_against_addresses = match in_library {
            _ if as_address.is_external() => Ordering::Greater,
            Some((frame, _)) if frame.0 < LOWEST_LIBRARY => Ordering::Greater,
            Some((frame, _)) if !frame.is_in_kernel() => Ordering::Less,
            _ => offsets.plausible_frames(sample).cmp(&self.plausible_frames(sample)),
        };
        let is_named = path.is_some_and(|path| names_file(&leaf_note, path));
        match offsets_against_addresses {
            Ordering::Less => as_address,
            Ordering::Greater if is_named => as_offset,
            // An offset that names no file can be any library's, and with no branch to go by, nothing can be guessed.
            _ => {
                add(&mut statistics.unplaced_offsets, sample.count);
                CodeAddress::EXTERNAL
            }
        }
    }

    fn is_named(&self, sample: &Sample, index: usize) -> bool {
        matches!(self.notation, Notation::NamedOffsets(path) if names_file(&note(sample, index), path))
    }

    fn plausible_frames(&self, sample: &Sample) -> usize {
        let is_plausible = |&index: &usize| match self.frame(sample, index) {
            CodeAddress::EXTERNAL => index != 0 && self.after_call(sample, index).is_some(),
            address => index == 0 || self.binary.code.call_before(address).is_some(),
        };
        (0..sample.frames.len()).filter(is_plausible).count()
    }
}

/// Counts the frames of a recursion whose lines perf printed all alike: see [`FrameNote::is_inlined`].
#[derive(Default)]
pub struct Recursions {
    /// By address: the lines that one frame has, or nothing if the call there cannot be a recursion.
    lines_per_frame: HashMap<CodeAddress, Option<u32>>,
}

impl Recursions {
    /// How many frames the one at `index` stands for. `return_address` is its instruction.
    #[inline]
    pub fn frames(&mut self, addresses: &Addresses, sample: &Sample, index: usize, return_address: CodeAddress) -> u32 {
        let note = note(sample, index);
        if !note.is_inlined || note.lines == 1 || return_address.is_external() {
            return 1;
        }
        let printed = addresses.frame_byte(sample, index);
        let look_up = || lines_per_frame(addresses.binary, printed, return_address);
        let lines = *self.lines_per_frame.entry(printed).or_insert_with(look_up);
        lines.map_or(1, |lines| note.lines.div_ceil(lines))
    }
}

#[cold]
fn lines_per_frame(binary: &Binary, printed: CodeAddress, return_address: CodeAddress) -> Option<u32> {
    let call = binary.code.call_before(return_address)?;
    let callee = binary.code.call_target(call).map(|target| binary.functions.function_at(target));
    let may_recurse = callee.is_none_or(|callee| callee == binary.functions.function_at(call));
    if may_recurse { binary.debug_info.inline_depth(printed) } else { None }
}

#[inline]
fn note<'a>(sample: &Sample<'a>, index: usize) -> FrameNote<'a> {
    match sample.frame_notes {
        FrameNotes::Printed(notes) => notes.get(index).copied().unwrap_or(FrameNote::BARE),
        FrameNotes::Exact | FrameNotes::KernelOnly => FrameNote::BARE,
    }
}

fn has_file(note: &FrameNote) -> bool {
    note.text.ends_with(b")") && (note.text.contains_str(" (/") || note.text.contains_str(" (["))
}

fn names_file(note: &FrameNote, path: &[u8]) -> bool {
    let before_path = note.text.strip_suffix(b")").and_then(|text| text.strip_suffix(path));
    before_path.is_some_and(|text| text.ends_with(b"("))
}
