//! Warnings that depend on a share of the samples, since any real recording has a few odd ones.

use super::InputSummary;
use crate::binary::Binary;
use crate::diagnose::advice::PRINT;
use crate::diagnose::display::elf_address;
use crate::diagnose::warning::Warning;
use crate::diagnose::{FileShare, Printable, ProfileAccount, exceeds_percent, percent, thousands};
use crate::formats::trace::selection::are_one_event;
use crate::model::facts::statistics::Statistics;
use crate::model::settings::Settings;

/// A share of fewer samples than this says nothing about frame pointers.
const LEAST_STACKS: u64 = 20;

impl InputSummary {
    pub(super) fn share_warnings(
        &self,
        binary: &Binary,
        is_only_binary: bool,
        account: &ProfileAccount,
        settings: &Settings,
    ) -> Vec<Warning> {
        let statistics = &self.statistics;
        let used = account.samples.used;
        let mut warnings = Vec::new();
        if settings.aggregate.trace.events.is_empty() {
            warnings.extend(self.several_events());
        } else if !self.traces.is_empty() {
            warnings.extend(self.absent_event(&settings.aggregate.trace.events));
        }
        if self.is_basic && self.with_branches != 0 {
            warnings.push(unused_branches(self.with_branches));
        }
        if self.selected_by_address != 0 {
            warnings.push(unknown_processes(self.selected_by_address));
        }
        if exceeds_percent(self.lost, 1, account.samples.read) {
            warnings.push(lost_records(self.lost));
        }
        if !settings.aggregate.ignores_stacks && exceeds_percent(statistics.guessed_offsets, 1, used) {
            warnings.push(offset_stacks(statistics));
        }
        if exceeds_percent(statistics.misfits.count, 2, statistics.branches()) {
            warnings.push(misfit_branches(statistics, binary));
        }
        if exceeds_percent(statistics.impossible_ranges.count, 5, statistics.branches()) {
            warnings.push(impossible_ranges(statistics, binary));
        }
        if self.has_contexts {
            warnings.extend(no_frame_pointers(statistics, used, binary));
            warnings.extend(skid(statistics, used));
        }
        // The files' shares are those of all samples, chosen or not.
        if is_only_binary && self.not_selected == 0 {
            warnings.extend(mostly_in_library(account));
        }
        warnings
    }

    fn several_events(&self) -> Option<Warning> {
        let names: Vec<_> = self.events.keys().map(Vec::as_slice).filter(|name| !name.is_empty()).collect();
        if are_one_event(&names) {
            return None;
        }
        let events = self.event_list();
        let message = format!("the samples of {} events were summed: {}", events.len(), events.join(", "));
        Some(Warning::new("several-events", message, "choose one with --event").with_details(events))
    }

    fn absent_event(&self, wanted: &[String]) -> Option<Warning> {
        let absent = wanted.iter().find(|event| !self.has_event(event))?;
        let message = format!("no sample with branches is of the event {absent}");
        Some(Warning::new("absent-event", message, "check --event; `profgen inspect` lists a trace's events"))
    }
}

fn unused_branches(samples: u64) -> Warning {
    let message = format!("--basic-events left the branch records of {} samples unused", thousands(samples));
    Warning::new("unused-branches", message, "leave it out, for a far better profile")
}

fn unknown_processes(samples: u64) -> Warning {
    let message = format!(
        "the trace does not say which process {} samples are of, so --pid chose them by their addresses",
        thousands(samples)
    );
    Warning::new("unknown-processes", message, format_args!("pass the perf.data, or print it with {PRINT}"))
}

fn lost_records(lost: u64) -> Warning {
    let message = format!("the kernel dropped {} records because perf did not keep up", thousands(lost));
    Warning::new("lost-records", message, "sample less often, or give perf larger buffers with `-m`")
}

fn offset_stacks(statistics: &Statistics) -> Warning {
    let message = format!(
        "the call stacks of {} samples look like file offsets, and which file each is in was guessed",
        thousands(statistics.guessed_offsets)
    );
    Warning::new("offset-stacks", message, format_args!("pass the perf.data, or print it with {PRINT}"))
}

