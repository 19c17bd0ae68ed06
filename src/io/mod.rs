//! Opens, decompresses, pages and replaces files. It knows nothing of what they hold.

pub mod compression;
pub mod destination;
pub mod inflation;
pub mod input;
pub mod last_byte;
pub mod output;
pub mod paged;
pub mod section;

use std::io::Write;

pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> std::io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
