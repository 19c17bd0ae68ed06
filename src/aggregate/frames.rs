//! Turns a sample's addresses into code addresses, also where `perf script` printed its frames as file offsets.

use super::statistics::Statistics;
use crate::address::{CodeAddress, FileOffset, RuntimeAddress};
use crate::binary::Binary;
use crate::binary::code::Class;
use crate::support::add;
use crate::trace::spaces::Load;
use crate::trace::{FrameNotes, Sample};

/// The sampled address is seldom further than this past the newest branch's target.
const NEAR: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    binary: &'a Binary,
    start: u64,
    len: u64,
    reading: Reading<'a>,
}

/// How frames are to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading<'a> {
    Runtime,
    /// As offsets, each into the file that its line names. This is the binary's path.
    NamedOffsets(&'a [u8]),
    /// As offsets into files that are not named. A library's can pass for the binary's.
    BareOffsets,
}

impl<'a> Addresses<'a> {
    #[inline]
    pub fn at_runtime(binary: &'a Binary, load: &Load) -> Self {
        Self { binary, start: load.span.start.0, len: load.span.end.0 - load.span.start.0, reading: Reading::Runtime }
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

    /// The instruction that the frame at `index` points to.
    #[inline]
    pub fn frame(&self, sample: &Sample, index: usize, frame: RuntimeAddress) -> CodeAddress {
        if self.reading != Reading::Runtime {
            return self.offset_frame(sample, index, FileOffset(frame.0)).unwrap_or(CodeAddress::EXTERNAL);
        }
        let (address, class) = self.classify(frame);
        if class.is_instruction() { address } else { CodeAddress::EXTERNAL }
    }

    /// Decides how this sample's frames were printed. Text does not say, so the better fit with the code wins.
    #[inline]
    pub fn for_frames(self, sample: &Sample, load: &'a Load, statistics: &mut Statistics) -> Self {
        let (FrameNotes::Printed(notes), Some((_, path))) = (sample.frame_notes, &load.mapped_by) else { return self };
        let newest_target = sample.branches[0].to;
        if sample.frames[0].0.wrapping_sub(newest_target.0) < NEAR {
            return self;
        }
        let is_named = notes.iter().any(|note| names_file(note, path));
        let offsets =
            Self { reading: if is_named { Reading::NamedOffsets(path) } else { Reading::BareOffsets }, ..self };
        let leaf = offsets.frame(sample, 0, sample.frames[0]);
        let is_near =
            !leaf.is_external() && u64::from(leaf.0).wrapping_sub(newest_target.0.wrapping_sub(self.start)) < NEAR;
        let evidence = offsets.plausible_frames(sample) + usize::from(is_near);
        if evidence <= self.plausible_frames(sample).max(usize::from(!is_named)) {
            return self;
        }
        add(&mut statistics.guessed_offsets, if is_named { 0 } else { sample.count });
        offsets
    }

    fn offset_frame(&self, sample: &Sample, index: usize, offset: FileOffset) -> Option<CodeAddress> {
        let Binary { layout, code, .. } = self.binary;
        let address = layout
            .code_address(layout.text_address(offset)?)
            .filter(|&address| code.class(address).is_instruction())?;
        let is_ours = match (self.reading, sample.frame_notes) {
            (Reading::NamedOffsets(path), FrameNotes::Printed(notes)) => names_file(notes.get(index)?, path),
            _ => index == 0 || code.call_before(address).is_some(),
        };
        is_ours.then_some(address)
    }

    fn plausible_frames(&self, sample: &Sample) -> usize {
        let is_plausible = |&(index, &frame): &(usize, &RuntimeAddress)| {
            let address = self.frame(sample, index, frame);
            !address.is_external() && (index == 0 || self.binary.code.call_before(address).is_some())
        };
        sample.frames.iter().enumerate().filter(is_plausible).count()
    }
}

fn names_file(note: &[u8], path: &[u8]) -> bool {
    note.strip_suffix(b")").and_then(|note| note.strip_suffix(path)).is_some_and(|note| note.ends_with(b"("))
}