/// Even the right kernel does not fit where its patch tables were not used.
fn fix_for_patches(binary: &Binary) -> Option<&'static str> {
    if binary.is_kernel && !binary.code.patches().is_rewritten() {
        return Some("drop --llvm-compat, so that the code which the kernel rewrites at boot is counted");
    }
    (!binary.kernel_notes.unreadable_tables.is_empty()).then_some("see the warning about the patch tables")
}

fn misfit_branches(statistics: &Statistics, binary: &Binary) -> Warning {
    let misfits = &statistics.misfits;
    let share = percent(misfits.count, statistics.branches());
    let message = format!("{share} of the branches in the binary do not fit its instructions");
    let fix = fix_for_patches(binary).unwrap_or("check that this is the very build that was recorded");
    Warning::new("misfit-branches", message, fix)
        .with_details(misfits.first.iter().map(|&misfit| elf_address(binary, misfit)))
}

fn impossible_ranges(statistics: &Statistics, binary: &Binary) -> Warning {
    let ranges = &statistics.impossible_ranges;
    let share = percent(ranges.count, statistics.branches());
    let message = format!("{share} of the ranges between two branches are impossible, and were not counted");
    let describe = |&(start, last): &_| format!("{}-{}", elf_address(binary, start), elf_address(binary, last));
    let fix = fix_for_patches(binary).unwrap_or("record every kind of branch, with `-b` or `-j any,u`");
    Warning::new("impossible-runs", message, fix).with_details(ranges.first.iter().map(describe))
}

fn no_frame_pointers(statistics: &Statistics, used: u64, binary: &Binary) -> Option<Warning> {
    let &Statistics { open_calls, open_calls_missing, truncated_stacks, rootless_stacks, .. } = statistics;
    let is_clear = |part, limit, whole| whole >= LEAST_STACKS && exceeds_percent(part, limit, whole);
    let sign = if is_clear(open_calls_missing, 50, open_calls) {
        format!("{} of the calls that the branches show are not in them", percent(open_calls_missing, open_calls))
    } else if is_clear(truncated_stacks, 20, used) {
        format!("{} end at a bad return address", percent(truncated_stacks, used))
    } else if binary.has_interpreter && is_clear(rootless_stacks, 50, used) {
        // Every thread of a dynamically linked program starts in a library.
        format!("{} stop short of the thread's start", percent(rootless_stacks, used))
    } else {
        return None;
    };
    let message = format!("the call stacks are incomplete, as they are without frame pointers: {sign}");
    let fix = "build with -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer \
               (rustc: -C force-frame-pointers=yes), or pass --ignore-stack-samples";
    let bad_returns = statistics.bad_returns.first.iter().map(|&address| elf_address(binary, address));
    Some(Warning::new("no-frame-pointers", message, fix).with_details(bad_returns))
}

fn skid(statistics: &Statistics, used: u64) -> Option<Warning> {
    let late = statistics.repaired_stacks.saturating_add(statistics.shortened_stacks);
    if !exceeds_percent(late, 2, used) {
        return None;
    }
    let message = format!(
        "{} of the call stacks were taken later than their branches (skid); {} were repaired, and {} lost their \
         outer callers",
        percent(late, used),
        thousands(statistics.repaired_stacks),
        thousands(statistics.shortened_stacks)
    );
    let fix = "on Intel, record a precise event: `-e br_inst_retired.near_taken:uppp`; \
               on Zen 4 without `amd_lbr_pmc_freeze`, accept this or pass --ignore-stack-samples";
    Some(Warning::new("skid", message, fix))
}

fn mostly_in_library(account: &ProfileAccount) -> Option<Warning> {
    let samples = &account.samples;
    let busiest = account.other_files.first()?;
    let is_busier_library = busiest.path.contains(".so") && busiest.samples > samples.in_binary;
    if !is_busier_library || samples.in_binary >= samples.read / 2 {
        return None;
    }
    let message = format!(
        "most samples are outside the binary: {} are in the shared library {}",
        percent(busiest.samples, samples.read),
        Printable(&busiest.path)
    );
    let fix = "if you build that library, pass it as another --binary";
    let describe = |file: &FileShare| format!("{} in {}", thousands(file.samples), Printable(&file.path));
    Some(Warning::new("mostly-in-library", message, fix).with_details(account.other_files.iter().map(describe)))
}
