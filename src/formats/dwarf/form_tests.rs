//! Checks skimming against gimli on units that are built here, with every form in each version and format of DWARF.

#![allow(non_upper_case_globals, reason = "the constants are spelled as in the standard")]

use std::io::Write;
use std::sync::Arc;

use gimli::constants::*;
use gimli::{Dwarf, Encoding, Format, Range, SectionId, UnitOffset};

use super::addresses::{Addresses, DW_FORM_LLVM_ADDRX_OFFSET};
use super::lines;
use super::skip::subprograms_with_code;
use super::unit::read_unit;
use crate::base::address::CodeAddress;
use crate::base::varint;
use crate::io::paged::{Paged, Pages};
use crate::io::section::Section;
use crate::model::layout::Layout;

const ROOT: u8 = 1;
const VARIABLE: u8 = 2;
const FUNCTION: u8 = 3;

/// The whole of `.debug_addr`.
const ADDRESSES: [u64; 2] = [0x1000, 0x2000];

fn encodings() -> impl Iterator<Item = Encoding> {
    let in_version =
        |version| [Format::Dwarf32, Format::Dwarf64].map(|format| Encoding { version, format, address_size: 8 });
    (2..=5).flat_map(in_version)
}

fn leb128(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    varint::push(&mut bytes, number);
    bytes
}

/// Values of the form, short and long, as DWARF 5 encodes them in section 7.5.5. A code that is no form has none.
/// They are made of the byte that starts a function's entry, so that a wrong length finds a function.
fn values_of(form: DwForm, encoding: Encoding) -> Vec<Vec<u8>> {
    let fixed = |len: usize| vec![vec![FUNCTION; len]];
    let blocks = |lens: &[usize], prefix: &dyn Fn(usize) -> Vec<u8>| {
        lens.iter().map(|&len| [prefix(len), vec![FUNCTION; len]].concat()).collect()
    };
    let numbers = || vec![leb128(3), leb128(300), leb128(1 << 40)];
    match form {
        DW_FORM_flag_present | DW_FORM_implicit_const => fixed(0),
        DW_FORM_data1 | DW_FORM_flag | DW_FORM_ref1 | DW_FORM_strx1 | DW_FORM_addrx1 => fixed(1),
        DW_FORM_data2 | DW_FORM_ref2 | DW_FORM_strx2 | DW_FORM_addrx2 => fixed(2),
        DW_FORM_strx3 | DW_FORM_addrx3 => fixed(3),
        DW_FORM_data4 | DW_FORM_ref4 | DW_FORM_ref_sup4 | DW_FORM_strx4 | DW_FORM_addrx4 => fixed(4),
        DW_FORM_addr | DW_FORM_data8 | DW_FORM_ref8 | DW_FORM_ref_sig8 | DW_FORM_ref_sup8 => fixed(8),
        DW_FORM_data16 => fixed(16),
        DW_FORM_ref_addr if encoding.version == 2 => fixed(8),
        DW_FORM_ref_addr | DW_FORM_sec_offset | DW_FORM_strp | DW_FORM_strp_sup | DW_FORM_line_strp
        | DW_FORM_GNU_ref_alt | DW_FORM_GNU_strp_alt => fixed(encoding.format.word_size().into()),
        DW_FORM_udata
        | DW_FORM_sdata
        | DW_FORM_ref_udata
        | DW_FORM_strx
        | DW_FORM_addrx
        | DW_FORM_loclistx
        | DW_FORM_rnglistx
        | DW_FORM_GNU_addr_index
        | DW_FORM_GNU_str_index => numbers(),
        DW_FORM_LLVM_ADDRX_OFFSET => numbers().into_iter().map(|index| [index, vec![FUNCTION; 4]].concat()).collect(),
        DW_FORM_string => [0, 5, 70_000].map(|len| [vec![FUNCTION; len], vec![0]].concat()).into(),
        DW_FORM_block1 => blocks(&[0, 127, 255], &|len| vec![len as u8]),
        DW_FORM_block2 => blocks(&[0, 300, 65_535], &|len| (len as u16).to_le_bytes().into()),
        DW_FORM_block4 => blocks(&[0, 300, 70_000], &|len| (len as u32).to_le_bytes().into()),
        DW_FORM_block | DW_FORM_exprloc => blocks(&[0, 127, 128, 70_000], &|len| leb128(len as u64)),
        DW_FORM_indirect => {
            let of_form = |form: DwForm| [leb128(form.0.into()), values_of(form, encoding).pop().unwrap()].concat();
            [DW_FORM_data2, DW_FORM_udata, DW_FORM_block1, DW_FORM_GNU_strp_alt].map(of_form).into()
        }
        _ => Vec::new(),
    }
}

