//! Takes a profile's file and the programs that it is to optimize, and gives what rustc reads, with word of how it fits.
//!
//! rustc says nothing of a profile whose symbols match none of its functions, so this does.

use std::io::Cursor;
use std::path::{Path, PathBuf};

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

    /// Gives the profile the programs' symbols, and returns a line on how much of it they have.
    pub fn fit_to(&mut self, programs: &[PathBuf], messages: &Messages) -> Result<String> {
        if programs.is_empty() {
            return Ok("not checked, since the build has no executable or shared library".into());
        }
        if !rust_symbols::can_rename(&self.stored.profile) {
            return Ok("not checked, since the profile has hashed names or unnested contexts".into());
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
