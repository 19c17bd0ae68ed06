//! Checks the rows of real line programs against those of gimli's interpreter.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::IncompleteLineProgram;
use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian, Object, ObjectSection};

use super::line_program::for_each_row;
use super::unit::UnitReader;
use super::{DebugInfo, Sources};
use crate::base::error::Result;
use crate::io::inflation::Codec;
use crate::io::paged::Paged;
use crate::io::section::{ObjectFile, Section};
use crate::model::layout::Layout;

const BINARIES: [&str; 6] = [
    "demo/demo",
    "demo/variants/zstd",
    "cxx/shapes",
    "non-pie/machine",
    "probes/machine",
    "shared-library/libkernels.so",
];

/// A binary of the test data. The `object` crate finds its sections, since one format does not import another.
struct TestFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl TestFile {
    fn open(path: &Path) -> Result<Box<dyn ObjectFile>> {
        Ok(Box::new(Self { path: path.to_owned(), bytes: std::fs::read(path)? }))
    }
}

impl ObjectFile for TestFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn sections_named(&self, name: &str) -> Result<Vec<Section>> {
        let elf = ElfFile64::<LittleEndian>::parse(&self.bytes[..]).unwrap();
        let Some(header) = elf.section_by_name(name) else { return Ok(Vec::new()) };
        let range = header.compressed_file_range().unwrap();
        let stored = Section::new(Arc::new(File::open(&self.path)?), range.offset, range.compressed_size as usize);
        let section = match range.format {
            CompressionFormat::None => stored,
            CompressionFormat::Zstandard => stored.inflated(Codec::Zstd, range.uncompressed_size as usize)?,
            other => panic!("no test binary is compressed with {other:?}"),
        };
        Ok(vec![section])
    }
}

fn index(name: &str) -> DebugInfo {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name);
    let file = TestFile::open(&path).unwrap();
    let sources = Sources { file: &*file, supplement: None, package: None, binary_path: &path, open: TestFile::open };
    DebugInfo::index(&sources, &Layout::AT_ZERO).unwrap()
}

#[derive(Debug, PartialEq, Eq)]
struct Row {
    address: u64,
    file: u64,
    line: u64,
    discriminator: u64,
    ends_sequence: bool,
}

fn our_rows(program: &IncompleteLineProgram<Paged>) -> Vec<Row> {
    let mut rows = Vec::new();
    let result = for_each_row(program.header(), |row, ends_sequence| {
        rows.push(Row {
            address: row.address.0,
            file: row.file,
            line: row.line.into(),
            discriminator: row.discriminator.into(),
            ends_sequence,
        });
    });
    result.unwrap();
    rows
}

fn gimlis_rows(program: IncompleteLineProgram<Paged>) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut interpreter = program.rows();
    while let Some((_, row)) = interpreter.next_row().unwrap() {
        rows.push(Row {
            address: row.address(),
            file: row.file_index(),
            line: row.line().map_or(0, u64::from),
            discriminator: row.discriminator(),
            ends_sequence: row.end_sequence(),
        });
    }
    rows
}

#[test]
fn line_rows_agree_with_gimli() {
    let mut has_discriminators = false;
    for name in BINARIES {
        let info = index(name);
        assert!(!info.unit_offsets.is_empty(), "{name}");
        for &offset in &info.unit_offsets {
            let program = UnitReader::new(&info.files).visit(offset, |unit| Ok(unit.skeleton.line_program.clone()));
            let program = program.unwrap().expect("the unit is readable").expect("the unit has a line program");
            let ours = our_rows(&program);
            assert_eq!(ours, gimlis_rows(program), "{name}, unit at {offset:#x}");
            has_discriminators |= ours.iter().any(|row| row.discriminator != 0);
        }
    }
    assert!(has_discriminators);
}
