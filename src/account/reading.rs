//! What reading the inputs showed about one binary: the fate of its samples, and the errors and warnings that follow.

use std::collections::BTreeMap;
use std::path::Path;

use super::warning::Warning;
use super::{Dropped, FileShare, Printable, ProfileAccount, SampleAccount, percent, thousands};
use crate::address::CodeAddress;
use crate::aggregate::statistics::Statistics;
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::limits;
use crate::options::Options;
use crate::support::add;
use crate::trace::census::{MappedFile, Places, Recording, event_is};
use crate::trace::spaces::FileId;

/// Things that happened in the traces: how many, and the first few in words.
#[derive(Default)]
struct Incidents {
    count: u64,
    first: Vec<String>,
}

impl Incidents {
    fn note(&mut self, incident: Option<String>) {
        self.count += u64::from(incident.is_some());
        self.first.extend(incident.filter(|_| self.first.len() < limits::DETAILS));
    }

    fn note_places(&mut self, trace: &Path, places: &Places) {
        self.count += places.count;
        let room = limits::DETAILS - self.first.len();
        self.first.extend(places.first.iter().take(room).map(|place| format!("{}, {place}", trace.display())));
    }

    fn warning(self, kind: &'static str, one: &str, many: &str, fix: &str) -> Option<Warning> {
        let first = self.first.first()?;
        let message = if self.count == 1 {
            format!("{one}: {first}")
        } else {
            format!("{} {many}; the first: {first}", thousands(self.count))
        };
        Some(Warning::new(kind, message, fix).with_details(self.first))
    }
}

#[derive(Default)]
pub struct Reading {
    traces: Vec<String>,
    samples: u64,
    with_branches: u64,
    with_stacks: u64,
    not_selected: u64,
    in_binary: u64,
    lost: u64,
    mapping_events: u64,
    is_mapped: bool,
    is_text: bool,
    statistics: Statistics,
    /// Samples with branches, by event.
    events: BTreeMap<Vec<u8>, u64>,
    other_files: BTreeMap<Vec<u8>, u64>,
    shards_with_contexts: u64,
    /// Inputs that count in the binary and have no call stacks at all.
    flat_inputs: Incidents,
    has_contexts: bool,
    cut: Incidents,
    damaged: Incidents,
    unrecognized: Incidents,
    branchless: Incidents,
    unused: Incidents,
    namesakes: Incidents,
    overlapping: Incidents,
    filtered: Incidents,
}

impl Reading {
    /// `own_files` are those of the trace's files that were taken for the binary.
    pub fn add_trace(
        &mut self,
        path: &Path,
        recording: &Recording,
        own_files: &[FileId],
        statistics: Statistics,
        namesake: Option<MappedFile>,
    ) {
        let (census, name) = (&recording.census, || path.display().to_string());
        self.traces.push(name());
        add(&mut self.samples, census.samples);
        add(&mut self.with_branches, census.with_branches);
        add(&mut self.with_stacks, census.with_stacks);
        add(&mut self.not_selected, census.not_selected);
        add(&mut self.lost, recording.lost);
        self.mapping_events += recording.mapping_events;
        self.is_mapped |= !own_files.is_empty();
        self.is_text |= recording.format == "text";
        for (event, counts) in census.events.iter().filter(|(_, counts)| counts.with_branches != 0) {
            add(self.events.entry(event.clone()).or_default(), counts.with_branches);
        }
        for (id, file, count) in recording.sampled_files() {
            add(
                if own_files.contains(&id) {
                    &mut self.in_binary
                } else {
                    self.other_files.entry(file.path.clone()).or_default()
                },
                count,
            );
        }
        add(&mut self.in_binary, if own_files.is_empty() { statistics.located } else { 0 });

        let has_stacks = statistics.with_stack != 0 || statistics.in_prologue != 0;
        self.flat_inputs.note((statistics.without_stack != 0 && !has_stacks).then(name));
        self.cut.note(recording.cut.as_ref().map(|cause| format!("{}, {cause}", name())));
        self.damaged.note_places(path, &census.damaged);
        self.unrecognized.note_places(path, &census.unrecognized);
        self.branchless.note((census.with_branches == 0).then(name));
        self.unused.note((census.with_branches != 0 && statistics.without_stack == 0 && !has_stacks).then(name));
        self.namesakes.note(namesake.map(|file| format!("{} in {}", Printable(file.path), name())));
        self.overlapping.note((recording.has_overlapping_processes && census.without_pid != 0).then(name));
        self.filtered.note(recording.has_filtered_branches.then(name));
        self.statistics.merge(statistics);
    }

