//! `profgen inspect`: what traces hold, without any binary.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;

use super::terminal::Terminal;
use crate::base::address::RuntimeAddress;
use crate::base::error::{InFile, Result};
use crate::base::{add, lock, unshare};
use crate::diagnose::{Printable, percent, thousands};
use crate::formats::trace::event::Mapping;
use crate::formats::trace::spaces::{Load, Space};
use crate::formats::trace::{self, FileMatcher, Sample, Sink};
use crate::io::input::Source;
use crate::model::facts::recording::{FileId, Recording};
use crate::model::settings::TraceSettings;
use crate::pipeline;

/// Files that the text form lists; the JSON has all.
const LISTED_FILES: usize = 20;

#[derive(clap::Args)]
pub struct InspectOptions {
    /// perf.data or `perf script` text, - for stdin
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,

    /// Print one JSON object for all traces together
    #[arg(long)]
    json: bool,

    /// Print each sample that has branches instead: its frames, a colon, and its branches, newest first
    #[arg(long, conflicts_with = "json")]
    samples: bool,
}

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize, Default)]
struct Contents {
    traces: Vec<Trace>,
    samples: u64,
    samples_with_branch_stacks: u64,
    samples_with_call_stacks: u64,
    events: Vec<Event>,
    files: Vec<File>,
}

#[derive(Serialize)]
struct Trace {
    path: String,
    format: &'static str,
    samples: u64,
    damaged_samples: u64,
    lost_records: u64,
    /// Lines or records that are neither samples nor events.
    unrecognized: u64,
    /// Where and why it ends early.
    cut: Option<String>,
}

#[derive(Serialize, Default)]
struct Event {
    name: String,
    samples: u64,
    branch_stacks: bool,
    call_stacks: bool,
}

#[derive(Serialize)]
struct File {
    path: String,
    build_id: Option<String>,
    samples: u64,
}

struct NoBinaries;

impl FileMatcher for NoBinaries {
    fn assumed(&self) -> Vec<Load> {
        Vec::new()
    }

    fn place(&self, _: &Mapping, _: impl FnMut() -> FileId) -> Option<Load> {
        None
    }
}

/// Prints the samples that it is given.
struct Printer<'a, W> {
    /// Absent if samples are not wanted. It holds the error once printing has failed.
    output: Option<&'a Mutex<io::Result<W>>>,
}

impl<W: Write + Send> Sink for Printer<'_, W> {
    fn sample(&mut self, sample: &Sample, _: [&Space; 2]) {
        let Some(output) = self.output else { return };
        let mut output = lock(output);
        if let Ok(out) = &mut *output
            && let Err(error) = print_sample(sample, out)
        {
            *output = Err(error);
        }
    }
}

fn print_sample(sample: &Sample, out: &mut impl Write) -> io::Result<()> {
    for _ in 0..sample.count {
        for RuntimeAddress(frame) in sample.frames {
            write!(out, "{frame:#x} ")?;
        }
        write!(out, ":")?;
        for branch in sample.branches {
            write!(out, " {:#x}/{:#x}", branch.from.0, branch.to.0)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn run(options: &InspectOptions, out: &mut (impl Write + Send)) -> Result<()> {
    let shared = Mutex::new(Ok(out));
    let mut recordings = Vec::new();
    // One worker keeps printed samples in order.
    pipeline::with_threads(options.samples.then_some(1), || {
        for path in &options.traces {
            let source = Source::Path(path.clone());
            let name = source.name();
            let new_sink = || Printer { output: options.samples.then_some(&shared) };
            let read =
                trace::read(source, &TraceSettings::default(), &Terminal::new(true, false), &NoBinaries, new_sink);
            let (recording, _) = read.in_file(&name)?;
            recordings.push((name.display().to_string(), recording));
        }
        Ok(())
    })?;
    let out = unshare(shared)?;
    let contents = Contents::of(recordings);
    if options.json {
        crate::io::write_json(out, &contents)?;
    } else if !options.samples {
        contents.print(out)?;
    }
    Ok(())
}

impl Contents {
    fn of(recordings: Vec<(String, Recording)>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut contents = Self::default();
        let mut events = BTreeMap::<_, Event>::new();
        let mut files = BTreeMap::<_, u64>::new();
        for (path, mut recording) in recordings {
            let sampled_files = recording.take_files();
            let totals = &recording.totals;
            add(&mut contents.samples, totals.samples);
            add(&mut contents.samples_with_branch_stacks, totals.with_branches);
            add(&mut contents.samples_with_call_stacks, totals.with_stacks);
            for (name, counts) in &totals.events {
                let event =
                    events.entry(name.clone()).or_insert_with(|| Event { name: text(name), ..Event::default() });
                add(&mut event.samples, counts.samples);
                event.branch_stacks |= counts.with_branches != 0;
                event.call_stacks |= counts.with_stacks != 0;
            }
            for file in sampled_files.into_iter().filter(|file| file.samples != 0) {
                let key = (text(&file.path), file.build_id.as_ref().map(ToString::to_string));
                add(files.entry(key).or_default(), file.samples);
            }
            let (samples, damaged_samples) = (totals.samples, totals.damaged.count);
            contents.traces.push(Trace {
                path,
                format: recording.format,
                samples,
                damaged_samples,
                lost_records: recording.lost,
                unrecognized: totals.unrecognized.count,
                cut: recording.cut,
            });
        }
        contents.events = events.into_values().collect();
        contents.files =
            files.into_iter().map(|((path, build_id), samples)| File { path, build_id, samples }).collect();
        contents.files.sort_by_key(|file| std::cmp::Reverse(file.samples));
        contents
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        for trace in &self.traces {
            write!(out, "{}: {}, {} samples", Printable(&trace.path), trace.format, thousands(trace.samples))?;
            for (count, what) in [
                (trace.damaged_samples, "more damaged"),
                (trace.lost_records, "records lost"),
                (trace.unrecognized, "lines or records not recognized"),
            ] {
                if count != 0 {
                    write!(out, ", {} {what}", thousands(count))?;
                }
            }
            trace.cut.iter().try_for_each(|cut| write!(out, "; ends early at {cut}"))?;
            writeln!(out)?;
        }
        let number = |count| thousands(count);
        let yes = |has| if has { "yes" } else { "no" };
        writeln!(out, "\n{:>13}  branch stacks  call stacks  event", "samples")?;
        for event in &self.events {
            let name = Printable(if event.name.is_empty() { "(not printed)" } else { &event.name });
            writeln!(
                out,
                "{:>13}  {:13}  {:11}  {name}",
                number(event.samples),
                yes(event.branch_stacks),
                yes(event.call_stacks)
            )?;
        }
        writeln!(out, "\n{:>13}   share  {:40}  file", "samples", "build ID")?;
        let mut rest = self.samples;
        let mut row = |samples, id: &str, path: &str| {
            writeln!(
                out,
                "{:>13}  {:>6}  {id:40}  {}",
                number(samples),
                percent(samples, self.samples),
                Printable(path)
            )
        };
        for file in self.files.iter().take(LISTED_FILES) {
            row(file.samples, file.build_id.as_deref().unwrap_or("-"), &file.path)?;
            rest = rest.saturating_sub(file.samples);
        }
        if rest == 0 { Ok(()) } else { row(rest, "-", "(other files, or no mapping)") }
    }
}
