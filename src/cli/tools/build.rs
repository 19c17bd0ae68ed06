//! The flags that name the build which a profile is checked against, or carried over to.

use std::path::{Path, PathBuf};

use crate::base::error::{Error, ErrorKind, Result};
use crate::diagnose::warning::Warning;
use crate::formats::codec::Stored;
use crate::io::input::Source;
use crate::model::profile::tree::Tree;
use crate::model::settings::OpenSettings;
use crate::tools::check::score::own_samples;
use crate::tools::outline::BuildFiles;

#[derive(clap::Args)]
pub struct BuildOptions {
    /// The new build, with or without a profile applied; may repeat for a joint profile
    #[arg(long, value_name = "FILE", required = true)]
    pub binary: Vec<PathBuf>,

    /// Its separate debug file [default: found by build ID or debuglink]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub debug_binary: Option<PathBuf>,

    /// Its package of split DWARF [default: the binary's or debug file's path + .dwp]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub dwp: Option<PathBuf>,

    /// Look for debug files here before /usr/lib/debug; may repeat
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub debug_file_directory: Vec<PathBuf>,

    /// Accept a debug file whose build ID differs
    #[arg(long, hide_short_help = true)]
    pub ignore_build_id: bool,
}

impl BuildOptions {
    pub fn resolve(&self) -> Result<BuildFiles> {
        if let Some(file) = self.debug_binary.as_ref().or(self.dwp.as_ref())
            && self.binary.len() > 1
        {
            let error = Error::new("this debug file can be that of only one of the binaries").in_file(file);
            return Err(error.of_kind(ErrorKind::Settings).fix("let them be found, with --debug-file-directory"));
        }
        let settings = OpenSettings {
            debug_file: self.debug_binary.clone(),
            debug_directories: self.debug_file_directory.clone(),
            dwarf_package: self.dwp.clone(),
            ignores_build_id: self.ignore_build_id,
            ..OpenSettings::default()
        };
        Ok(BuildFiles { binaries: self.binary.clone(), settings })
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.binary.iter().chain(&self.debug_binary).chain(&self.dwp).cloned()
    }
}

/// Fails if the profile has no samples, since no share of them could be given.
pub fn read_profile(path: &Path, warnings: &mut Vec<Warning>) -> Result<Stored> {
    let stored = crate::tools::read(path, warnings)?;
    let mut has_samples = false;
    stored.profile.tree.for_each_under(Tree::ROOT, &mut |node| {
        has_samples = has_samples || own_samples(&stored.profile, node) != 0;
    });
    if has_samples {
        return Ok(stored);
    }
    let error = Error::new("the profile has no samples").of_kind(ErrorKind::Empty);
    Err(error.in_file(&Source::Path(path.to_owned()).name()).fix("make it again, from a trace of the program at work"))
}