fn abbreviation(code: u8, tag: DwTag, attributes: &[(DwAt, DwForm)]) -> Vec<u8> {
    let mut bytes = vec![code, tag.0 as u8, u8::from(code == ROOT)];
    for &(name, form) in attributes {
        bytes.extend(leb128(name.0.into()));
        bytes.extend(leb128(form.0.into()));
        if form == DW_FORM_implicit_const {
            bytes.extend([0xff, 0x7e]);
        }
    }
    bytes.extend([0, 0]);
    bytes
}

/// Sections with one unit.
fn load(encoding: Encoding, abbreviations: &[Vec<u8>], entries: &[u8], line_table: &[u8]) -> Dwarf<Paged> {
    let abbreviations_offset = vec![0; encoding.format.word_size().into()];
    let header = match encoding.version {
        5 => [vec![5, 0, DW_UT_compile.0, 8], abbreviations_offset].concat(),
        version => [vec![version as u8, 0], abbreviations_offset, vec![8]].concat(),
    };
    let len = header.len() + entries.len();
    let initial_length = match encoding.format {
        Format::Dwarf32 => (len as u32).to_le_bytes().to_vec(),
        Format::Dwarf64 => [&[0xff; 4][..], &(len as u64).to_le_bytes()].concat(),
    };
    let pages = Pages::new();
    let section = |id| {
        let bytes = match id {
            SectionId::DebugInfo => [&initial_length, &header, entries].concat(),
            SectionId::DebugAbbrev => [abbreviations.concat(), vec![0]].concat(),
            SectionId::DebugLine => line_table.to_vec(),
            SectionId::DebugAddr => ADDRESSES.map(u64::to_le_bytes).concat(),
            _ => return Ok(pages.reader(None)),
        };
        let mut file = tempfile::tempfile()?;
        file.write_all(&bytes)?;
        std::io::Result::Ok(pages.reader(Some(&Section::new(Arc::new(file), 0, bytes.len()))))
    };
    Dwarf::load(section).unwrap()
}

#[test]
fn units_that_share_a_table_of_abbreviations_have_it_parsed_once() {
    let root = abbreviation(ROOT, DW_TAG_compile_unit, &[]);
    let dwarf = load(encodings().next().unwrap(), &[root], &[ROOT, 0], &[]);
    let mut last_table = None;
    let mut read = || read_unit(&dwarf, dwarf.units().next().unwrap().unwrap(), &mut last_table).unwrap();
    assert!(Arc::ptr_eq(&read().abbreviations, &read().abbreviations));
}

#[test]
fn every_form_that_gimli_names_has_values_here() {
    let encoding = encodings().next().unwrap();
    // These two are no forms of DWARF 2 to 5.
    let forms = (0..=u16::MAX).map(DwForm).filter(|form| ![DW_FORM_null, DW_FORM_ref].contains(form));
    for form in forms.filter(|form| form.static_string().is_some()) {
        assert!(!values_of(form, encoding).is_empty(), "{form}");
    }
}

#[test]
fn the_skimmer_finds_the_functions_that_gimli_does_past_every_form() {
    for encoding in encodings() {
        for form in (0..=u16::MAX).map(DwForm) {
            let values = values_of(form, encoding);
            if !values.is_empty() {
                check_skimming(encoding, form, &values);
            }
        }
    }
}

fn check_skimming(encoding: Encoding, form: DwForm, values: &[Vec<u8>]) {
    let abbreviations = [
        abbreviation(ROOT, DW_TAG_compile_unit, &[(DW_AT_const_value, form)]),
        abbreviation(VARIABLE, DW_TAG_variable, &[(DW_AT_decl_line, DW_FORM_data1), (DW_AT_const_value, form)]),
        abbreviation(FUNCTION, DW_TAG_subprogram, &[(DW_AT_const_value, form), (DW_AT_low_pc, DW_FORM_addr)]),
    ];
    let mut entries = [&[ROOT], &values[0][..]].concat();
    let mut written = Vec::new();
    // The skimmer leaves the first entry of each abbreviation to gimli, so each value comes twice.
    for value in values.iter().chain(values) {
        entries.extend([&[VARIABLE, 7], &value[..]].concat());
        written.push(entries.len());
        entries.extend([&[FUNCTION], &value[..], &[0x80; 8]].concat());
    }
    entries.push(0);

    let dwarf = load(encoding, &abbreviations, &entries, &[]);
    let unit = read_unit(&dwarf, dwarf.units().next().unwrap().unwrap(), &mut None).unwrap();
    let root = unit.header.root_offset();
    let expected: Vec<_> = written.iter().map(|offset| UnitOffset(root.0 + offset)).collect();
    let mut by_gimli = Vec::new();
    let mut cursor = unit.entries();
    while let Some(entry) = cursor.next_dfs().unwrap() {
        if entry.tag() == DW_TAG_subprogram {
            by_gimli.push(entry.offset());
        }
    }
    assert_eq!(by_gimli, expected, "{form}, {encoding:?}");
    assert_eq!(subprograms_with_code(unit.unit_ref(&dwarf)).unwrap(), expected, "{form}, {encoding:?}");
}

