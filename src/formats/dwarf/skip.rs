//! Takes a unit, and gives the offsets of its subprograms that have code, by skipping over all other entries.
//!
//! Those others are nearly all of `.debug_info`. An entry does not state its length, but its abbreviation fixes the
//! sizes of most of its attributes. So each abbreviation is reduced to an [`EntryLayout`], by which later entries are
//! skipped straight in the mapped bytes. gimli reads the first entry of each abbreviation, and any that is unusual.

use gimli::{Abbreviation, DwForm, UnitOffset, UnitRef};

use super::error::UnitResult;
use crate::io::paged::Paged;

/// This many bytes are mapped ahead of an entry. The rare entry that is longer is left to gimli.
const LOOKAHEAD: usize = 4096;

/// Abbreviation codes are small and dense in practice. Those from this one on are left to gimli.
const CODE_LIMIT: usize = 1 << 14;

/// The subprogram entries that have addresses, in file order.
pub fn subprograms_with_code(unit: UnitRef<Paged>) -> UnitResult<Vec<UnitOffset>> {
    let root = unit.header.root_offset();
    let entries = unit.header.range_from(root..)?;
    let Some((section, span)) = entries.remaining() else { return Ok(Vec::new()) };
    let unit_start = span.start - root.0;
    let mut scanner = section.scanner_to(span.end);
    let mut layouts = EntryLayouts::default();
    let mut found = Vec::new();
    // Positions count from the start of the section, and offsets from that of the unit.
    let mut position = span.start;
    while position < span.end {
        let offset = UnitOffset(position - unit_start);
        let bytes = scanner.ahead(position, LOOKAHEAD)?;
        let skipped = layouts.skip_entries(bytes, |distance| found.push(UnitOffset(offset.0 + distance)));
        if skipped > 0 {
            position += skipped;
            continue;
        }

        // The next entry has no layout yet, or cannot have one.
        let mut entry = unit.entries_raw(Some(offset))?;
        if let Some(abbreviation) = entry.read_abbreviation()? {
            if has_code(abbreviation) {
                found.push(offset);
            }
            entry.skip_attributes(abbreviation.attributes())?;
            layouts.add(abbreviation, unit);
        }
        position = unit_start + entry.next_offset().0;
    }
    Ok(found)
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation.tag() == gimli::DW_TAG_subprogram
        && abbreviation.attributes().iter().any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// The layouts of the abbreviations that have been met.
#[derive(Default)]
struct EntryLayouts {
    by_code: Vec<Option<EntryLayout>>,
    /// The fields of all layouts, one layout after another.
    fields: Vec<VariableField>,
}

/// Where the attributes of variable size lie among those of fixed size:
///
/// ```text
/// | code | fixed bytes | variable | fixed bytes | variable | fixed bytes |
///        '------- a field --------'------- a field --------'- trailing --'
/// ```
#[derive(Clone, Copy)]
struct EntryLayout {
    /// Where its fields start in [`EntryLayouts::fields`].
    first_field: u32,
    field_count: u8,
    has_code: bool,
    trailing_bytes: u16,
}

/// An attribute of variable size, and the attributes of fixed size just before it.
#[derive(Clone, Copy)]
struct VariableField {
    fixed_bytes_before: u16,
    encoding: Encoding,
}

/// How to tell where a value of variable size ends.
#[derive(Clone, Copy)]
enum Encoding {
    Leb128,
    /// Bytes up to a NUL.
    String,
    /// Bytes after their LEB128 length.
    Block,
    /// Bytes after their one-byte length.
    ShortBlock,
}

impl Encoding {
    /// Gives nothing for the rare forms that are left to gimli.
    fn of(form: DwForm) -> Option<Self> {
        match form {
            gimli::DW_FORM_string => Some(Self::String),
            gimli::DW_FORM_exprloc | gimli::DW_FORM_block => Some(Self::Block),
            gimli::DW_FORM_block1 => Some(Self::ShortBlock),
            gimli::DW_FORM_udata
            | gimli::DW_FORM_sdata
            | gimli::DW_FORM_ref_udata
            | gimli::DW_FORM_strx
            | gimli::DW_FORM_addrx
            | gimli::DW_FORM_loclistx
            | gimli::DW_FORM_rnglistx
            | gimli::DW_FORM_GNU_str_index
            | gimli::DW_FORM_GNU_addr_index => Some(Self::Leb128),
            _ => None,
        }
    }
}

struct SkippedEntry {
    end: usize,
    has_code: bool,
}

impl EntryLayouts {
    /// Works out the layout of an abbreviation, unless it has one already or is unusual.
    fn add(&mut self, abbreviation: &Abbreviation, unit: UnitRef<Paged>) {
        let code = abbreviation.code() as usize;
        if code >= CODE_LIMIT || abbreviation.attributes().len() > u8::MAX.into() {
            return;
        }
        if code >= self.by_code.len() {
            self.by_code.resize(code + 1, None);
        }
        if self.by_code[code].is_some() {
            return;
        }
        let first_field = self.fields.len();
        let mut fixed_bytes = 0;
        for spec in abbreviation.attributes() {
            if let Some(size) = spec.size(&unit.header) {
                fixed_bytes += size as u16;
            } else if let Some(encoding) = Encoding::of(spec.form()) {
                self.fields.push(VariableField { fixed_bytes_before: fixed_bytes, encoding });
                fixed_bytes = 0;
            } else {
                self.fields.truncate(first_field);
                return;
            }
        }
        self.by_code[code] = Some(EntryLayout {
            first_field: first_field as u32,
            field_count: (self.fields.len() - first_field) as u8,
            has_code: has_code(abbreviation),
            trailing_bytes: fixed_bytes,
        });
    }

    /// Skips as many whole entries as it can, and returns their length. Calls `found` with the start of each subprogram
    /// that has code.
    fn skip_entries(&self, bytes: &[u8], mut found: impl FnMut(usize)) -> usize {
        let mut position = 0;
        while let Some(entry) = self.skip_entry(bytes, position) {
            if entry.has_code {
                found(position);
            }
            position = entry.end;
        }
        position
    }

    /// Gives nothing if the entry has no layout, or does not end within `bytes`.
    #[inline]
    fn skip_entry(&self, bytes: &[u8], start: usize) -> Option<SkippedEntry> {
        let (code, mut position) = short_leb128(bytes, start)?;
        // A null entry ends a list of siblings.
        if code == 0 {
            return Some(SkippedEntry { end: position, has_code: false });
        }
        let layout = (*self.by_code.get(code)?)?;
        let fields = &self.fields[layout.first_field as usize..][..layout.field_count.into()];
        for field in fields {
            position += usize::from(field.fixed_bytes_before);
            let rest = bytes.get(position..)?;
            position = match field.encoding {
                Encoding::Leb128 => position + 1 + rest.iter().position(|&byte| byte < 0x80)?,
                Encoding::String => position + 1 + rest.iter().position(|&byte| byte == 0)?,
                Encoding::ShortBlock => position + 1 + usize::from(*rest.first()?),
                Encoding::Block => {
                    let (len, contents) = short_leb128(bytes, position)?;
                    contents + len
                }
            };
        }
        let end = position + usize::from(layout.trailing_bytes);
        if end > bytes.len() {
            return None;
        }
        Some(SkippedEntry { end, has_code: layout.has_code })
    }
}

/// A LEB128 number of one or two bytes, and the position after it.
///
/// ```text
/// 0lllllll             is lllllll
/// 1lllllll 0hhhhhhh    is hhhhhhhlllllll
/// ```
#[inline]
fn short_leb128(bytes: &[u8], position: usize) -> Option<(usize, usize)> {
    match *bytes.get(position..)? {
        [low @ ..0x80, ..] => Some((low.into(), position + 1)),
        [low, high @ ..0x80, ..] => Some(((usize::from(high) << 7) | usize::from(low & 0x7f), position + 2)),
        _ => None,
    }
}