    /// `has_contexts` is absent if the shard has no counts.
    pub fn add_shard(&mut self, path: &Path, has_contexts: Option<bool>) {
        self.shards_with_contexts += u64::from(has_contexts == Some(true));
        self.flat_inputs.note((has_contexts == Some(false)).then(|| path.display().to_string()));
    }

    /// A profile is context-sensitive if every input that counts has call stacks, and most samples do.
    pub fn decide_contexts(&mut self, options: &Options) -> bool {
        let Statistics { with_stack, in_prologue, without_stack, .. } = self.statistics;
        let has_stacks = with_stack.saturating_add(in_prologue) >= without_stack
            && (self.with_stacks != 0 || self.shards_with_contexts != 0);
        self.has_contexts = has_stacks && self.flat_inputs.count == 0 && !options.generate.ignore_stack_samples;
        self.has_contexts
    }

    /// Fails, with the likeliest cause, if nothing was counted.
    pub fn check(&self, binary: &Binary, options: &Options) -> Result<()> {
        let account = self.account(binary);
        if account.samples.used != 0
            || self.shards_with_contexts + self.flat_inputs.count != 0
            || options.output.allow_empty
        {
            return Ok(());
        }
        let (read, name) = (thousands(account.samples.read), binary.path.display());
        let (problem, fix): (String, String) = if self.traces.is_empty() {
            ("the unsymbolized profiles hold no counts".into(), "check the runs that wrote them".into())
        } else if let (0, Some(first)) =
            (self.samples, self.damaged.first.first().or(self.cut.first.first()).or(self.unrecognized.first.first()))
        {
            (
                format!("no sample could be read; the first trouble is at {first}"),
                "pass perf.data, or the output of `perf script -F ip,brstack --show-mmap-events`".into(),
            )
        } else if self.samples == 0 {
            (
                "the trace has no samples".into(),
                "record for longer or more often (`perf record -c 100003`), and check that perf succeeded".into(),
            )
        } else if self.with_branches == 0 {
            let printing =
                if self.is_text { ", and print with `perf script -F ip,brstack --show-mmap-events`" } else { "" };
            let stacks = if self.filtered.count != 0 { " and without `--call-graph lbr`" } else { "" };
            let fix =
                format!("record with `perf record -b`{stacks}{printing}; without LBR hardware, use `profgen record`");
            (format!("none of the {read} samples has branch records"), fix)
        } else if let Some(event) =
            options.trace.event.as_ref().filter(|wanted| !self.events.keys().any(|event| event_is(event, wanted)))
        {
            let fix = match self.event_list() {
                list if list.is_empty() => "print the trace with the `event` field, or drop --event".into(),
                list => format!("choose one of {}", list.join(", ")),
            };
            (format!("no sample with branches is of the event {event}"), fix)
        } else if account.samples.dropped.prologue_or_epilogue != 0 {
            (format!("every sample in {name} was taken in a prologue or epilogue"), "record for longer".into())
        } else if let Some(pid) = options.trace.pid {
            (format!("process {pid} has no samples in {name}"), "check --pid, or drop it".into())
        } else if self.mapping_events == 0 {
            let problem = format!(
                "the trace has no mmap events, which say where {name} was loaded, and no branch is at its own addresses"
            );
            (problem, "print it with `perf script --show-mmap-events`, or pass the perf.data".into())
        } else {
            let problem = if self.is_mapped {
                "has no branch in"
            } else {
                "never maps a file with the build ID, name or shape of"
            };
            (
                format!("the trace {problem} {name}; of its {read} samples, {}", account.places()),
                "pass the binary that was recorded; `profgen inspect` lists the trace's files".into(),
            )
        };
        let error = Error::new(problem).fix(fix);
        Err(if let [trace] = &self.traces[..] { error.in_file(Path::new(trace)) } else { error })
    }

