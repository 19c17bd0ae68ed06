//! The likeliest reason why nothing was counted.

use std::path::Path;

use super::{Incidents, InputSummary};
use crate::base::error::{Error, ErrorKind, Result};
use crate::binary::Binary;
use crate::diagnose::advice::{PRINT, PRINT_IPS, RECORD};
use crate::diagnose::{ProfileAccount, thousands};
use crate::formats::trace::selection::event_is;
use crate::model::settings::Settings;

impl InputSummary {
    /// Fails if nothing was counted, unless that is allowed.
    pub fn check(&self, binary: &Binary, settings: &Settings) -> Result<()> {
        let account = self.account(binary);
        let has_shards = self.shards_with_contexts + self.incidents.flat_inputs.count != 0;
        let asks_for_zeros = self.traces.is_empty() && settings.generate.fills_all_functions;
        if account.samples.used != 0 || has_shards || asks_for_zeros || settings.diagnose.allows_empty {
            return Ok(());
        }
        let error = self
            .fault_of_inputs(settings)
            .unwrap_or_else(|| self.mismatch(&account, settings))
            .of_kind(ErrorKind::Empty);
        Err(if let [trace] = &self.traces[..] { error.in_file(Path::new(trace)) } else { error })
    }

    /// Why the inputs would give no profile of any binary.
    fn fault_of_inputs(&self, settings: &Settings) -> Option<Error> {
        let Incidents { damaged, cut, unrecognized, filtered, .. } = &self.incidents;
        if self.traces.is_empty() {
            return Some(Error::new("the unsymbolized profiles hold no counts").fix("check the runs that wrote them"));
        }
        if self.samples == 0 {
            return Some(match damaged.first().or(cut.first()).or(unrecognized.first()) {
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
            let stacks = if filtered.count != 0 { " and without `--call-graph lbr`" } else { "" };
            let printing = if self.is_text { format!(", and print with {PRINT}") } else { String::new() };
            let mut fix = format!(
                "record with {RECORD}{stacks}{printing}; without branch hardware, use `profgen record`, or pass --basic-events for a lower grade of profile"
            );
            if unrecognized.count != 0 && self.mapping_events == 0 {
                fix += "; a shard goes to --unsymbolized-profile, and a profile to --llvm-sample-profile";
            }
            let problem = format!("none of the {} samples has branch records", thousands(self.samples));
            return Some(Error::new(problem).fix(fix));
        }
        let is_recorded = |wanted: &String| self.events.keys().any(|event| event_is(event, wanted));
        let events = &settings.aggregate.trace.events;
        if events.is_empty() || events.iter().any(is_recorded) {
            return None;
        }
        let error = Error::new(format_args!("no sample with branches is of the event {}", events.join(" or ")));
        Some(match &self.event_list()[..] {
            [] => error.fix("print the trace with the `event` field, or drop --event"),
            list => error.fix(format_args!("choose one of {}", list.join(", "))),
        })
    }

    /// Why none of the samples counts for this binary.
    fn mismatch(&self, account: &ProfileAccount, settings: &Settings) -> Error {
        let (name, read) = (&account.binary, thousands(account.samples.read));
        let elsewhere =
            |problem: &str| format!("the trace {problem} {name}; of its {read} samples, {}", account.places());
        if account.samples.dropped.prologue_or_epilogue != 0 {
            let problem = format!("every sample in {name} was taken in a prologue or epilogue");
            return Error::new(problem).fix("record for longer");
        }
        if !settings.aggregate.trace.pids.is_empty() {
            let pids: Vec<_> = settings.aggregate.trace.pids.iter().map(u32::to_string).collect();
            let problem = format!("process {} has no samples in {name}", pids.join(" or "));
            return Error::new(problem).fix("check --pid, or drop it");
        }
        let (print, evidence) = if self.is_basic { (PRINT_IPS, "sample") } else { (PRINT, "branch") };
        if self.mapping_events == 0 {
            let problem = format!(
                "the trace has no mmap events, which say where {name} was loaded, and no {evidence} is at its own addresses"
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
