//! The *write* stage, and its inverse: LLVM's sample profile formats. They know nothing of how counts were made.

mod binary;
mod binary_reader;
mod binary_records;
pub mod context;
pub mod destination;
pub mod last_byte;
mod listing;
pub mod output;
mod sections;
mod text;
mod text_reader;
pub mod unsymbolized;

use std::io::{Read, Seek, Write};
use std::path::Path;

pub use sections::{NEWEST_VERSION, OLDEST_VERSION};

use crate::error::{Error, InFile, Result};
use crate::limits;
use crate::options::Options;
use crate::profile::names::Names;
use crate::profile::{Profile, Shape};
use crate::trace::input::{display_path, open_buffered};

/// One of LLVM's sample profile formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Format {
    /// The extensible binary format, which holds every kind of profile.
    Extbinary,
    /// Text, for people to read.
    Text,
    /// The old binary format, for line-based, nested profiles only.
    Binary,
}

/// `symbol_list` is the section of that name, for the formats that have one.
pub fn write(profile: &Profile, symbol_list: &[u8], options: &Options, out: &mut (impl Write + Seek)) -> Result<()> {
    let listing = listing::Listing::new(profile);
    match options.output.format {
        Format::Text => text::write(&listing, out)?,
        Format::Extbinary => binary::write_extensible(&listing, symbol_list, options, out)?,
        Format::Binary if profile.traits.is_probe_based || profile.shape == Shape::Contexts => {
            return Err(Error::new("--format=binary cannot hold probe-based profiles or unnested contexts")
                .fix("use --format=extbinary or --format=text"));
        }
        Format::Binary => binary::write_plain(&listing, out)?,
    }
    Ok(())
}

/// A profile as a file had it.
pub struct Stored {
    pub profile: Profile,
    pub doubt: Option<Doubt>,
}

/// A sign that a file is not whole, although all of it could be read.
#[derive(Clone, Copy)]
pub enum Doubt {
    EndsInsideLine,
    /// Probe-based text ends each function with a checksum.
    LacksLastChecksum,
    /// The counts do not add up to what the file's summary says.
    WrongSum {
        stated: u64,
        found: u64,
    },
}

/// Reads a profile in any of the three formats. `names` is empty.
pub fn read(path: &Path, names: Names) -> Result<Stored> {
    let read = || {
        let mut input = open_buffered(path)?;
        let mut head = Vec::new();
        input.by_ref().take(sections::MAGIC_LEN as u64).read_to_end(&mut head)?;
        if sections::format_of(&head).is_some() {
            input.read_to_end(&mut head)?;
            binary_reader::read(&head, names)
        } else {
            text_reader::read(head.chain(input), names)
        }
    };
    read()
        .map_err(|error| error.fix("pass a sample profile, as profgen, llvm-profgen or llvm-profdata writes it"))
        .in_file(display_path(path))
}

/// Whether a profile that is being read may have an inlinee at `depth`.
fn check_nesting(shape: Shape, depth: usize) -> Result<()> {
    match shape {
        Shape::Contexts => Err(Error::new("a context has an inlinee of its own")),
        _ if depth > limits::CONTEXT_DEPTH => {
            Err(Error::new(format_args!("inlinees nest deeper than the limit of {}", limits::CONTEXT_DEPTH)))
        }
        _ => Ok(()),
    }
}

pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> std::io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
