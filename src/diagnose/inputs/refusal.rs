//! The likeliest reason why nothing was counted.

use std::path::Path;

use super::{Incident, InputSummary};
use crate::base::error::{Error, ErrorKind, Remedy, Result};
use crate::binary::Binary;
use crate::diagnose::advice::{PRINT, PRINT_IPS, RECORD};
use crate::diagnose::{ProfileAccount, thousands};
use crate::formats::trace::event::KERNEL_IMAGE;
use crate::model::settings::Settings;

impl InputSummary {
    /// Fails if nothing was counted, unless that is allowed.
    pub fn check(&self, binary: &Binary, settings: &Settings) -> Result<()> {
        let account = self.account(binary);
        let has_shards = self.shards.iter().any(|shard| shard.has_contexts.is_some());
        let asks_for_zeros = self.traces.is_empty() && settings.generate.fills_all_functions;
        if account.samples.used != 0 || has_shards || asks_for_zeros || settings.diagnose.allows_empty {
            return Ok(());
        }
        let error = self
            .fault_of_inputs(settings)
            .unwrap_or_else(|| self.mismatch(binary, &account, settings))
            .of_kind(ErrorKind::Empty);
        Err(if let [trace] = &self.traces[..] { error.in_file(Path::new(trace)) } else { error })
    }

    /// Why the inputs would give no profile of any binary.
    fn fault_of_inputs(&self, settings: &Settings) -> Option<Error> {
        if self.traces.is_empty() {
            return Some(Error::new("the unsymbolized profiles hold no counts").fix("check the runs that wrote them"));
        }
        if self.samples == 0 {
            let troubles = [Incident::Damaged, Incident::Cut, Incident::Unrecognized];
            return Some(match troubles.into_iter().find_map(|incident| self.incidents.first(incident)) {
                Some(first) => Error::new(format_args!("no sample could be read; the first trouble is at {first}"))
                    .fix(format_args!("pass perf.data, or the output of {PRINT}")),
                None => Error::new("the trace has no samples")
                    .fix("record for longer or more often (`perf record -c 100003`), and check that perf succeeded"),
            });
        }
        if self.statistics.unplaced_offsets != 0 {
            let error = Error::new("the sampled addresses are printed as offsets, without the files that they are in");
            return Some(error.fix(format_args!("pass the perf.data, or print it with {PRINT_IPS}")));
        }
        if self.with_branches == 0 && !self.is_basic {
            return Some(self.no_branches());
        }
        let events = &settings.aggregate.trace.events;
        if events.is_empty() || events.iter().any(|wanted| self.has_event(wanted)) {
            return None;
        }
        let error = Error::new(format_args!("no sample with branches is of the event {}", events.join(" or ")));
        Some(match &self.event_list()[..] {
            [] => error.fix("print the trace with the `event` field, or drop --event"),
            list => error.fix(format_args!("choose one of {}", list.join(", "))),
        })
    }

    fn no_branches(&self) -> Error {
        let mut fix = format!("record with {RECORD}");
        if self.incidents.count(Incident::FilteredBranches) != 0 {
            fix += " and without `--call-graph lbr`";
        }
        if self.is_text {
            fix += &format!(", and print with {PRINT}");
        }
        fix += "; without branch hardware, use `profgen record`, or pass --basic-events for a lower grade of profile";
        if self.incidents.count(Incident::Unrecognized) != 0 && self.mapping_events == 0 {
            fix += "; a shard goes to --unsymbolized-profile, and a profile to --llvm-sample-profile";
        }
        Error::new(format_args!("none of the {} samples has branch records", thousands(self.samples))).fix(fix)
    }

    /// Why none of the samples counts for this binary.
    fn mismatch(&self, binary: &Binary, account: &ProfileAccount, settings: &Settings) -> Error {
        let name = &account.binary;
        let read = thousands(account.samples.read);
        let elsewhere =
            |problem: &str| format!("the trace {problem} {name}; of its {read} samples, {}", account.places());
        if account.samples.dropped.prologue_or_epilogue != 0 {
            let problem = format!("every sample in {name} was taken in a prologue or epilogue");
            return Error::new(problem).fix("record for longer");
        }
        let print = if self.is_basic { PRINT_IPS } else { PRINT };
        if !settings.aggregate.trace.pids.is_empty() {
            let pids: Vec<_> = settings.aggregate.trace.pids.iter().map(u32::to_string).collect();
            let problem = format!("process {} has no samples in {name}", pids.join(" or "));
            let mut fix = "check --pid, or drop it".to_owned();
            if self.is_text {
                fix += &format!("; text has threads' processes only if it is printed with {print}");
            }
            return Error::new(problem).fix(fix);
        }
        let shows_kernel = self.other_files.keys().any(|path| path.starts_with(KERNEL_IMAGE));
        if binary.is_kernel && !self.is_mapped && !shows_kernel {
            let problem = format!("the trace does not say where the kernel was loaded, and has no samples in {name}");
            return Error::new(problem).remedy(Remedy::KernelAddresses);
        }
        let evidence = if self.is_basic { "sample" } else { "branch" };
        if self.mapping_events == 0 {
            let problem = format!(
                "the trace has no mmap events, which say where {name} was loaded, and no {evidence} is at its own \
                 addresses"
            );
            return Error::new(problem).fix(format_args!("pass the perf.data, or print it with {print}"));
        }
        if !self.is_mapped {
            return Error::new(elsewhere("never maps a file with the build ID, name or shape of"))
                .fix("pass the binary that was recorded; `profgen inspect` lists the trace's files");
        }
        let mut fix = "record while it is busy; --allow-empty writes the empty profile".to_owned();
        if self.is_text && !self.is_basic {
            fix += &format!("; `brstackoff` has no addresses, so print with {PRINT}");
        }
        Error::new(elsewhere(&format!("has no {evidence} in"))).fix(fix)
    }
}
