//! The stages in order. What a stage consumes it takes by value, so that it is freed before the next one starts.
//!
//! ```text
//! open -> aggregate -> symbolize -> generate -> refine -> write
//! ```
//!
//! Several binaries are aggregated together, and then go on one by one. For a joint profile, *join* comes before
//! *refine*.

mod binaries;
mod threads;
pub mod timing;

use std::path::PathBuf;
use std::time::Instant;

pub use threads::with_threads;
use timing::Stages;

use crate::base::error::{ErrorKind, InFile, Result};
use crate::base::memory;
use crate::binary::Binary;
use crate::diagnose::inputs::InputSummary;
use crate::diagnose::{Account, ProfileAccount, several};
use crate::formats::codec::{self, Stored};
use crate::io::input::Source;
use crate::model::counts::Counts;
use crate::model::facts::recording::MappedFile;
use crate::model::profile::{Profile, Structure};
use crate::model::settings::{Mode, Settings};
use crate::model::symbols::Symbolized;
use crate::report::Digest;
use crate::report::lines::HotLines;
use crate::stages::aggregate::binaries::{Binaries, Slot};
use crate::stages::aggregate::{Aggregated, Aggregator, CountedBinary, SampleSources};
use crate::stages::join::{Part, join};
use crate::stages::write::Product;
use crate::stages::{generate, open, refine, symbolize};

pub struct Inputs {
    pub binaries: Vec<PathBuf>,
    /// The modules in these are binaries too, if they are sampled.
    pub module_directories: Vec<PathBuf>,
    pub counts: CountSources,
}

pub enum CountSources {
    Samples(SampleSources),
    /// For one binary, in [`Mode::Refine`].
    Profile(Source),
}

/// Takes each product as soon as it is made: the joint one, or those of the named binaries in order and then those of
/// the modules that were found. It may complete the account, and run further stages.
pub type Receiver<'a> = &'a mut (dyn FnMut(Product, &mut ProfileAccount, &mut Stages) -> Result<()> + Send);

/// A binary that is to be symbolized.
struct Pending {
    binary: Binary,
    counts: Counts,
    account: ProfileAccount,
}

pub struct Pipeline<'a> {
    pub settings: &'a Settings,
    pub stages: Stages<'a>,
    /// Present if a report is to be made, and then gains what it shows of each profile.
    pub digests: Option<&'a mut Vec<Digest>>,
}

