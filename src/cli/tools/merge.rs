//! The command line of `profgen merge`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::output::ProfileOutput;
use super::printing::Printing;
use crate::base::error::Result;
use crate::base::text::decimal;
use crate::model::profile::addition::Weight;
use crate::pipeline::with_threads;
use crate::tools::merge::{Input, merge};

#[derive(clap::Args)]
pub struct MergeOptions {
    /// Profiles that count once, - for stdin
    #[arg(value_name = "PROFILE", required_unless_present = "weighted_input")]
    profiles: Vec<PathBuf>,

    /// A profile whose counts are multiplied, such as 3,a.prof or 0.5,b.prof; may repeat
    ///
    /// As in llvm-profdata, these are added after the others. Where two inputs have different versions of a function,
    /// the earlier one's counts stay.
    #[arg(short, long, value_name = "WEIGHT,PROFILE", value_parser = OsStringValueParser::new().try_map(weighted))]
    weighted_input: Vec<Input>,

    /// Scale each profile to the greatest total first, so that a long recording counts like a short one
    #[arg(long)]
    equal_totals: bool,

    #[command(flatten)]
    output: ProfileOutput,

    #[command(flatten)]
    printing: Printing,
}

fn weighted(word: OsString) -> Result<Input, &'static str> {
    let parts = word.as_bytes().split_once_str(",").filter(|(_, path)| !path.is_empty());
    let (weight, path) = parts.ok_or("expected a weight, a comma and a path")?;
    let real = weight.to_str().ok().and_then(|text| text.parse::<f64>().ok());
    let real = real.filter(|real| real.is_finite() && *real > 0.0).ok_or("the weight must be a number above 0")?;
    let weight = decimal(weight).map_or(Weight::Real(real), Weight::Whole);
    Ok(Input { path: OsStr::from_bytes(path).into(), weight })
}

pub fn run(options: MergeOptions) -> Result<()> {
    let plain = options.profiles.into_iter().map(|path| Input { path, weight: Weight::ONE });
    let inputs: Vec<Input> = plain.chain(options.weighted_input).collect();
    super::check_stdin_once(inputs.iter().map(|input| &input.path))?;
    let output = options.output.open(&[], &options.printing)?;

    let mut warnings = Vec::new();
    let mut account = with_threads(super::THREADS, || {
        let (sum, account) = merge(&inputs, options.equal_totals, &mut warnings)?;
        options.output.write(output, &sum, &mut warnings)?;
        Ok(account)
    })?;
    account.output = options.output.output.display().to_string();
    options.printing.print_account(&account, &warnings)
}