/// Each way to say 0x2000, or that plus `offset`: the form, the bytes, and the address that they stand for.
fn ways_to_give_an_address(offset: u8) -> Vec<(DwForm, Vec<u8>, u64)> {
    let base = ADDRESSES[1];
    let sum = base + u64::from(offset);
    vec![
        (DW_FORM_addr, sum.to_le_bytes().into(), sum),
        (DW_FORM_addrx, vec![1], base),
        (DW_FORM_GNU_addr_index, vec![1], base),
        (DW_FORM_addrx1, vec![1], base),
        (DW_FORM_addrx2, vec![1, 0], base),
        (DW_FORM_addrx3, vec![1, 0, 0], base),
        (DW_FORM_addrx4, vec![1, 0, 0, 0], base),
        (DW_FORM_indirect, vec![DW_FORM_addrx1.0 as u8, 1], base),
        (DW_FORM_LLVM_ADDRX_OFFSET, vec![1, offset, 0, 0, 0], sum),
        (DW_FORM_exprloc, vec![8, DW_OP_addrx.0, 1, DW_OP_const4u.0, offset, 0, 0, 0, DW_OP_plus.0], sum),
    ]
}

#[test]
fn a_range_is_read_from_every_form_of_address_and_size() {
    let encoding = Encoding { version: 5, format: Format::Dwarf32, address_size: 8 };
    for (low_form, low_bytes, begin) in ways_to_give_an_address(0x10) {
        let sizes = [
            (DW_FORM_data1, vec![9]),
            (DW_FORM_data2, vec![9, 0]),
            (DW_FORM_data4, vec![9, 0, 0, 0]),
            (DW_FORM_data8, 9u64.to_le_bytes().into()),
            (DW_FORM_udata, vec![9]),
            (DW_FORM_sdata, vec![9]),
        ];
        let sizes = sizes.map(|(form, bytes)| (form, bytes, begin + 9));
        for (high_form, high_bytes, end) in ways_to_give_an_address(0x30).into_iter().chain(sizes) {
            let attributes = [(DW_AT_low_pc, low_form), (DW_AT_high_pc, high_form)];
            let entry = [&[ROOT], &low_bytes[..], &high_bytes, &[0]].concat();
            let dwarf = load(encoding, &[abbreviation(ROOT, DW_TAG_compile_unit, &attributes)], &entry, &[]);
            let unit = read_unit(&dwarf, dwarf.units().next().unwrap().unwrap(), &mut None).unwrap();
            let root = unit.header.root_offset();
            let mut ranges = Vec::new();
            let addresses = Addresses::of_entry(unit.unit_ref(&dwarf), root).unwrap();
            addresses.append_ranges(unit.unit_ref(&dwarf), &mut ranges).unwrap();
            assert_eq!(ranges, [Range { begin, end }], "{low_form} and {high_form}");
            assert_eq!(unit.low_pc, begin, "{low_form} as the base of range lists");
        }
    }
}

/// A row of a file that the table lacks has no line. Before DWARF 5, the program itself can add a file.
#[test]
fn rows_may_be_in_a_file_that_the_line_program_defines() {
    let with_length = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    // The parameters of special opcodes, the operand counts of the nine standard ones, no folders and no files.
    let header = [1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0];
    let program = [
        &[DW_LNS_advance_line.0, 6, DW_LNS_copy.0, DW_LNS_advance_pc.0, 4][..],
        &[0, 6, DW_LNE_define_file.0, b'a', 0, 0, 0, 0],
        &[DW_LNS_copy.0, DW_LNS_advance_pc.0, 4, 0, 1, DW_LNE_end_sequence.0],
    ];
    let table = with_length(&[vec![2, 0], with_length(&header), program.concat()].concat());

    let encoding = Encoding { version: 2, format: Format::Dwarf32, address_size: 8 };
    let root = abbreviation(ROOT, DW_TAG_compile_unit, &[(DW_AT_stmt_list, DW_FORM_data4)]);
    let dwarf = load(encoding, &[root], &[ROOT, 0, 0, 0, 0, 0], &table);
    let unit = read_unit(&dwarf, dwarf.units().next().unwrap().unwrap(), &mut None).unwrap();
    let wanted = CodeAddress(0)..CodeAddress(8);
    let rows = lines::rows(&unit, &[wanted], &Layout::AT_ZERO).unwrap();
    let lines: Vec<_> = rows.iter().map(|row| (row.range.start.0, row.line)).collect();
    assert_eq!(lines, [(0, 0), (4, 7)]);
}
