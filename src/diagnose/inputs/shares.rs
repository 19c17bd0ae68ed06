//! Warnings that depend on a share of the samples, since any real recording has a few odd ones.

use super::InputSummary;
use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::diagnose::advice::PRINT;
use crate::diagnose::warning::Warning;
use crate::diagnose::{FileShare, Printable, ProfileAccount, percent, thousands};
use crate::formats::trace::selection::{are_one_event, event_is};
use crate::model::facts::statistics::Statistics;
use crate::model::settings::Settings;

impl InputSummary {
    pub(super) fn share_warnings(
        &self,
        binary: &Binary,
        is_only_binary: bool,
        account: &ProfileAccount,
        settings: &Settings,
    ) -> Vec<Warning> {
        let (statistics, samples) = (&self.statistics, &account.samples);
        let warnings = [
            self.several_events().filter(|_| settings.aggregate.trace.events.is_empty()),
            self.absent_events(settings),
            unused_branches(self.with_branches).filter(|_| self.is_basic),
            unknown_processes(self.selected_by_address),
            lost_records(self.lost, samples.read),
            offset_stacks(statistics, samples.used).filter(|_| !settings.aggregate.ignores_stacks),
            misfit_branches(statistics, binary),
            impossible_runs(statistics, binary),
            no_frame_pointers(statistics, samples.used, binary).filter(|_| self.has_contexts),
            skid(statistics, samples.used).filter(|_| self.has_contexts),
            // The files' shares are those of all samples, chosen or not.
            mostly_in_library(account).filter(|_| is_only_binary && self.not_selected == 0),
        ];
        warnings.into_iter().flatten().collect()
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

    fn absent_events(&self, settings: &Settings) -> Option<Warning> {
        let is_recorded = |wanted: &str| self.events.keys().any(|event| event_is(event, wanted));
        let absent =
            settings.aggregate.trace.events.iter().find(|wanted| !self.traces.is_empty() && !is_recorded(wanted))?;
        let message = format!("no sample with branches is of the event {absent}");
        Some(Warning::new("absent-event", message, "check --event; `profgen inspect` lists a trace's events"))
    }
}

fn unused_branches(with_branches: u64) -> Option<Warning> {
    (with_branches != 0).then(|| {
        let message = format!("--basic-events left the branch records of {} samples unused", thousands(with_branches));
        Warning::new("unused-branches", message, "leave it out, for a far better profile")
    })
}

fn unknown_processes(selected_by_address: u64) -> Option<Warning> {
    (selected_by_address != 0).then(|| {
        let message = format!(
            "the trace does not say which process {} samples are of, so --pid chose them by their addresses",
            thousands(selected_by_address)
        );
        Warning::new("unknown-processes", message, format_args!("pass the perf.data, or print it with {PRINT}"))
    })
}

fn skid(statistics: &Statistics, used: u64) -> Option<Warning> {
    let late = statistics.repaired_stacks.saturating_add(statistics.shortened_stacks);
    (late > used / 50).then(|| {
        let message = format!(
            "{} of the call stacks were taken later than their branches (skid); {} were repaired, and {} lost \
             their outer callers",
            percent(late, used),
            thousands(statistics.repaired_stacks),
            thousands(statistics.shortened_stacks)
        );
        let fix = "on Intel, record a precise event: `-e br_inst_retired.near_taken:uppp`; \
                   on Zen 4 without `amd_lbr_pmc_freeze`, accept this or pass --ignore-stack-samples";
        Warning::new("skid", message, fix)
    })
}

fn lost_records(lost: u64, read: u64) -> Option<Warning> {
    (lost > read / 100).then(|| {
        let message = format!("the kernel dropped {} records because perf did not keep up", thousands(lost));
        Warning::new("lost-records", message, "sample less often, or give perf larger buffers with `-m`")
    })
}

fn offset_stacks(statistics: &Statistics, used: u64) -> Option<Warning> {
    (statistics.guessed_offsets > used / 100).then(|| {
        let message = format!(
            "the call stacks of {} samples look like file offsets, and which file each is in was guessed",
            thousands(statistics.guessed_offsets)
        );
        Warning::new("offset-stacks", message, format_args!("pass the perf.data, or print it with {PRINT}"))
    })
}

fn misfit_branches(statistics: &Statistics, binary: &Binary) -> Option<Warning> {
    let (misfits, branches) = (&statistics.misfits, statistics.branches());
    (misfits.count > branches / 50).then(|| {
        let share = percent(misfits.count, branches);
        let message = format!("{share} of the branches in the binary do not fit its instructions");
        Warning::new("misfit-branches", message, "check that this is the very build that was recorded")
            .with_details(misfits.first.iter().map(|&misfit| address(misfit, binary)))
    })
}

fn impossible_runs(statistics: &Statistics, binary: &Binary) -> Option<Warning> {
    let (runs, branches) = (&statistics.impossible_ranges, statistics.branches());
    (runs.count > branches / 20).then(|| {
        let share = percent(runs.count, branches);
        let message = format!("{share} of the runs between two branches are impossible, and were not counted");
        let run = |&(start, last): &_| format!("{}-{}", address(start, binary), address(last, binary));
        Warning::new("impossible-runs", message, "record every kind of branch, with `-b` or `-j any,u`")
            .with_details(runs.first.iter().map(run))
    })
}

fn no_frame_pointers(statistics: &Statistics, used: u64, binary: &Binary) -> Option<Warning> {
    let &Statistics { open_calls, open_calls_missing, truncated_stacks, rootless_stacks, .. } = statistics;
    let signs = [
        (open_calls_missing, open_calls, 2, "of the calls that the branches show are not in them"),
        (truncated_stacks, used, 5, "end at a bad return address"),
        // Every thread of a dynamically linked program starts in a library.
        (if binary.has_interpreter { rootless_stacks } else { 0 }, used, 2, "stop short of the thread's start"),
    ];
    let is_clear = |&(count, all, divisor, _): &(u64, u64, u64, &str)| all >= 20 && count > all / divisor;
    signs.into_iter().find(is_clear).map(|(count, all, _, sign)| {
        let share = percent(count, all);
        let message = format!("the call stacks are incomplete, as they are without frame pointers: {share} {sign}");
        let fix = "build with -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer \
                   (rustc: -C force-frame-pointers=yes), or pass --ignore-stack-samples";
        Warning::new("no-frame-pointers", message, fix)
            .with_details(statistics.bad_returns.first.iter().map(|&bad| address(bad, binary)))
    })
}

fn mostly_in_library(ProfileAccount { samples, other_files, .. }: &ProfileAccount) -> Option<Warning> {
    let library = other_files.first().filter(|file| file.path.contains(".so") && file.samples > samples.in_binary)?;
    (samples.in_binary < samples.read / 2).then(|| {
        let (share, path) = (percent(library.samples, samples.read), Printable(&library.path));
        let message = format!("most samples are outside the binary: {share} are in the shared library {path}");
        let file = |file: &FileShare| format!("{} in {}", thousands(file.samples), Printable(&file.path));
        Warning::new("mostly-in-library", message, "if you build that library, pass it as another --binary")
            .with_details(other_files.iter().map(file))
    })
}

fn address(address: CodeAddress, binary: &Binary) -> String {
    format!("{:#x}", binary.layout.elf_address(address).0)
}
