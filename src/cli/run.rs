//! Runs the pipeline for parsed flags, and writes the files that they name.

use super::options::Options;
use super::options::outputs::Outputs;
use crate::base::error::{ErrorKind, InFile, Result};
use crate::base::watcher::Watcher;
use crate::diagnose::{Account, ProfileAccount};
use crate::io::output::{self, Output};
use crate::pipeline::timing::{StageObserver, Stages};
use crate::pipeline::{Pipeline, with_threads};
use crate::report;
use crate::stages::write::{Product, write};

/// A run whose outputs are written, and have not replaced anything yet.
pub struct Finished {
    pub account: Account,
    outputs: Vec<Output>,
}

impl Finished {
    pub fn commit(self) -> Result<Account> {
        output::commit(self.outputs)?;
        Ok(self.account)
    }
}

pub fn run(options: &Options, watcher: &dyn Watcher, observer: StageObserver) -> Result<Finished> {
    options.check().of_kind(ErrorKind::Settings)?;
    let settings = options.settings();
    let Outputs { profiles, statistics, report, mut claims } = options.open_outputs().of_kind(ErrorKind::Output)?;

    let mut digests = Vec::new();
    let mut unwritten = profiles.into_iter();
    let mut outputs = Vec::new();
    let mut receive = |product: Product, account: &mut ProfileAccount, stages: &mut Stages| {
        let mut output = match unwritten.next() {
            Some(output) => output,
            None => options.open_output_for(account.binary.as_ref(), &mut claims).of_kind(ErrorKind::Output)?,
        };
        account.output = output.path().display().to_string();
        account.warnings.extend(options.flag_warnings(account));
        stages.run("write", || output.write(|out| write(product, &settings.write, settings.compat, out)))?;
        outputs.push(output);
        Ok(())
    };
    let stages = Stages::new(watcher, observer);
    let pipeline = Pipeline { settings: &settings, stages, digests: report.is_some().then_some(&mut digests) };
    let account = with_threads(options.run.jobs.map(usize::from), || pipeline.run(options.inputs(), &mut receive))?;

    if let Some(mut output) = statistics {
        output.write(|out| Ok(crate::io::write_json(out, &account)?))?;
        outputs.push(output);
    }
    if let Some(mut output) = report {
        output.write(|out| Ok(report::write(out, &account, &digests)?))?;
        outputs.push(output);
    }
    Ok(Finished { account, outputs })
}
