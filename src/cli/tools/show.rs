//! The command line of `profgen show`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::printing::Printing;
use super::{output, parse_rows};
use crate::base::error::Result;
use crate::pipeline::with_threads;
use crate::report;
use crate::tools::kind::Kind;
use crate::tools::read_for_shares;
use crate::tools::show::{Request, show};

#[derive(clap::Args)]
pub struct ShowOptions {
    /// A profile in any format, - for stdin
    #[arg(value_name = "PROFILE")]
    profile: PathBuf,

    /// Show one function's lines, callers and callees
    ///
    /// Takes a symbol, a demangled name, or a part of either that only one function has.
    #[arg(short, long, value_name = "NAME")]
    function: Option<OsString>,

    /// How many functions to list, or `all`
    #[arg(short = 'n', long, value_name = "N", default_value = "20", value_parser = parse_rows)]
    top: usize,

    /// Rank functions with their callees and inlinees, not by their own code
    #[arg(long, conflicts_with = "function")]
    by_total: bool,

    /// Also write an HTML page: a flame graph, functions, their callers and callees
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    #[command(flatten)]
    printing: Printing,
}

pub fn run(options: &ShowOptions) -> Result<()> {
    let path = &options.profile;
    let prints = true;
    let page =
        options.report.as_ref().map(|page| output::open(page, std::slice::from_ref(path), prints)).transpose()?;
    let request = Request {
        rows: options.top,
        ranks_by_total: options.by_total,
        function: options.function.as_ref().map(|name| name.as_encoded_bytes()),
    };

    let mut warnings = Vec::new();
    let shown = with_threads(super::THREADS, || {
        let stored = read_for_shares(path, &mut warnings)?;
        let shown = show(path, &stored, &request)?;
        if let Some(mut page) = page {
            let kind = Kind::of(&stored.profile).to_string();
            page.write(|out| Ok(report::write_stored(out, path, kind, &stored.profile, &warnings)?))?;
            crate::io::output::commit(vec![page])?;
        }
        Ok(shown)
    })?;
    options.printing.print(&shown, &warnings)
}
