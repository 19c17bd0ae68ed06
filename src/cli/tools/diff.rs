//! The command line of `profgen diff`.

use std::path::PathBuf;

use super::printing::Printing;
use super::{THREADS, check_stdin_once, parse_rows};
use crate::base::error::Result;
use crate::pipeline::with_threads;
use crate::tools::diff::diff;
use crate::tools::read_for_shares;

#[derive(clap::Args)]
pub struct DiffOptions {
    /// The earlier profile, - for stdin
    before: PathBuf,

    /// The later one
    after: PathBuf,

    /// How many functions to list of those that grew, shrank, came and went, or `all`
    #[arg(short = 'n', long, value_name = "N", default_value = "10", value_parser = parse_rows)]
    top: usize,

    #[command(flatten)]
    printing: Printing,
}

pub fn run(DiffOptions { before, after, top, printing }: &DiffOptions) -> Result<()> {
    check_stdin_once([before, after])?;
    let mut warnings = Vec::new();
    let difference = with_threads(THREADS, || {
        let before_profile = read_for_shares(before, &mut warnings)?.profile;
        let after_profile = read_for_shares(after, &mut warnings)?.profile;
        Ok(diff([before, after], &before_profile, &after_profile, *top))
    })?;
    printing.print(&difference, &warnings)
}
