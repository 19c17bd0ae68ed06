//! Compares profiles.

use std::ops::Range;

use bstr::ByteSlice;

use super::command::Outcome;

const EXTBINARY_MAGIC: &[u8] = b"\x84\xe4\xd0\xb1\xf4\xc9\x94\xa8\x53";
const SECTION_TABLE: Range<usize> = 18..242;
const SUMMARY: u64 = 1;
const NAME_TABLE: u64 = 2;
const METADATA: u64 = 5;

/// Where two profiles first differ, or `None` if they are the same.
///
/// They must be equal byte for byte, but for the order of extbinary metadata records, which llvm-profgen takes from a
/// hash table.
pub fn difference(expected: &[u8], actual: &[u8]) -> Option<String> {
    let (expected, actual) = (with_sorted_metadata(expected), with_sorted_metadata(actual));
    if expected == actual {
        return None;
    }
    let offset = expected.iter().zip(&actual).take_while(|(a, b)| a == b).count();
    if !expected.is_utf8() {
        return Some(format!("the profiles first differ at byte {offset}"));
    }
    let index = expected[..offset].find_iter("\n").count();
    let line =
        |profile: &[u8]| profile.lines().nth(index).map_or("(the end)".into(), |line| line.as_bstr().to_string());
    Some(format!("line {} differs\nexpected: {}\n   found: {}", index + 1, line(&expected), line(&actual)))
}

#[track_caller]
pub fn assert_same(expected: &[u8], actual: &[u8], producer: &Outcome) {
    if let Some(difference) = difference(expected, actual) {
        panic!("{difference}\n{producer}");
    }
}

/// The records of a text profile, each with its inlinees, in the order of their names.
pub fn functions(profile: &[u8]) -> Vec<String> {
    let mut records: Vec<String> = Vec::new();
    for line in profile.to_str().expect("a text profile").split_inclusive('\n') {
        match records.last_mut() {
            Some(record) if line.starts_with(' ') => record.push_str(line),
            _ => records.push(line.to_owned()),
        }
    }
    records.sort();
    records
}

/// Whether an extbinary profile tells the compiler that its names keep their `.__uniq.N`.
pub fn has_unique_suffixes(profile: &[u8]) -> bool {
    Section::find(profile, NAME_TABLE).has_flag(34)
}

struct Section {
    flags: u64,
    extent: Range<usize>,
}

impl Section {
    fn find(profile: &[u8], kind: u64) -> Self {
        let (words, _) = profile[SECTION_TABLE].as_chunks();
        let words: Vec<_> = words.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let (entries, _) = words.as_chunks();
        let &[_, flags, offset, size] = entries.iter().find(|entry| entry[0] == kind).expect("all seven sections");
        Self { flags, extent: offset as usize..(offset + size) as usize }
    }

    fn has_flag(&self, bit: u32) -> bool {
        self.flags >> bit & 1 == 1
    }
}

/// Which fields a metadata record has after its id.
struct MetadataShape {
    checksum: bool,
    attributes: bool,
    inlinees: bool,
}

impl MetadataShape {
    fn skip_record(&self, input: &mut &[u8]) {
        for _field in 0..1 + u8::from(self.checksum) + u8::from(self.attributes) {
            read_uleb128(input);
        }
        let inlinees = if self.inlinees { read_uleb128(input) } else { 0 };
        for _ in 0..inlinees {
            let _line_and_discriminator = (read_uleb128(input), read_uleb128(input));
            self.skip_record(input);
        }
    }
}

fn read_uleb128(input: &mut &[u8]) -> u64 {
    let length = 1 + input.iter().position(|byte| byte & 0x80 == 0).expect("a whole number");
    let digits = input.split_off(..length).unwrap();
    digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

fn with_sorted_metadata(profile: &[u8]) -> Vec<u8> {
    if !profile.starts_with(EXTBINARY_MAGIC) {
        return profile.to_vec();
    }
    let metadata = Section::find(profile, METADATA);
    let has_full_contexts = Section::find(profile, SUMMARY).has_flag(33);
    let shape = MetadataShape {
        checksum: metadata.has_flag(32),
        attributes: metadata.has_flag(33),
        inlinees: !has_full_contexts,
    };
    let mut records = Vec::new();
    let mut rest = &profile[metadata.extent.clone()];
    while !rest.is_empty() {
        let start = rest;
        shape.skip_record(&mut rest);
        records.push(&start[..start.len() - rest.len()]);
    }
    records.sort();
    [&profile[..metadata.extent.start], &records.concat(), &profile[metadata.extent.end..]].concat()
}