    pub fn into_account(self, binary: &Binary, options: &Options) -> ProfileAccount {
        let mut account = self.account(binary);
        account.warnings = self.sample_warnings(binary, &account, options);
        let is_mixed = (self.statistics.with_stack != 0 || self.shards_with_contexts != 0)
            && !options.generate.ignore_stack_samples;
        let incidents = [
            self.cut.warning(
                "cut-trace",
                "a trace ends early, and only its whole samples were used",
                "traces end early, and only their whole samples were used",
                "copy or record it again",
            ),
            self.damaged.warning(
                "damaged-samples",
                "a damaged or cut sample was skipped",
                "damaged or cut samples were skipped",
                "copy or print the trace again",
            ),
            self.unrecognized.warning(
                "unrecognized-input",
                "something that is neither a sample nor an event was skipped",
                "lines or records that are neither samples nor events were skipped",
                "keep perf's own messages out of the trace (no `2>&1`)",
            ),
            self.branchless.warning(
                "no-branches",
                "a trace has no branch records",
                "traces have no branch records",
                "record with `perf record -b`, and print with `-F ip,brstack`",
            ),
            self.unused.warning(
                "unused-trace",
                "a trace has no branch in the binary",
                "traces have no branch in the binary",
                "check with `profgen inspect` that it is of this program",
            ),
            self.namesakes.warning(
                "other-build",
                "samples of another build with the same name were left out",
                "traces have samples of another build with the same name, which were left out",
                "record one build at a time",
            ),
            self.overlapping.warning(
                "ambiguous-processes",
                "processes overlap in a trace that does not say which one a sample is from",
                "traces have overlapping processes and do not say which one a sample is from",
                "pass the perf.data, or add `pid` to the fields of `perf script -F`",
            ),
            self.filtered.warning(
                "filtered-branches",
                "an event records only some kinds of branch, so the code between them is unknown",
                "traces have an event that records only some kinds of branch",
                "record with `-b` or `-j any,u`, and without `--call-graph lbr`",
            ),
            self.flat_inputs
                .warning(
                    "mixed-stacks",
                    "the profile is flat, because an input has no call stacks",
                    "inputs have no call stacks, so the profile is flat",
                    "leave out the inputs recorded without `-g`, or pass --ignore-stack-samples",
                )
                .filter(|_| is_mixed),
        ];
        account.warnings.splice(0..0, incidents.into_iter().flatten());
        account
    }

    fn account(&self, binary: &Binary) -> ProfileAccount {
        let Statistics { with_stack, without_stack, in_prologue, .. } = self.statistics;
        let (used, no_call_stack) =
            if self.has_contexts { (with_stack, without_stack) } else { (with_stack.saturating_add(without_stack), 0) };
        let reached = [self.not_selected, used, no_call_stack, in_prologue];
        let dropped = Dropped {
            damaged: self.damaged.count,
            no_branches: self.samples - self.with_branches,
            not_selected: self.not_selected,
            outside_binary: reached.into_iter().fold(self.with_branches, u64::saturating_sub),
            prologue_or_epilogue: in_prologue,
            no_call_stack,
        };
        let share = |(path, &samples): (&Vec<u8>, _)| FileShare { path: String::from_utf8_lossy(path).into(), samples };
        let mut other_files: Vec<FileShare> = self.other_files.iter().map(share).collect();
        other_files.sort_by_key(|file| std::cmp::Reverse(file.samples));
        ProfileAccount {
            binary: binary.path.display().to_string(),
            context_sensitive: self.has_contexts,
            probe_based: binary.probes.is_some(),
            samples: SampleAccount {
                read: self.samples.saturating_add(self.damaged.count),
                used,
                in_binary: self.in_binary,
                dropped,
            },
            other_files,
            ..ProfileAccount::default()
        }
    }

