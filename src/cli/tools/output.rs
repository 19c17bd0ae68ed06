//! The flags of a tool that writes a profile, and the writing itself.

use std::path::{Path, PathBuf};

use super::printing::Printing;
use crate::base::error::{Error, ErrorKind, Result};
use crate::cli::options::outputs::{destination, existing};
use crate::diagnose::warning::Warning;
use crate::formats::codec::{self, Stored};
use crate::io::destination::{Destination, STDOUT};
use crate::io::output::{self, Output, cannot_write};
use crate::model::compat::Compat;
use crate::model::settings::{Format, WriteSettings};

#[derive(clap::Args)]
pub struct ProfileOutput {
    /// Where to write, - for stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,

    /// extbinary, text or binary
    #[arg(long, value_enum, default_value_t = Format::Extbinary, hide_possible_values = true)]
    format: Format,

    /// Store hashes in place of names (extbinary)
    #[arg(long)]
    use_md5: bool,
}

impl ProfileOutput {
    /// Called before the work is done, so that a path that cannot be written fails at once.
    ///
    /// The output may replace a profile that it is made from, but none of the `protected` inputs.
    pub fn open(&self, protected: &[PathBuf], printing: &Printing) -> Result<Output> {
        if self.use_md5 && self.format != Format::Extbinary {
            let error = Error::new("only the extbinary format has room for --use-md5").of_kind(ErrorKind::Settings);
            return Err(error.fix("leave out --use-md5 or --format"));
        }
        open(&self.output, protected, printing.json)
    }

    /// Writes the profile with its list of symbols, and puts it in place. `warnings` gains what the format loses.
    pub fn write(&self, mut output: Output, stored: &Stored, warnings: &mut Vec<Warning>) -> Result<()> {
        let settings = WriteSettings {
            format: self.format,
            version: stored.version,
            uses_md5: self.use_md5,
            has_vtables: stored.has_vtables,
            ..WriteSettings::default()
        };
        output.write(|out| codec::write(&stored.profile, &stored.symbol_list, &settings, Compat::OFF, out))?;
        warnings.extend(self.losses(stored));
        output::commit(vec![output])
    }

    fn losses(&self, stored: &Stored) -> Option<Warning> {
        let profile = &stored.profile;
        let is_plain = self.format == Format::Binary;
        let parts = [
            (profile.names().are_hashes, "the mark that its names are MD5 hashes, so no function will match"),
            (profile.traits.has_fs_discriminators, "the mark that its discriminators are flow-sensitive"),
            (!stored.symbol_list.is_empty(), "the list of symbols"),
            (is_plain && profile.traits.is_preinlined, "the pre-inliner's decisions"),
            (is_plain && stored.has_vtables, "the counts of virtual tables"),
        ];
        let lost: Vec<&str> = parts.into_iter().filter_map(|(is_lost, words)| is_lost.then_some(words)).collect();
        if self.format == Format::Extbinary || lost.is_empty() {
            return None;
        }
        let message = format!("this format loses {}", lost.join("; "));
        Some(Warning::new("lossy-format", message, "give the compiler a profile written with --format=extbinary"))
    }
}

/// Opens any output of a tool, once it is clear that it harms no input. `prints` says that stdout is taken.
pub fn open(path: &Path, protected: &[PathBuf], prints: bool) -> Result<Output> {
    let destination = destination(path)?;
    if !destination.is_character_device() {
        let identity = destination.identity().map_err(|error| cannot_write(path, error.into()))?;
        let stdout = Destination::of(Path::new(STDOUT)).and_then(|stdout| stdout.identity());
        let refuse = |problem, fix| Err(Error::new(problem).of_kind(ErrorKind::Output).in_file(path).fix(fix));
        if prints && stdout.is_ok_and(|stdout| stdout == identity) {
            return refuse("the command prints to stdout, and this output would go there too", "name a file for it");
        }
        if existing(protected.iter()).contains(&identity) {
            return refuse("the output would replace this input", "choose another path");
        }
    }
    Output::create(path, destination)
}
