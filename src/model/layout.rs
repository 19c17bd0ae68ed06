//! Takes a binary's loadable segments, and gives the conversions between file offsets, ELF addresses and code
//! addresses.
//!
//! perf records mappings by file offset, symbols and debug info state ELF addresses, and all later stages use the
//! shorter code addresses. A *text* segment is an executable one.

use std::ops::Range;

use crate::base::address::{CodeAddress, CodeRange, ElfAddress, FileOffset, UPPER_HALF};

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

impl Segment {
    /// The file offsets that a mapping of the whole segment covers. The kernel maps whole pages.
    fn mapped_offsets(&self) -> Range<u64> {
        let end = self.offset.0.saturating_add(self.file_size);
        page_start(self.offset.0)..page_start(end.saturating_add(PAGE - 1))
    }

    fn contains(&self, offset: FileOffset) -> bool {
        // An offset below the segment wraps around to a huge distance.
        offset.0.wrapping_sub(self.offset.0) < self.file_size
    }

    /// The offset may lie a little before the segment, on its first page.
    fn address_of(&self, offset: FileOffset) -> ElfAddress {
        let distance = offset.0.wrapping_sub(self.offset.0);
        ElfAddress(self.address.0.wrapping_add(distance))
    }
}

fn page_start(value: u64) -> u64 {
    value - value % PAGE
}

impl Layout {
    /// The layout in which code addresses are ELF addresses.
    pub const AT_ZERO: Self = Self { base: ElfAddress(0), segments: Vec::new() };

    /// Gives nothing unless a segment is executable.
    pub fn of(segments: &[Segment]) -> Option<Self> {
        let lowest = segments.iter().filter(|segment| segment.is_executable).map(|text| text.address).min()?;
        Some(Self { base: ElfAddress(page_start(lowest.0)), segments: segments.to_vec() })
    }

    /// Gives nothing for an address that lies below the code, or too far above its start.
    #[inline]
    pub fn code_address(&self, address: ElfAddress) -> Option<CodeAddress> {
        let distance = u32::try_from(address.0.checked_sub(self.base.0)?).ok()?;
        (distance < CodeAddress::LIMIT.0).then_some(CodeAddress(distance))
    }

    /// The part of `start..end` that code addresses can express.
    pub fn clamp(&self, start: ElfAddress, end: ElfAddress) -> CodeRange {
        self.nearest_code_address(start)..self.nearest_code_address(end)
    }

    /// An address that has no code address gives 0 if it is too low, and [`CodeAddress::LIMIT`] if it is too high.
    #[inline]
    pub fn nearest_code_address(&self, address: ElfAddress) -> CodeAddress {
        let distance = address.0.saturating_sub(self.base.0);
        CodeAddress(distance.min(CodeAddress::LIMIT.0.into()) as u32)
    }

    pub fn elf_address(&self, address: CodeAddress) -> ElfAddress {
        ElfAddress(self.base.0.wrapping_add(address.0.into()))
    }

    /// The ELF address of the byte of code at a file offset.
    pub fn text_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        let segment = self.text_segments().find(|segment| segment.contains(offset))?;
        Some(segment.address_of(offset))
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
            self.text_segments().filter(|segment| segment.mapped_offsets().contains(&offset.0)).collect();
        segments.sort_by_key(|segment| {
            let pages = segment.mapped_offsets();
            let ends_elsewhere = pages.end != offset.0.saturating_add(size);
            let starts_elsewhere = pages.start != offset.0;
            (ends_elsewhere, starts_elsewhere)
        });
        segments.into_iter().map(|segment| segment.address_of(offset)).collect()
    }

    /// The ELF address of a byte of the file.
    pub fn data_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        let segment = self.segments.iter().find(|segment| segment.contains(offset))?;
        Some(segment.address_of(offset))
    }

    /// The file offsets that a mapping of each whole executable segment covers.
    pub fn text_shapes(&self) -> impl Iterator<Item = Range<u64>> {
        self.text_segments().map(Segment::mapped_offsets)
    }

    pub fn has_several_text_segments(&self) -> bool {
        self.text_segments().count() > 1
    }

    /// The first page of a segment that is not at address 0, which unsymbolized profiles can use as their base.
    pub fn first_loadable_address(&self) -> ElfAddress {
        let mut first_pages = self.segments.iter().map(|segment| page_start(segment.address.0));
        ElfAddress(first_pages.find(|&page| page != 0).unwrap_or(0))
    }

    /// Whether the code lies in the upper half of the address space, as only the kernel's does.
    pub fn is_kernel(&self) -> bool {
        self.base.0 >= UPPER_HALF
    }

    fn text_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.is_executable)
    }
}
