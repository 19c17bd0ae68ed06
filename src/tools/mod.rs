//! What can be done with finished profiles. Each tool takes stored profiles, and gives facts that serialize as its JSON
//! and display as its text. `cli/tools` has their command lines.
//!
//! Profiles are walked by recursion, so a tool runs on the workers of [`crate::pipeline::with_threads`].

pub mod carry;
pub mod check;
pub mod diff;
pub mod function;
pub mod kind;
pub mod merge;
pub mod outline;
pub mod rust_symbols;
pub mod show;

use std::fmt;
use std::path::Path;

use crate::base::error::Result;
use crate::diagnose::stored::doubt_warning;
use crate::diagnose::warning::Warning;
use crate::diagnose::{Printable, thousands};
use crate::formats::codec::{self, Stored};
use crate::io::input::Source;
use crate::model::compat::Compat;

/// Reads a profile in any format, compressed or not, from a file or for `-` from standard input.
///
/// If the file may be cut short, `warnings` gains that.
pub fn read(path: &Path, warnings: &mut Vec<Warning>) -> Result<Stored> {
    let source = Source::Path(path.to_owned());
    let name = source.name();
    let stored = codec::read(source, Compat::OFF.new_names())?;
    warnings.extend(stored.doubt.map(|doubt| doubt_warning(&name, doubt)));
    Ok(stored)
}

/// Like [`read`], but `warnings` also gains it if the profile has no samples, of which no share can be given.
pub fn read_for_shares(path: &Path, warnings: &mut Vec<Warning>) -> Result<Stored> {
    let stored = read(path, warnings)?;
    if stored.profile.top_level().into_iter().all(|node| stored.profile.total(node) == 0) {
        let name = Source::Path(path.to_owned()).name();
        let name = Printable(name.as_os_str().as_encoded_bytes());
        let message = format!("{name} has no samples, so its shares and similarities mean nothing");
        warnings.push(Warning::new("empty-input", message, "make it again, from a trace of the program at work"));
    }
    Ok(stored)
}

/// The last line of a list that was cut.
fn write_rest(f: &mut fmt::Formatter, rest: usize) -> fmt::Result {
    if rest == 0 { Ok(()) } else { writeln!(f, "and {} more; --top lists them", thousands(rest as u64)) }
}
