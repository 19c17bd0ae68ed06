//! Warnings that depend on a share of the samples, since any real recording has a few odd ones.

use super::Reading;
use crate::account::warning::Warning;
use crate::account::{FileShare, Printable, ProfileAccount, percent, thousands};
use crate::address::CodeAddress;
use crate::aggregate::statistics::Statistics;
use crate::binary::Binary;
use crate::options::Options;

impl Reading {
    pub(super) fn share_warnings(&self, binary: &Binary, account: &ProfileAccount, options: &Options) -> Vec<Warning> {
        let (statistics, samples) = (&self.statistics, &account.samples);
        let warnings = [
            several_events(self.event_list()).filter(|_| options.trace.event.is_none()),
            lost_records(self.lost, samples.read),
            offset_stacks(statistics, samples.used).filter(|_| !options.generate.ignore_stack_samples),
            misfit_branches(statistics, binary),
            impossible_runs(statistics, binary),
            no_frame_pointers(statistics, samples.used, binary).filter(|_| self.has_contexts),
            mostly_in_library(account).filter(|_| options.input.binary.len() == 1),
        ];
        warnings.into_iter().flatten().collect()
    }
}

fn several_events(events: Vec<String>) -> Option<Warning> {
    (events.len() > 1).then(|| {
        let message = format!("the samples of {} events were summed: {}", events.len(), events.join(", "));
        Warning::new("several-events", message, "choose one with --event").with_details(events)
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
        Warning::new("offset-stacks", message, "pass the perf.data, or add `dso` to the fields of `perf script -F`")
    })
}

fn misfit_branches(Statistics { misfits, fitting, .. }: &Statistics, binary: &Binary) -> Option<Warning> {
    let branches = fitting + misfits.count;
    (misfits.count > branches / 50).then(|| {
        let share = percent(misfits.count, branches);
        let message = format!("{share} of the branches in the binary do not fit its instructions");
        Warning::new("misfit-branches", message, "check that this is the very build that was recorded")
            .with_details(misfits.first.iter().map(|&misfit| address(misfit, binary)))
    })
}

fn impossible_runs(statistics: &Statistics, binary: &Binary) -> Option<Warning> {
    let (runs, branches) = (&statistics.impossible_runs, statistics.fitting + statistics.misfits.count);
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
