//! The *write* stage, and its inverse: LLVM's sample profile formats. They know nothing of how counts were made.

mod binary;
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
use crate::model::profile::{Profile, Structure};
use crate::model::settings::{Format, WriteSettings};

/// `symbol_list` is the section of that name, for the formats that have one.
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
pub fn read(source: Source, names: Names) -> Result<Stored> {
    let name = source.name();
    let read = || {
        let mut input = open_buffered(source)?;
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
        .in_file(&name)
        .of_kind(ErrorKind::Input)
}

/// Whether a profile that is being read may have an inlinee at `depth`.
fn check_nesting(structure: Structure, depth: usize) -> Result<()> {
    match structure {
        Structure::Contexts => Err(Error::new("a context has an inlinee of its own")),
        _ if depth > limits::CONTEXT_DEPTH => {
            Err(Error::limit(format_args!("inlinees nest deeper than the limit of {}", limits::CONTEXT_DEPTH)))
        }
        _ => Ok(()),
    }
}
