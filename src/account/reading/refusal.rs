//! The likeliest reason why nothing was counted.

use std::path::Path;

use super::{Incidents, Reading};
use crate::account::{ProfileAccount, thousands};
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::trace::census::event_is;

const PRINT_COMMAND: &str = "`perf script -F ip,brstack --show-mmap-events`";

impl Reading {
    /// Fails if nothing was counted, unless that is allowed.
    pub fn check(&self, binary: &Binary, options: &Options) -> Result<()> {
        let account = self.account(binary);
        let has_shards = self.shards_with_contexts + self.incidents.flat_inputs.count != 0;
        if account.samples.used != 0 || has_shards || options.output.allow_empty {
            return Ok(());
        }
        let error = self.fault_of_inputs(options).unwrap_or_else(|| self.mismatch(&account, options));
        Err(if let [trace] = &self.traces[..] { error.in_file(Path::new(trace)) } else { error })
    }

    /// Why the inputs would give no profile of any binary.
    fn fault_of_inputs(&self, options: &Options) -> Option<Error> {
        let Incidents { damaged, cut, unrecognized, filtered, .. } = &self.incidents;
        if self.traces.is_empty() {
            return Some(Error::new("the unsymbolized profiles hold no counts").fix("check the runs that wrote them"));
        }
        if self.samples == 0 {
            return Some(match damaged.first().or(cut.first()).or(unrecognized.first()) {
                Some(first) => Error::new(format_args!("no sample could be read; the first trouble is at {first}"))
                    .fix(format_args!("pass perf.data, or the output of {PRINT_COMMAND}")),
                None => Error::new("the trace has no samples")
                    .fix("record for longer or more often (`perf record -c 100003`), and check that perf succeeded"),
            });
        }
        if self.with_branches == 0 {
            let stacks = if filtered.count != 0 { " and without `--call-graph lbr`" } else { "" };
            let printing = if self.is_text { format!(", and print with {PRINT_COMMAND}") } else { String::new() };
            let mut fix =
                format!("record with `perf record -b`{stacks}{printing}; without LBR hardware, use `profgen record`");
            if unrecognized.count != 0 && self.mapping_events == 0 {
                fix += "; a shard goes to --unsymbolized-profile, and a profile to --llvm-sample-profile";
            }
            let problem = format!("none of the {} samples has branch records", thousands(self.samples));
            return Some(Error::new(problem).fix(fix));
        }
        let is_absent = |wanted: &&String| !self.events.keys().any(|event| event_is(event, wanted));
        let event = options.trace.event.as_ref().filter(is_absent)?;
        let error = Error::new(format_args!("no sample with branches is of the event {event}"));
        Some(match &self.event_list()[..] {
            [] => error.fix("print the trace with the `event` field, or drop --event"),
            list => error.fix(format_args!("choose one of {}", list.join(", "))),
        })
    }

    /// Why none of the samples counts for this binary.
    fn mismatch(&self, account: &ProfileAccount, options: &Options) -> Error {
        let (name, read) = (&account.binary, thousands(account.samples.read));
        let elsewhere = |problem| format!("the trace {problem} {name}; of its {read} samples, {}", account.places());
        let (problem, fix) = if account.samples.dropped.prologue_or_epilogue != 0 {
            (format!("every sample in {name} was taken in a prologue or epilogue"), "record for longer")
        } else if let Some(pid) = options.trace.pid {
            (format!("process {pid} has no samples in {name}"), "check --pid, or drop it")
        } else if self.mapping_events == 0 {
            let problem = format!(
                "the trace has no mmap events, which say where {name} was loaded, and no branch is at its own addresses"
            );
            (problem, "print it with `perf script --show-mmap-events`, or pass the perf.data")
        } else if self.is_mapped {
            (elsewhere("has no branch in"), "record while it is busy; --allow-empty writes the empty profile")
        } else {
            let fix = "pass the binary that was recorded; `profgen inspect` lists the trace's files";
            (elsewhere("never maps a file with the build ID, name or shape of"), fix)
        };
        Error::new(problem).fix(fix)
    }
}