    /// Warnings that depend on shares, since any real recording has a few odd samples.
    fn sample_warnings(&self, binary: &Binary, account: &ProfileAccount, options: &Options) -> Vec<Warning> {
        let (statistics, samples, mut warnings) = (&self.statistics, &account.samples, Vec::new());
        let address = |address: &CodeAddress| format!("{:#x}", binary.layout.elf_address(*address).0);
        let (events, branches) = (self.event_list(), statistics.fitting + statistics.misfits.count);
        if events.len() > 1 && options.trace.event.is_none() {
            let message = format!("the samples of {} events were summed: {}", events.len(), events.join(", "));
            warnings.push(Warning::new("several-events", message, "choose one with --event").with_details(events));
        }
        if self.lost > samples.read / 100 {
            let message = format!("the kernel dropped {} records because perf did not keep up", thousands(self.lost));
            warnings.push(Warning::new(
                "lost-records",
                message,
                "sample less often, or give perf larger buffers with `-m`",
            ));
        }
        if statistics.guessed_offsets > samples.used / 100 && !options.generate.ignore_stack_samples {
            let message = format!(
                "the call stacks of {} samples look like file offsets, and which file each is in was guessed",
                thousands(statistics.guessed_offsets)
            );
            warnings.push(Warning::new(
                "offset-stacks",
                message,
                "pass the perf.data, or add `dso` to the fields of `perf script -F`",
            ));
        }
        if statistics.misfits.count > branches / 50 {
            let message = format!(
                "{} of the branches in the binary do not fit its instructions",
                percent(statistics.misfits.count, branches)
            );
            let warning =
                Warning::new("misfit-branches", message, "check that this is the very build that was recorded");
            warnings.push(warning.with_details(statistics.misfits.first.iter().map(address)));
        }
        if statistics.impossible_runs.count > branches / 20 {
            let message = format!(
                "{} of the runs between two branches are impossible, and were not counted",
                percent(statistics.impossible_runs.count, branches)
            );
            let runs = statistics
                .impossible_runs
                .first
                .iter()
                .map(|(start, last)| format!("{}-{}", address(start), address(last)));
            warnings.push(
                Warning::new("impossible-runs", message, "record every kind of branch, with `-b` or `-j any,u`")
                    .with_details(runs),
            );
        }
        let lacks_calls = statistics.open_calls >= 20 && statistics.open_calls_missing > statistics.open_calls / 2;
        if self.has_contexts && (lacks_calls || statistics.truncated_stacks > samples.used / 5) {
            let message = format!(
                "the call stacks are incomplete, as they are without frame pointers: they lack {} of the calls that the branches show, and {} end at a bad return address",
                percent(statistics.open_calls_missing, statistics.open_calls),
                percent(statistics.truncated_stacks, samples.used)
            );
            let fix = "build with -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer (rustc: -C force-frame-pointers=yes), or pass --ignore-stack-samples";
            warnings.push(
                Warning::new("no-frame-pointers", message, fix)
                    .with_details(statistics.bad_returns.first.iter().map(address)),
            );
        }
        let is_library = |file: &&FileShare| file.path.contains(".so") && file.samples > samples.in_binary;
        if let Some(library) = account
            .other_files
            .first()
            .filter(is_library)
            .filter(|_| samples.in_binary < samples.read / 2 && options.input.binary.len() == 1)
        {
            let message = format!(
                "most samples are outside the binary: {} are in the shared library {}",
                percent(library.samples, samples.read),
                Printable(&library.path)
            );
            let files = account
                .other_files
                .iter()
                .map(|file| format!("{} in {}", thousands(file.samples), Printable(&file.path)));
            warnings.push(
                Warning::new("mostly-in-library", message, "if you build that library, pass it as another --binary")
                    .with_details(files),
            );
        }
        warnings
    }

    fn event_list(&self) -> Vec<String> {
        let named = self.events.iter().filter(|(name, _)| !name.is_empty());
        named.map(|(name, &count)| format!("{} ({} samples)", Printable(name), thousands(count))).collect()
    }
}
