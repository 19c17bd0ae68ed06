//! The command line of `profgen carry`.

use std::path::PathBuf;

use super::build::{BuildOptions, read_profile};
use super::output::ProfileOutput;
use super::parse_rows;
use super::printing::Printing;
use crate::base::error::{Details, Error, ErrorKind, Fix, Remedy, Result};
use crate::pipeline::with_threads;
use crate::tools::carry::carry;

#[derive(clap::Args)]
pub struct CarryOptions {
    /// A profile in any format, - for stdin
    profile: PathBuf,

    /// The build that was recorded; may repeat for a joint profile
    #[arg(long, value_name = "FILE", required = true)]
    old_binary: Vec<PathBuf>,

    /// Its separate debug file [default: found by build ID or debuglink]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    old_debug_binary: Option<PathBuf>,

    /// Its package of split DWARF [default: the binary's or debug file's path + .dwp]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    old_dwp: Option<PathBuf>,

    #[command(flatten)]
    new: BuildOptions,

    #[command(flatten)]
    output: ProfileOutput,

    /// How many functions with dropped samples the text lists, or `all`
    #[arg(short = 'n', long, value_name = "N", default_value = "10", value_parser = parse_rows)]
    top: usize,

    #[command(flatten)]
    printing: Printing,
}

pub fn run(options: &CarryOptions) -> Result<()> {
    let CarryOptions { profile, new, top, printing, .. } = options;
    let old = BuildOptions {
        binary: options.old_binary.clone(),
        debug_binary: options.old_debug_binary.clone(),
        dwp: options.old_dwp.clone(),
        debug_file_directory: new.debug_file_directory.clone(),
        ignore_build_id: new.ignore_build_id,
    };
    let old_files = old.resolve()?;
    let new_files = new.resolve()?;
    let binaries: Vec<PathBuf> = old.files().chain(new.files()).collect();
    let output = options.output.open(&binaries, printing)?;

    let mut warnings = Vec::new();
    let mut account = with_threads(None, || {
        let mut stored = read_profile(profile, &mut warnings)?;
        let account = carry(&mut stored, &old_files, &new_files, *top, &mut warnings)
            .map_err(|error| with_old_flags(error, &old.binary))?;
        options.output.write(output, &stored, &mut warnings)?;
        Ok(account)
    })?;
    account.output = options.output.output.display().to_string();
    printing.print_account(&account, &warnings)
}

/// The usual fix for missing debug info names a flag that here is the new build's.
fn with_old_flags(error: Error, old_binaries: &[PathBuf]) -> Error {
    use Remedy::{DebugFile, DebugFileOrRebuild, ExecutableAndDebugFile};
    let Details { file: Some(file), fix: Some(Fix::Remedy(remedy)), problem, .. } = error.details() else {
        return error;
    };
    if !old_binaries.contains(file) || !matches!(remedy, DebugFile | DebugFileOrRebuild | ExecutableAndDebugFile) {
        return error;
    }
    let fix = "pass the unstripped build as --old-binary, or its debug file as --old-debug-binary";
    Error::new(problem).of_kind(ErrorKind::Binary).in_file(file).fix(fix)
}
