//! The command line of `profgen check`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::build::{BuildOptions, read_profile};
use super::parse_rows;
use super::printing::Printing;
use crate::base::error::{Error, Result};
use crate::cli::messages::Messages;
use crate::pipeline::with_threads;
use crate::tools::check::check;

/// The exit status for a score below `--fail-under`. A script can tell it from that of an error.
const TOO_STALE: u8 = 3;

#[derive(clap::Args)]
pub struct CheckOptions {
    /// A profile in any format, - for stdin
    profile: PathBuf,

    #[command(flatten)]
    build: BuildOptions,

    /// Exit with status 3 if the score is lower
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_under: Option<f64>,

    /// How many functions the text lists, or `all`
    #[arg(short = 'n', long, value_name = "N", default_value = "10", value_parser = parse_rows)]
    top: usize,

    #[command(flatten)]
    printing: Printing,
}

fn percentage(word: &str) -> Result<f64, &'static str> {
    let number = word.strip_suffix('%').unwrap_or(word).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a number from 0 to 100")
}

pub fn run(options: &CheckOptions) -> Result<ExitCode> {
    let files = options.build.resolve()?;
    let mut warnings = Vec::new();
    let findings = with_threads(None, || {
        let stored = read_profile(&options.profile, &mut warnings)?;
        check(&stored, &files, options.top, &mut warnings)
    })?;
    options.printing.print(&findings, &warnings)?;

    let Some(least) = options.fail_under.filter(|&least| findings.score < least) else { return Ok(ExitCode::SUCCESS) };
    let error = Error::new(format_args!("less than {least}% of the profile's samples apply to this build"));
    Messages::new(None).error(&error.fix("record this build, or carry the profile over with `profgen carry`"));
    Ok(TOO_STALE.into())
}
