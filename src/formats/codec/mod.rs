//! LLVM's sample profile formats. [`write()`] takes a profile and gives the bytes of a file, and [`read`] does the
//! reverse. They know nothing of how the counts were made.
//!
//! | Format | Written by | Read by |
//! | --- | --- | --- |
//! | text | `text` | `text_reader` |
//! | binary and extensible binary | `binary`, `binary_records` | `binary_reader`, `binary_input` |
//! | llvm-profgen's unsymbolized counts | [`unsymbolized`] | [`unsymbolized`] |
//!
//! `listing` puts a profile in the order that all writers use, `sections` has the constants of the binary formats, and
//! [`context`] has the text form of a calling context.

mod binary;
mod binary_input;
mod binary_reader;
mod binary_records;
pub mod context;
mod listing;
mod sections;
mod text;
mod text_reader;
pub mod unsymbolized;

use std::io::{Read, Seek, Write};

use crate::base::error::{Error, ErrorKind, InFile, Remedy, Result};
use crate::base::limits;
use crate::io::input::{Source, open_buffered};
use crate::model::compat::Compat;
use crate::model::profile::names::Names;
use crate::model::profile::summary::Figures;
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::settings::{Format, OLDEST_VERSION, WriteSettings};

/// Writes a profile in the format of the settings. `symbol_list` is the section of that name, if the format has one.
pub fn write(
    profile: &Profile,
    symbol_list: &[u8],
    settings: &WriteSettings,
    compat: Compat,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    let listing = listing::Listing::new(profile);
    match settings.format {
        Format::Text => text::write(&listing, out)?,
        Format::Extbinary => binary::write_extensible(&listing, symbol_list, settings, compat, out)?,
        Format::Binary if profile.traits.is_probe_based || profile.structure == Structure::Contexts => {
            return Err(Error::new("the plain binary format cannot hold probe-based profiles or unnested contexts")
                .of_kind(ErrorKind::Settings)
                .remedy(Remedy::RicherFormat));
        }
        Format::Binary => binary::write_plain(&listing, out)?,
    }
    Ok(())
}

/// A profile as a file had it.
pub struct Stored {
    pub profile: Profile,
    /// Why the file may be incomplete or damaged, if there is a reason to think so.
    pub doubt: Option<Doubt>,
    pub format: Format,
    pub version: u64,
    /// What the file says of its counts. Text has no summary.
    pub summary: Option<Figures>,
    /// The functions of the profiled binary, each ended by a zero byte. Only the extensible format can have them.
    pub symbol_list: Vec<u8>,
    /// Whether it has counts of virtual tables, or room for them.
    pub has_vtables: bool,
}

impl Stored {
    /// A profile without functions.
    pub fn empty(format: Format, names: Names) -> Self {
        Self {
            profile: Profile::new(Structure::Nested, Traits::default(), Tree::new(names)),
            doubt: None,
            format,
            version: OLDEST_VERSION,
            summary: None,
            symbol_list: Vec::new(),
            has_vtables: false,
        }
    }
}

/// A sign that a file is not whole, although all of it could be read.
#[derive(Clone, Copy)]
pub enum Doubt {
    /// The last line of a text file has no newline.
    EndsInsideLine,
    /// Probe-based text ends each function with a checksum, and the last function has none.
    LacksLastChecksum,
    /// The counts do not add up to what the file's summary says.
    WrongSum { stated: u64, found: u64 },
}

/// Reads a profile in any of the three formats. `names` is empty.
pub fn read(source: Source, names: Names) -> Result<Stored> {
    let name = source.name();
    read_any_format(source, names)
        .map_err(|error| error.fix("pass a sample profile, as profgen, llvm-profgen or llvm-profdata writes it"))
        .in_file(&name)
        .of_kind(ErrorKind::Input)
}

/// Says what a file is that starts with `head`, if it is one that is often taken for a sample profile.
fn other_kind_of_file(head: &[u8]) -> Option<Error> {
    let (what, fix) = match head {
        [0x7f, b'E', b'L', b'F', ..] => ("an ELF binary", "pass the profile here; are the two swapped?"),
        [b'P', b'E', b'R', b'F', b'I', b'L', b'E', b'2', ..] => {
            ("a perf recording", "make a profile of it first, with the main command")
        }
        // The indexed form, and the raw forms of 64-bit and 32-bit programs.
        [0xff, b'l', b'p', b'r', b'o', b'f', b'i', 0x81, ..]
        | [0x81, b'r' | b'R', b'f', b'o', b'r', b'p', b'l', 0xff, ..] => {
            ("a profile of an instrumented program", "read it with llvm-profdata")
        }
        _ => return None,
    };
    Some(Error::new(format_args!("this is {what}, not a sample profile")).fix(fix))
}

/// A file that does not start with the magic number of a binary format is taken to be text.
fn read_any_format(source: Source, names: Names) -> Result<Stored> {
    let mut input = open_buffered(source)?;
    let mut bytes = Vec::new();
    input.by_ref().take(sections::MAGIC_LEN as u64).read_to_end(&mut bytes)?;
    if let Some(error) = other_kind_of_file(&bytes) {
        return Err(error);
    }
    if let Some(format) = sections::format_of(&bytes) {
        // Sections are found by their offsets, so the whole file has to be at hand.
        input.read_to_end(&mut bytes)?;
        binary_reader::read(&bytes, format, names)
    } else {
        text_reader::read(bytes.chain(input), names)
    }
}

/// Fails unless a profile that is being read may have an inlinee at `depth`.
fn check_nesting(structure: Structure, depth: usize) -> Result<()> {
    if structure == Structure::Contexts {
        return Err(Error::new("a context has an inlinee of its own"));
    }
    if depth > limits::CONTEXT_DEPTH {
        return Err(Error::limit(format_args!("inlinees nest deeper than the limit of {}", limits::CONTEXT_DEPTH)));
    }
    Ok(())
}
