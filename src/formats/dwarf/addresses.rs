//! The address ranges of an entry, from its attributes.
//!
//! gimli reads the standard forms. To save relocations, `clang -mllvm -minimize-addr-in-v5` can also give an address
//! as one from `.debug_addr` plus an offset, either in a form of its own or as an expression. Both are read here.

use gimli::{
    Abbreviations, Attribute, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DwAt, DwForm, Expression, LittleEndian,
    Operation, Range, RangeListsOffset, Reader, Section, UnitOffset, UnitRef,
};

use crate::base::varint;
use crate::io::paged::Paged;

/// An index into `.debug_addr` in LEB128, and then an offset in four bytes.
pub const DW_FORM_LLVM_ADDRX_OFFSET: DwForm = DwForm(0x2001);

/// Holds the offset of the attribute before it. No file has it: see [`with_standard_forms`].
const DW_AT_ADDRESS_OFFSET: DwAt = gimli::DW_AT_hi_user;

/// What the attributes of one entry have said so far.
#[derive(Default)]
pub struct Addresses {
    pub low: Option<u64>,
    high: Option<u64>,
    size: Option<u64>,
    list: Option<RangeListsOffset>,
    previous: Option<DwAt>,
}

impl Addresses {
    pub fn of_entry(unit: UnitRef<Paged>, offset: UnitOffset) -> gimli::Result<Self> {
        let mut addresses = Self::default();
        let mut entries = unit.entries_raw(Some(offset))?;
        if let Some(abbreviation) = entries.read_abbreviation()? {
            for &spec in abbreviation.attributes() {
                addresses.note(unit, &entries.read_attribute(spec)?)?;
            }
        }
        Ok(addresses)
    }

    /// Takes each attribute of the entry in turn.
    #[inline]
    pub fn note(&mut self, unit: UnitRef<Paged>, attribute: &Attribute<Paged>) -> gimli::Result<()> {
        match attribute.name() {
            gimli::DW_AT_low_pc => self.low = Some(address(unit, attribute)?),
            gimli::DW_AT_high_pc => match attribute.udata_value() {
                Some(size) => self.size = Some(size),
                None => self.high = Some(address(unit, attribute)?),
            },
            gimli::DW_AT_ranges => self.list = unit.attr_ranges_offset(attribute.value())?,
            DW_AT_ADDRESS_OFFSET => self.add_offset(attribute.udata_value().unwrap_or(0)),
            _ => {}
        }
        self.previous = Some(attribute.name());
        Ok(())
    }

    fn add_offset(&mut self, offset: u64) {
        // Saturating keeps the highest address, by which linkers mark discarded code, out of the real code.
        match self.previous {
            Some(gimli::DW_AT_low_pc) => self.low = self.low.map(|low| low.saturating_add(offset)),
            Some(gimli::DW_AT_high_pc) => self.high = self.high.map(|high| high.saturating_add(offset)),
            _ => {}
        }
    }

    pub fn append_ranges(&self, unit: UnitRef<Paged>, ranges: &mut Vec<Range>) -> gimli::Result<()> {
        if let Some(list) = self.list {
            for range in unit.ranges(list)? {
                ranges.push(range?);
            }
        } else if let Some(begin) = self.low
            && let Some(end) = self.size.map_or(self.high, |size| begin.checked_add(size))
        {
            ranges.push(Range { begin, end });
        }
        Ok(())
    }
}

fn address(unit: UnitRef<Paged>, attribute: &Attribute<Paged>) -> gimli::Result<u64> {
    let address = match attribute.value() {
        AttributeValue::Exprloc(expression) => sum_of(unit, expression)?,
        value => unit.attr_address(value)?,
    };
    address.ok_or(gimli::Error::UnsupportedAttributeForm(attribute.form()))
}

/// The value of an expression that only adds addresses and constants.
fn sum_of(unit: UnitRef<Paged>, expression: Expression<Paged>) -> gimli::Result<Option<u64>> {
    let mut sum = 0u64;
    for operation in expression.operations(unit.encoding()) {
        let term = match operation? {
            Operation::AddressIndex { index } => unit.address(index)?,
            Operation::Address { address } => address,
            Operation::UnsignedConstant { value } | Operation::PlusConstant { value } => value,
            Operation::Plus => 0,
            _ => return Ok(None),
        };
        sum = sum.saturating_add(term);
    }
    Ok(Some(sum))
}

/// Whether a table has the form that gimli does not know. LLVM numbers its abbreviations from 1, without gaps.
pub fn has_llvm_form(table: &Abbreviations) -> bool {
    let abbreviations = (1..).map_while(|code| table.get(code));
    abbreviations
        .flat_map(|abbreviation| abbreviation.attributes())
        .any(|spec| spec.form() == DW_FORM_LLVM_ADDRX_OFFSET)
}

/// Reads the table at `offset`, with each attribute of LLVM's form replaced by two standard ones that have the same
/// bytes: the index, and then the offset. With that table, gimli can read every entry.
pub fn with_standard_forms(section: &DebugAbbrev<Paged>, offset: DebugAbbrevOffset) -> gimli::Result<Abbreviations> {
    let mut input = section.reader().clone();
    input.skip(offset.0)?;
    let mut table = Vec::new();
    while !input.is_empty() && copy_number(&mut input, &mut table)? != 0 {
        let _tag = copy_number(&mut input, &mut table)?;
        let _has_children = copy_number(&mut input, &mut table)?;
        loop {
            let name = copy_number(&mut input, &mut table)?;
            let mut form = DwForm(input.read_uleb128_u16()?);
            if form == DW_FORM_LLVM_ADDRX_OFFSET {
                varint::push(&mut table, gimli::DW_FORM_addrx.0.into());
                varint::push(&mut table, DW_AT_ADDRESS_OFFSET.0.into());
                form = gimli::DW_FORM_data4;
            }
            varint::push(&mut table, form.0.into());
            if form == gimli::DW_FORM_implicit_const {
                copy_signed_number(&mut input, &mut table)?;
            }
            if name == 0 {
                break;
            }
        }
    }
    DebugAbbrev::new(&table, LittleEndian).abbreviations(DebugAbbrevOffset(0))
}

fn copy_number(input: &mut Paged, output: &mut Vec<u8>) -> gimli::Result<u64> {
    let number = input.read_uleb128()?;
    varint::push(output, number);
    Ok(number)
}

fn copy_signed_number(input: &mut Paged, output: &mut Vec<u8>) -> gimli::Result<()> {
    loop {
        let byte = input.read_u8()?;
        output.push(byte);
        if byte < 0x80 {
            return Ok(());
        }
    }
}
