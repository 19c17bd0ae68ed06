//! Prints what a tool found: as text or as JSON on stdout, with its warnings on stderr either way.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::base::error::Result;
use crate::cli::messages::Messages;
use crate::diagnose::warning::Warning;
use crate::io::write_json;

#[derive(clap::Args)]
pub struct Printing {
    /// Print one JSON object instead of text
    #[arg(long)]
    pub json: bool,
}

/// A field is never removed or given another meaning.
#[derive(Serialize)]
struct Json<'a, T> {
    profgen_version: &'static str,
    #[serde(flatten)]
    findings: &'a T,
    warnings: &'a [Warning],
}

impl Printing {
    /// For a tool whose findings are its result.
    pub fn print(&self, findings: &(impl Serialize + Display), warnings: &[Warning]) -> Result<()> {
        print_warnings(warnings);
        let mut out = io::BufWriter::new(io::stdout());
        if self.json {
            write_json(&mut out, &Json { profgen_version: env!("CARGO_PKG_VERSION"), findings, warnings })?;
        } else {
            write!(out, "{findings}")?;
        }
        Ok(out.flush()?)
    }

    /// For a tool whose result is a profile. That may be on stdout, so the text goes to stderr.
    pub fn print_account(&self, account: &(impl Serialize + Display), warnings: &[Warning]) -> Result<()> {
        if self.json {
            return self.print(account, warnings);
        }
        print_warnings(warnings);
        Messages::new(None).plain(account);
        Ok(())
    }
}

fn print_warnings(warnings: &[Warning]) {
    let messages = Messages::new(None);
    for warning in warnings {
        messages.warning(warning, None, false);
    }
}