impl Pipeline<'_> {
    /// Runs on the current thread pool.
    pub fn run(mut self, inputs: Inputs, receive: Receiver) -> Result<Account> {
        let start = Instant::now();
        let settings = self.settings;
        let (named, modules) = self.stages.run("open", || {
            let named = binaries::open_named(&inputs.binaries, !inputs.module_directories.is_empty(), settings)?;
            Ok((named, open::modules::find(&inputs.module_directories).of_kind(ErrorKind::Binary)?))
        })?;
        let profiles = match inputs.counts {
            CountSources::Samples(sources) => {
                let open_module =
                    |files: &[PathBuf], recorded: &MappedFile| binaries::open_module_aside(files, recorded, settings);
                self.run_on_samples(Binaries::new(named, modules, &open_module), sources, receive)?
            }
            CountSources::Profile(source) => {
                let binary = named.into_iter().next().expect("a stored profile comes with one binary");
                let mut account = InputSummary::default().into_account(&binary, true, settings);
                let product = self.refine_stored(binary, source, &mut account)?;
                receive(product, &mut account, &mut self.stages)?;
                vec![account]
            }
        };
        Ok(Account {
            profgen_version: env!("CARGO_PKG_VERSION"),
            profiles,
            stages: self.stages.finished,
            seconds: start.elapsed().as_secs_f64(),
            peak_rss_bytes: memory::resident_bytes().map(|(_, peak)| peak),
        })
    }

    fn run_on_samples(
        &mut self,
        binaries: Binaries,
        sources: SampleSources,
        receive: Receiver,
    ) -> Result<Vec<ProfileAccount>> {
        let settings = self.settings;
        let aggregator = Aggregator {
            is_joint: settings.is_joint,
            settings: &settings.aggregate,
            offsets: settings.offsets,
            compat: settings.compat,
            watcher: self.stages.watcher,
        };
        let is_only_binary = binaries.slots().len() == 1;
        let has_directories = binaries.slots().iter().any(|slot| matches!(slot, Slot::OnDemand { .. }));
        let aggregated = self.stages.run("aggregate", || aggregator.aggregate(binaries, sources))?;
        let gap_warnings: Vec<_> = several::gap_warnings(&aggregated.kernel_gaps).collect();
        let mut pending = self.check_samples(aggregated, is_only_binary)?;
        if has_directories {
            pending[0].account.warnings.extend(gap_warnings);
        }

        let mut accounts = Vec::new();
        let mut parts = Vec::new();
        for Pending { binary, counts, mut account } in pending {
            account.unsymbolized = settings.mode == Mode::Count;
            let symbolize = || symbolize::symbolize(&binary, &counts, &settings.symbolize()).of_kind(ErrorKind::Binary);
            let symbolized = self.stages.run("symbolize", symbolize)?;
            account.note_symbols(&binary, &symbolized.symbols);
            if account.unsymbolized {
                let product = self.list_counters(binary, counts, symbolized, &mut account)?;
                receive(product, &mut account, &mut self.stages)?;
            } else if settings.is_joint {
                parts.push(self.generate(binary, counts, symbolized)?);
            } else {
                let part = self.generate(binary, counts, symbolized)?;
                let product = self.refine(part, &mut account)?;
                receive(product, &mut account, &mut self.stages)?;
            }
            accounts.push(account);
        }
        if !parts.is_empty() {
            self.finish_joint(parts, &mut accounts, receive)?;
        }
        Ok(accounts)
    }

    /// A profile without samples fails the run before any work is spent on the others.
    fn check_samples(&self, aggregated: Aggregated, is_only_binary: bool) -> Result<Vec<Pending>> {
        let settings = self.settings;
        let mut pending = Vec::new();
        let mut first_refusal = None;
        let mut has_accepted = false;
        for CountedBinary { binary, is_named, counts, facts } in aggregated.binaries {
            let summary = InputSummary::of(facts, &binary, settings);
            let refusal = summary.check(&binary, settings).err();
            let mut account = summary.into_account(&binary, is_only_binary, settings);
            match refusal {
                None => has_accepted = true,
                Some(_) if !is_named => continue,
                Some(refusal) if !settings.is_joint => return Err(refusal),
                Some(refusal) => {
                    account.note_unsampled(&refusal);
                    first_refusal.get_or_insert(refusal);
                }
            }
            pending.push(Pending { binary, counts, account });
        }
        if !has_accepted {
            let cause = aggregated.unusable_modules.into_iter().next().or(first_refusal);
            return Err(cause.unwrap_or_else(|| several::no_sampled_module(&aggregated.kernel_gaps)));
        }
        pending[0].account.warnings.extend(several::unusable_modules(&aggregated.unusable_modules));
        if settings.is_joint {
            several::check_one_kind(pending.iter().map(|pending| &pending.account))?;
        }
        Ok(pending)
    }

    /// `accounts` are those of the parts. The first gets the warnings about the whole.
    fn finish_joint(&mut self, parts: Vec<Part>, accounts: &mut [ProfileAccount], receive: Receiver) -> Result<()> {
        let (whole, facts) = self.stages.run("join", || Ok(join(parts)))?;
        several::drop_repeated_warnings(accounts);
        let mut of_whole = ProfileAccount::of_whole(accounts, &whole.profile);
        of_whole.warnings.extend(several::join_warnings(&facts, accounts));
        let product = self.refine(whole, &mut of_whole)?;
        receive(product, &mut of_whole, &mut self.stages)?;
        of_whole.share_with(accounts);
        Ok(())
    }

    fn list_counters(
        &mut self,
        mut binary: Binary,
        counts: Counts,
        symbolized: Symbolized,
        account: &mut ProfileAccount,
    ) -> Result<Product> {
        let Settings { generate: settings, compat, offsets, .. } = self.settings;
        let Symbolized { names, symbols, .. } = symbolized;
        let close_debug_files = binary.debug_info.take_files();
        close_debug_files().of_kind(ErrorKind::Binary)?;
        let list = || generate::unsymbolized(binary, counts, names, symbols, settings, *compat, *offsets);
        let counters = self.stages.run("generate", list)?;
        account.contexts = counters.contexts();
        Ok(Product::Counters(counters))
    }

    fn generate(&mut self, mut binary: Binary, counts: Counts, symbolized: Symbolized) -> Result<Part> {
        let settings = self.settings;
        let Symbolized { names, symbols, sizes } = symbolized;
        let symbol_list = self.symbol_list(&binary)?;
        let mut lines = None;
        if self.digests.is_some() {
            lines = Some(self.stages.run("report", || Ok(HotLines::of(&binary, &symbols.sampled)))?);
        }
        let close_debug_files = binary.debug_info.take_files();
        let generate = || generate::generate(binary, counts, names, symbols, &settings.generate, settings.compat);
        let profile = self.stages.run("generate", || {
            let (profile, closed) = rayon::join(generate, close_debug_files);
            closed.of_kind(ErrorKind::Binary)?;
            profile
        })?;
        self.digest(&profile, lines)?;
        Ok(Part { profile, sizes, symbol_list })
    }

    fn refine_stored(&mut self, binary: Binary, source: Source, account: &mut ProfileAccount) -> Result<Product> {
        let settings = self.settings;
        let name = source.name();
        let read = || codec::read(source, settings.compat.new_names());
        let Stored { mut profile, doubt, .. } = self.stages.run("read", read)?;
        profile.traits.has_fs_discriminators = binary.has_fs_discriminators;
        account.context_sensitive = profile.structure == Structure::Contexts;
        account.probe_based = profile.traits.is_probe_based;
        account.note_stored_profile(&name, doubt);
        account.note_debug_info(&binary);
        let symbol_list = self.symbol_list(&binary)?;
        let measure = || symbolize::sizes_for(binary, &mut profile, &settings.symbolize()).of_kind(ErrorKind::Binary);
        let sizes = self.stages.run("symbolize", measure)?;
        self.digest(&profile, None)?;
        self.refine(Part { profile, sizes, symbol_list }, account)
    }

    fn symbol_list(&self, binary: &Binary) -> Result<Vec<u8>> {
        if !self.settings.write.lists_symbols {
            return Ok(Vec::new());
        }
        symbolize::symbol_list(binary).of_kind(ErrorKind::Binary)
    }

    fn digest(&mut self, profile: &Profile, lines: Option<HotLines>) -> Result<()> {
        if let Some(digests) = &mut self.digests {
            digests.push(self.stages.run("report", || Ok(Digest::of(profile, lines)))?);
        }
        Ok(())
    }

    fn refine(&mut self, Part { profile, sizes, symbol_list }: Part, account: &mut ProfileAccount) -> Result<Product> {
        let settings = self.settings;
        let profile = self.stages.run("refine", || Ok(refine::refine(profile, sizes, &settings.refine)))?;
        account.note_profile(&profile, settings)?;
        Ok(Product::Profile { profile: Box::new(profile), symbol_list })
    }
}
