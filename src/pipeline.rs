//! The stages in order. Each takes what it consumes by value, so that it is freed before the next one starts.

use std::time::Instant;

use crate::account::stages::{Stage, Stages};
use crate::account::{Account, ProfileAccount};
use crate::aggregate::{Counts, aggregate};
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::format::output::{self, Output};
use crate::options::{Options, Outputs};
use crate::profile::{Profile, Shape};
use crate::refine::refine;
use crate::report::lines::HotLines;
use crate::report::{self, Digest};
use crate::support::memory;
use crate::symbolize::sizes::Sizes;
use crate::symbolize::{Symbolized, symbolize};
use crate::{format, generate, limits, symbolize};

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

/// Calls `observer` as each stage ends.
pub fn run(options: &Options, observer: &mut (dyn FnMut(&Stage) + Send)) -> Result<Finished> {
    let start = Instant::now();
    options.check()?;
    let Outputs { profiles: mut outputs, mut statistics, report: mut page } = options.open_outputs()?;

    let mut stages = Stages::new(observer);
    let mut digests = Vec::new();
    let profiles = with_threads(options.run.jobs, || write_profiles(options, &mut stages, &mut outputs, &mut digests))?;
    let account = Account {
        profgen_version: env!("CARGO_PKG_VERSION"),
        profiles,
        stages: stages.finished,
        seconds: start.elapsed().as_secs_f64(),
        peak_rss_bytes: memory::resident_bytes().map(|(_, peak)| peak),
    };
    if let Some(output) = &mut statistics {
        output.write(|out| Ok(format::write_json(out, &account)?))?;
    }
    if let Some(output) = &mut page {
        output.write(|out| Ok(report::write(out, &account, &digests)?))?;
    }
    outputs.extend(statistics.into_iter().chain(page));
    Ok(Finished { account, outputs })
}

/// Runs `work` on a pool of its own, whose threads are gone when it returns.
pub fn with_threads<T: Send>(jobs: Option<u16>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let builder =
        rayon::ThreadPoolBuilder::new().num_threads(jobs.map_or(0, usize::from)).stack_size(limits::THREAD_STACK_BYTES);
    let outcome = builder.build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(work));
    outcome.map_err(|error| {
        Error::new(format_args!("cannot start the worker threads: {error}")).fix("pass a lower --jobs")
    })?
}

pub fn write_profiles(
    options: &Options,
    stages: &mut Stages,
    outputs: &mut [Output],
    digests: &mut Vec<Digest>,
) -> Result<Vec<ProfileAccount>> {
    let open = |path: &std::path::PathBuf| Binary::open(path, &options.binary);
    let binaries = stages.run("open", || options.input.binary.iter().map(open).collect::<Result<Vec<_>>>())?;
    let mut counted = match options.input.llvm_sample_profile {
        None => stages.run("aggregate", || aggregate(&binaries, options))?.into_iter(),
        Some(_) => Vec::new().into_iter(),
    };
    let mut accounts = Vec::new();
    for (binary, output) in binaries.into_iter().zip(outputs) {
        let (counts, reading) = counted.next().unzip();
        let account = reading.unwrap_or_default().into_account(&binary, options);
        let account = ProfileAccount {
            output: output.path().display().to_string(),
            unsymbolized: options.output.skip_symbolization,
            ..account
        };
        let mut run = Run { options, stages, output, account, digests };
        match counts {
            Some(counts) => run.write_from_counts(binary, counts)?,
            None => run.write_from_profile(binary)?,
        }
        run.account.note_options(options);
        accounts.push(run.account);
    }
    Ok(accounts)
}

/// The stages that follow reading, for one binary.
struct Run<'a, 'b> {
    options: &'a Options,
    stages: &'a mut Stages<'b>,
    output: &'a mut Output,
    account: ProfileAccount,
    digests: &'a mut Vec<Digest>,
}

impl Run<'_, '_> {
    fn write_from_counts(&mut self, mut binary: Binary, counts: Counts) -> Result<()> {
        let options = self.options;
        let Symbolized { names, symbols, sizes } =
            self.stages.run("symbolize", || symbolize(&binary, &counts, options))?;
        self.account.note_symbols(&binary, &symbols);
        if options.output.skip_symbolization {
            binary.debug_info.take_files()()?;
            let counters =
                self.stages.run("generate", || generate::unsymbolized(binary, counts, names, symbols, options))?;
            self.account.contexts = counters.contexts();
            return self.stages.run("write", || self.output.write(|out| Ok(counters.write(out)?)));
        }
        let symbol_list = symbolize::symbol_list(&binary, options)?;
        let lines = self.for_report(|| HotLines::of(&binary, &symbols.survey));
        let close_debug_files = binary.debug_info.take_files();
        let generate = || generate::generate(binary, counts, names, symbols, &options.generate);
        let (profile, closed) = self.stages.run("generate", || rayon::join(generate, close_debug_files));
        closed?;
        let profile = profile?;
        self.digest(&profile, lines);
        self.refine_and_write(profile, sizes, &symbol_list)
    }

    fn write_from_profile(&mut self, binary: Binary) -> Result<()> {
        let options = self.options;
        let path = options.input.llvm_sample_profile.clone().unwrap_or_default();
        let format::Stored { mut profile, doubt } =
            self.stages.run("read", || format::read(&path, options.generate.compat.new_names()))?;
        self.account.note_stored_profile(&path, doubt);
        profile.traits.has_fs_discriminators = binary.has_fs_discriminators;
        self.account.context_sensitive = profile.shape == Shape::Contexts;
        self.account.probe_based = profile.traits.is_probe_based;
        self.account.note_debug_info(&binary);
        let symbol_list = symbolize::symbol_list(&binary, options)?;
        let sizes = self.stages.run("symbolize", || symbolize::sizes_for(binary, &mut profile, options))?;
        self.digest(&profile, None);
        self.refine_and_write(profile, sizes, &symbol_list)
    }

    fn digest(&mut self, profile: &Profile, lines: Option<HotLines>) {
        let digest = self.for_report(|| Digest::of(profile, lines));
        self.digests.extend(digest);
    }

    /// Runs a stage that only `--report` needs.
    fn for_report<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        self.options.output.report.is_some().then(|| self.stages.run("report", work))
    }

    fn refine_and_write(&mut self, profile: Profile, sizes: Option<Sizes>, symbol_list: &[u8]) -> Result<()> {
        let options = self.options;
        let profile = self.stages.run("refine", || refine(profile, sizes, options));
        self.account.note_profile(&profile, options)?;
        self.stages.run("write", || self.output.write(move |out| format::write(&profile, symbol_list, options, out)))
    }
}
