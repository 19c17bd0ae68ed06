//! Where a binary's code lies: conversions between file offsets, ELF addresses and code addresses.

use crate::base::address::{CodeAddress, CodeRange, ElfAddress, FileOffset};

const PAGE: u64 = 4096;

#[derive(Clone)]
pub struct Layout {
    /// The ELF address of code address 0.
    pub base: ElfAddress,
    segments: Vec<Segment>,
}

/// A `PT_LOAD` segment.
#[derive(Clone)]
pub struct Segment {
    pub address: ElfAddress,
    pub offset: FileOffset,
    pub file_size: u64,
    pub is_executable: bool,
}

fn page_start(value: u64) -> u64 {
    value & !(PAGE - 1)
}

/// The file offsets that a mapping of the whole segment covers.
fn mapped_offsets(segment: &Segment) -> std::ops::Range<u64> {
    page_start(segment.offset.0)
        ..page_start(segment.offset.0.saturating_add(segment.file_size).saturating_add(PAGE - 1))
}

impl Layout {
    /// The layout in which code addresses are ELF addresses.
    pub const AT_ZERO: Self = Self { base: ElfAddress(0), segments: Vec::new() };

    /// Gives nothing unless a segment is executable.
    pub fn of(segments: &[Segment]) -> Option<Self> {
        let lowest = segments.iter().filter(|segment| segment.is_executable).map(|text| text.address).min()?;
        Some(Self { base: ElfAddress(page_start(lowest.0)), segments: segments.to_vec() })
    }

    #[inline]
    pub fn code_address(&self, address: ElfAddress) -> Option<CodeAddress> {
        let distance = u32::try_from(address.0.checked_sub(self.base.0)?).ok()?;
        (distance < CodeAddress::LIMIT.0).then_some(CodeAddress(distance))
    }

    /// The part of `start..end` that code addresses can express.
    pub fn clamp(&self, start: ElfAddress, end: ElfAddress) -> CodeRange {
        let clamp = |address: ElfAddress| address.0.saturating_sub(self.base.0).min(CodeAddress::LIMIT.0.into());
        CodeAddress(clamp(start) as u32)..CodeAddress(clamp(end) as u32)
    }

    pub fn elf_address(&self, address: CodeAddress) -> ElfAddress {
        ElfAddress(self.base.0.wrapping_add(address.0.into()))
    }

    /// The ELF address of the byte of code at a file offset.
    pub fn text_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        let segment = self.text_segments().find(|segment| holds(segment, offset))?;
        Some(address_in(segment, offset))
    }

    /// The ELF addresses at which an executable mapping can start, the likeliest first.
    ///
    /// There are several if segments share the page of the file at `offset`, and map it at different addresses:
    ///
    /// ```text
    /// file pages   |   1   |   2   |   3   |
    /// segments       [ .ltext   ][ .text  ]     A mapping of page 2 is the end of one or the start of the other.
    /// ```
    pub fn mapping_addresses(&self, offset: FileOffset, size: u64) -> Vec<ElfAddress> {
        let mut segments: Vec<_> =
            self.text_segments().filter(|segment| mapped_offsets(segment).contains(&offset.0)).collect();
        segments.sort_by_key(|segment| {
            let pages = mapped_offsets(segment);
            (pages.end != offset.0.saturating_add(size), pages.start != offset.0)
        });
        segments.into_iter().map(|segment| address_in(segment, offset)).collect()
    }

    /// The ELF address of a byte of the file.
    pub fn data_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        let segment = self.segments.iter().find(|segment| holds(segment, offset))?;
        Some(address_in(segment, offset))
    }

    /// Whether a mapping has exactly the offset and size of one of the executable segments.
    pub fn has_text_shaped(&self, offset: FileOffset, size: u64) -> bool {
        self.text_segments().any(|segment| mapped_offsets(segment) == (offset.0..offset.0.wrapping_add(size)))
    }

    pub fn has_several_text_segments(&self) -> bool {
        self.text_segments().count() > 1
    }

    /// The first page of a segment that is not at address 0, which unsymbolized profiles can use as their base.
    pub fn first_loadable_address(&self) -> ElfAddress {
        ElfAddress(self.segments.iter().map(|segment| page_start(segment.address.0)).find(|&a| a != 0).unwrap_or(0))
    }

    /// Whether the code lies in the upper half of the address space, as only the kernel's does.
    pub fn is_kernel(&self) -> bool {
        self.base.0 >> 63 == 1
    }

    fn text_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.is_executable)
    }
}

fn holds(segment: &Segment, offset: FileOffset) -> bool {
    offset.0.wrapping_sub(segment.offset.0) < segment.file_size
}

fn address_in(segment: &Segment, offset: FileOffset) -> ElfAddress {
    ElfAddress(segment.address.0.wrapping_add(offset.0.wrapping_sub(segment.offset.0)))
}
