//! Takes the attributes of an entry, and gives its address ranges.
//!
//! gimli reads the standard forms. To save relocations, `clang -mllvm -minimize-addr-in-v5` can also give an address
//! as one from `.debug_addr` plus an offset, either in a form of its own or as an expression. Both are read here.

use gimli::{
    Abbreviations, Attribute, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DwAt, DwForm, Expression, LittleEndian,
    Operation, Range, RangeListsOffset, Reader, Section, UnitOffset, UnitRef,
};

use crate::base::varint;
use crate::io::paged::Paged;

/// A value of this form is an index into `.debug_addr` in LEB128, and then an offset in four bytes.
pub const DW_FORM_LLVM_ADDRX_OFFSET: DwForm = DwForm(0x2001);

/// Holds the offset of the attribute before it. No file has it: see [`with_standard_forms`].
const DW_AT_ADDRESS_OFFSET: DwAt = gimli::DW_AT_hi_user;

/// What the attributes of one entry have said so far.
#[derive(Default)]
pub struct Addresses {
    pub low_pc: Option<u64>,
    /// `DW_AT_high_pc`, if it is an address.
    high_pc: Option<u64>,
    /// `DW_AT_high_pc`, if it is a distance from `low_pc`.
    size: Option<u64>,
    range_list: Option<RangeListsOffset>,
    /// The attribute that a [`DW_AT_ADDRESS_OFFSET`] would add to.
    previous: Option<DwAt>,
}

impl Addresses {
    pub fn of_entry(unit: UnitRef<Paged>, offset: UnitOffset) -> gimli::Result<Self> {
        let mut addresses = Self::default();
        let mut entries = unit.entries_raw(Some(offset))?;
        if let Some(abbreviation) = entries.read_abbreviation()? {
            for &spec in abbreviation.attributes() {
                addresses.add_attribute(unit, &entries.read_attribute(spec)?)?;
            }
        }
        Ok(addresses)
    }

    /// This must be called with each of the entry's attributes, in order.
    #[inline]
    pub fn add_attribute(&mut self, unit: UnitRef<Paged>, attribute: &Attribute<Paged>) -> gimli::Result<()> {
        match attribute.name() {
            gimli::DW_AT_low_pc => self.low_pc = Some(address(unit, attribute)?),
            gimli::DW_AT_high_pc => match attribute.udata_value() {
                Some(size) => self.size = Some(size),
                None => self.high_pc = Some(address(unit, attribute)?),
            },
            gimli::DW_AT_ranges => self.range_list = unit.attr_ranges_offset(attribute.value())?,
            DW_AT_ADDRESS_OFFSET => self.add_offset(attribute.udata_value().unwrap_or(0)),
            _ => {}
        }
        self.previous = Some(attribute.name());
        Ok(())
    }

    fn add_offset(&mut self, offset: u64) {
        // Saturating keeps the highest address, by which linkers mark discarded code, out of the real code.
        match self.previous {
            Some(gimli::DW_AT_low_pc) => self.low_pc = self.low_pc.map(|low| low.saturating_add(offset)),
            Some(gimli::DW_AT_high_pc) => self.high_pc = self.high_pc.map(|high| high.saturating_add(offset)),
            _ => {}
        }
    }

    pub fn append_ranges(&self, unit: UnitRef<Paged>, ranges: &mut Vec<Range>) -> gimli::Result<()> {
        if let Some(list) = self.range_list {
            for range in unit.ranges(list)? {
                ranges.push(range?);
            }
        } else if let Some(range) = self.single_range() {
            ranges.push(range);
        }
        Ok(())
    }

    fn single_range(&self) -> Option<Range> {
        let begin = self.low_pc?;
        let end = match self.size {
            Some(size) => begin.checked_add(size)?,
            None => self.high_pc?,
        };
        Some(Range { begin, end })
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
    let mut attributes = abbreviations.flat_map(|abbreviation| abbreviation.attributes());
    attributes.any(|spec| spec.form() == DW_FORM_LLVM_ADDRX_OFFSET)
}

/// Reads the table at `offset`, with each attribute of LLVM's form replaced by two standard ones that have the same
/// bytes: the index, and then the offset. With that table, gimli can read every entry.
pub fn with_standard_forms(section: &DebugAbbrev<Paged>, offset: DebugAbbrevOffset) -> gimli::Result<Abbreviations> {
    let mut input = section.reader().clone();
    input.skip(offset.0)?;
    let mut table = Vec::new();
    while !input.is_empty() {
        let code = copy_number(&mut input, &mut table)?;
        if code == 0 {
            break;
        }
        let _tag = copy_number(&mut input, &mut table)?;
        let _has_children = copy_number(&mut input, &mut table)?;
        copy_attributes(&mut input, &mut table)?;
    }
    DebugAbbrev::new(&table, LittleEndian).abbreviations(DebugAbbrevOffset(0))
}

/// Copies the names and forms of one abbreviation, and the pair of zeros that ends them.
///
/// ```text
/// name, DW_FORM_LLVM_ADDRX_OFFSET   becomes   name, DW_FORM_addrx, DW_AT_ADDRESS_OFFSET, DW_FORM_data4
/// ```
fn copy_attributes(input: &mut Paged, output: &mut Vec<u8>) -> gimli::Result<()> {
    loop {
        let name = copy_number(input, output)?;
        let form = DwForm(input.read_uleb128_u16()?);
        if form == DW_FORM_LLVM_ADDRX_OFFSET {
            varint::push(output, gimli::DW_FORM_addrx.0.into());
            varint::push(output, DW_AT_ADDRESS_OFFSET.0.into());
            varint::push(output, gimli::DW_FORM_data4.0.into());
        } else {
            varint::push(output, form.0.into());
        }
        if form == gimli::DW_FORM_implicit_const {
            copy_signed_number(input, output)?;
        }
        if name == 0 {
            return Ok(());
        }
    }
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
