//! Takes a profile's file and the programs that it is to optimize, and gives what rustc reads, with word of how it fits.
//!
//! rustc says nothing of a profile whose symbols match none of its functions, so this does.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use super::build::Built;
use crate::base::error::{Error, ErrorKind, Result};
use crate::cli::messages::Messages;
use crate::diagnose::percent;
use crate::diagnose::warning::Warning;
use crate::formats::codec::{self, Stored};
use crate::model::compat::Compat;
use crate::model::settings::WriteSettings;
use crate::pipeline::with_threads;
use crate::tools::rust_symbols::{self, Fit};

pub struct StoredProfile {
    path: PathBuf,
    stored: Stored,
}

impl StoredProfile {
    pub fn read(path: &Path, messages: &Messages) -> Result<Self> {
        let fix = "make one with `cargo profgen run`, or pass another as --sample-profile";
        if !path.exists() {
            return Err(Error::new("there is no such profile").in_file(path).fix(fix));
        }
        let mut warnings = Vec::new();
        let stored = with_threads(Some(1), || crate::tools::read(path, &mut warnings))?;
        for warning in &warnings {
            messages.warning(warning, None, false);
        }
        if stored.profile.is_empty() {
            return Err(Error::new("the profile is empty").in_file(path).fix(fix));
        }
        if stored.profile.traits.is_probe_based {
            return Err(Error::new("the profile is probe-based, and rustc places no probes").in_file(path).fix(fix));
        }
        Ok(Self { path: path.to_owned(), stored })
    }

    /// Gives the profile the build's symbols, and returns a line on how much of it the build has.
    pub fn fit_to(&mut self, built: &Built, messages: &Messages) -> Result<String> {
        // A program has all that it uses of its libraries.
        let programs = if built.programs.is_empty() { &built.libraries } else { &built.programs };
        if let Some((cause, fix)) = self.obstacle(programs)? {
            let message = format!("the profile's symbols were not checked, so it may have no effect: {cause}");
            messages.warning(&Warning::new("unchecked-fit", message, fix), None, false);
            return Ok(format!("not checked, since {cause}"));
        }
        let (profile, fit) = with_threads(Some(1), || rust_symbols::rename_for(&self.stored.profile, programs))?;
        if fit.kept() == 0 {
            let error = Error::new("none of the profile's samples is in a function of this build");
            return Err(error.of_kind(ErrorKind::Mismatch).in_file(&self.path).fix(fix_for(&fit)));
        }
        if fit.kept() < fit.total() / 2 {
            let share = percent(fit.kept(), fit.total());
            let message = format!("only {share} of {} is in functions of this build", self.path.display());
            messages.warning(&Warning::new("poor-fit", message, fix_for(&fit)), None, false);
        }
        self.stored.profile = profile;
        Ok(describe(&fit))
    }

    /// Why the profile's symbols cannot be compared with those of `programs`, and the fix.
    fn obstacle(&self, programs: &[PathBuf]) -> Result<Option<(&'static str, &'static str)>> {
        if !rust_symbols::can_rename(&self.stored.profile) {
            let fix = "use a profile as `cargo profgen generate` writes it";
            return Ok(Some(("the profile has hashed names or unnested contexts", fix)));
        }
        let fix =
            "optimize a program that uses the library, with `cargo profgen optimize` and -p, --example or --bench";
        if programs.is_empty() {
            return Ok(Some(("the build has no program and no optimized library", fix)));
        }
        for library in programs.iter().filter(|file| rust_symbols::is_archive(file)) {
            if rust_symbols::has_bitcode(library)? {
                return Ok(Some(("with LTO, a library has no machine code until it is linked", fix)));
            }
        }
        Ok(None)
    }

    /// Equal profiles give equal bytes, whatever their files' format and compression.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let Stored { profile, symbol_list, .. } = &self.stored;
        let mut bytes = Cursor::new(Vec::new());
        with_threads(None, || codec::write(profile, symbol_list, &WriteSettings::default(), Compat::OFF, &mut bytes))?;
        Ok(bytes.into_inner())
    }
}

fn describe(fit: &Fit) -> String {
    let total = fit.total();
    let mut line = format!("{} of the samples are in functions of this build", percent(fit.kept(), total));
    if fit.renamed != 0 {
        line += &format!(", {} by a new symbol", percent(fit.renamed, total));
    }
    if fit.ambiguous != 0 {
        line += &format!("; {} could be in any of several", percent(fit.ambiguous, total));
    }
    line
}

fn fix_for(fit: &Fit) -> &'static str {
    if fit.ambiguous > fit.absent {
        "record this build's own program, with `cargo profgen run`"
    } else {
        "record a workload that spends its time in this build's code"
    }
}
