//! Takes recordings and the programs that they may be of, and gives one flat profile of those that ran.
//!
//! Every crate of a build is compiled with the same profile, and a workload may start any number of programs.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sum;
use crate::cli::messages::Messages;
use crate::cli::terminal::Terminal;
use crate::diagnose::{Printable, ProfileAccount, counted, percent, thousands};
use crate::formats::codec;
use crate::io::input::Source;
use crate::io::output::{self, Output};
use crate::model::profile::addition::Weight;
use crate::model::profile::tree::Tree;
use crate::model::profile::{Profile, Structure, Traits};
use crate::model::settings::Settings;
use crate::pipeline::timing::Stages;
use crate::pipeline::{CountSources, Inputs, Pipeline, with_threads};
use crate::stages::aggregate::SampleSources;
use crate::stages::write::Product;

pub struct Account {
    /// Those that have samples, the most first.
    programs: Vec<ProfileAccount>,
    output: PathBuf,
    functions: u64,
}

/// Called before the work is done, so that a path that cannot be written fails at once.
pub fn open(profile: &Path, recordings: &[PathBuf]) -> Result<Output> {
    crate::cli::tools::output::open(profile, recordings, false)
}

pub fn generate(programs: Vec<PathBuf>, recordings: &[PathBuf], mut output: Output, is_quiet: bool) -> Result<Account> {
    let mut settings = Settings::default();
    settings.aggregate.ignores_stacks = true;
    // Any probes are of C code that is linked in, and rustc goes by lines.
    settings.open.ignores_probes = true;
    settings.diagnose.allows_empty = true;

    let terminal = Terminal::new(!is_quiet, false);
    let traces = recordings.iter().cloned().map(Source::Path).collect();
    let counts = CountSources::Samples(SampleSources { traces, ..SampleSources::default() });
    let account = with_threads(None, || {
        let mut total = Profile::new(Structure::Nested, Traits::default(), Tree::new(settings.compat.new_names()));
        let mut add = |product: Product, account: &mut ProfileAccount, _: &mut Stages| {
            let Product::Profile { profile, .. } = product else { unreachable!("counters were not asked for") };
            let added = total.add_profile(&profile, Weight::ONE);
            added.map(drop).map_err(|_| {
                let error = Error::new("its discriminators are of another kind than those of the other programs");
                error.in_file(account.binary.as_ref()).fix("delete target/profgen, and record again")
            })
        };
        let mut no_observer = |_: &_| {};
        let pipeline =
            Pipeline { settings: &settings, stages: Stages::new(&terminal, &mut no_observer), digests: None };
        let inputs = Inputs { binaries: programs, module_directories: Vec::new(), counts };
        let accounts = pipeline.run(inputs, &mut add).map_err(advise)?.profiles;
        if total.is_empty() {
            return Err(no_samples(&accounts));
        }
        output.write(|out| codec::write(&total, &[], &settings.write, settings.compat, out))?;
        Ok(Account::new(accounts, &total, output.path()))
    })?;
    output::commit(vec![output])?;
    Ok(account)
}

/// The usual fix for another build names flags that this command does not have.
fn advise(error: Error) -> Error {
    let details = error.details();
    if details.kind != Some(ErrorKind::Mismatch) {
        return error;
    }
    let advised = Error::new(&details.problem).fix("record again, since the program was rebuilt after this recording");
    match &details.file {
        Some(file) => advised.in_file(file),
        None => advised,
    }
}

fn no_samples(accounts: &[ProfileAccount]) -> Error {
    let samples = &accounts[0].samples;
    let read = thousands(samples.read);
    if samples.read != 0 && samples.dropped.no_branches == samples.read {
        let error = Error::new(format_args!("none of the {read} samples has branch records"));
        return error.fix("record with --sampler=software, or with `perf record -b` on branch-record hardware");
    }
    let error = Error::new(format_args!("none of the {read} samples is in code that was built for profiling"));
    error.fix("give the workload a second of work or more, in the programs of target/profgen/training")
}

impl Account {
    fn new(mut programs: Vec<ProfileAccount>, profile: &Profile, output: &Path) -> Self {
        programs.retain(|program| program.samples.used != 0);
        programs.sort_by_key(|program| std::cmp::Reverse(program.samples.used));
        Self { programs, output: output.to_owned(), functions: profile.top_level().len() as u64 }
    }

    pub fn warn(&self, messages: &Messages) {
        for (index, program) in self.programs.iter().enumerate() {
            let subject = Some(program.binary.as_str()).filter(|_| self.programs.len() > 1);
            for warning in &program.warnings {
                if applies(warning.kind, index, self.programs.len()) {
                    messages.warning(warning, subject, false);
                }
            }
        }
    }
}

/// Whether a warning about one of the sampled programs holds for the whole. The one with the most samples has rank 0.
fn applies(kind: &str, rank: usize, programs: usize) -> bool {
    match kind {
        // Each recording may be of another program.
        "unused-trace" => programs == 1,
        // A program that hardly ran says nothing about the length of the recording.
        "low-density" | "empty-profile" => rank == 0,
        // The wrapper asks for them. Only prebuilt code has none, such as the standard library's test harness.
        "no-discriminators" => false,
        _ => true,
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let read = self.programs.first().map_or(0, |program| program.samples.read);
        // A sample can have branches in an executable and in its library.
        let used = sum(self.programs.iter().map(|program| program.samples.used)).min(read);
        writeln!(f, "samples  {} read, {} used ({})", thousands(read), thousands(used), percent(used, read))?;
        for program in &self.programs {
            writeln!(f, "         {} in {}", thousands(program.samples.used), Printable(&program.binary))?;
        }
        let output = Printable(self.output.as_os_str().as_encoded_bytes());
        writeln!(f, "wrote    {output} (flat, line-based): {}", counted(self.functions, "function"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_harness_that_only_starts_the_program_draws_no_advice() {
        for kind in ["no-discriminators", "low-density", "unused-trace"] {
            assert!(!applies(kind, 1, 2), "{kind}");
        }
        assert!(applies("low-density", 0, 2));
        assert!(applies("misfit-branches", 1, 2));
    }
}
