//! Prints records as `perf script --show-mmap-events` does.

use super::recording::{Branch, EVENT_NAMES, Fate, Mapping, Record, Sample};

/// The fields that `-F +brstack` selects.
pub const DEFAULT_FIELDS: &str = "comm,tid,time,period,event,ip,sym,symoff,dso,brstack";

/// A choice of `perf script` options, and of the habits in which perf versions differ.
#[derive(Clone, Copy)]
pub struct Script {
    /// The argument of `-F`.
    pub fields: &'static str,
    pub comm: &'static str,
    /// False for `-G`.
    pub call_stacks: bool,
    /// `--show-task-events`.
    pub task_events: bool,
    /// perf 6.1 prints frames as file offsets.
    pub frames_as_offsets: bool,
    /// What follows the two addresses of a taken branch.
    pub branch_flags: &'static str,
}

impl Script {
    /// The shape that llvm-profgen reads.
    pub const PLAIN: Self = Self::with_fields("ip,brstack");

    pub const fn with_fields(fields: &'static str) -> Self {
        Self {
            fields,
            comm: "workload",
            call_stacks: true,
            task_events: false,
            frames_as_offsets: false,
            branch_flags: "P/-/-/0/",
        }
    }

    pub const fn without_call_stacks(self) -> Self {
        Self { call_stacks: false, ..self }
    }

    pub fn print(self, records: &[Record]) -> String {
        let mut printer = Printer { script: self, mappings: Vec::new() };
        records.iter().enumerate().filter_map(|(index, record)| printer.record(index, record)).collect()
    }

    /// `text` if `field` is selected.
    fn field(self, field: &str, text: impl FnOnce() -> String) -> String {
        if self.shows(field) { text() } else { String::new() }
    }

    fn shows(self, field: &str) -> bool {
        self.fields.split(',').any(|selected| selected == field)
    }
}

struct Printer<'a> {
    script: Script,
    mappings: Vec<&'a Mapping>,
}

impl<'a> Printer<'a> {
    fn record(&mut self, index: usize, record: &'a Record) -> Option<String> {
        let body = match record {
            Record::Sample(sample) => self.sample(sample),
            Record::Mapping(mapping) => {
                self.mappings.push(mapping);
                mapping_line(mapping)
            }
            _ if !self.script.task_events => return None,
            Record::Exec { pid } => format!("PERF_RECORD_COMM exec: {}:{pid}/{pid}", self.script.comm),
            Record::Fork { parent, child } => format!("PERF_RECORD_FORK({child}:{child}):({parent}:{parent})"),
            Record::Exit { pid } => format!("PERF_RECORD_EXIT({pid}:{pid}):(1:1)"),
        };
        Some(format!("{}{body}\n", self.leading_fields(index, record)))
    }

    fn leading_fields(&self, index: usize, record: &Record) -> String {
        let (script, (pid, tid)) = (self.script, record.task());
        let comm_width = if script.call_stacks { 0 } else { 16 };
        let task = match (script.shows("pid"), script.shows("tid")) {
            (true, true) => format!("{pid:5}/{tid:<5} "),
            (true, false) => format!("{pid:5} "),
            (false, true) => format!("{tid:5} "),
            (false, false) => String::new(),
        };
        let comm = script.field("comm", || format!("{:>comm_width$} ", script.comm));
        let cpu = script.field("cpu", || format!("[{:03}] ", index % 4));
        comm + &task + &cpu + &script.field("time", || format!("    1.{index:06}: "))
    }

    fn sample(&self, sample: &Sample) -> String {
        let script = self.script;
        let period = script.field("period", || format!("{:10} ", 5003));
        let event = script.field("event", || format!("{}: ", EVENT_NAMES[sample.event]));
        let position = if script.call_stacks {
            let frames: String = sample.frames.iter().map(|&frame| format!("\t{}\n", self.frame(frame))).collect();
            format!("\n{frames}")
        } else {
            script.field("ip", || format!(" {}", self.frame(sample.frames[0])))
        };
        let branches = script.field("brstack", || sample.branches.iter().map(|branch| self.branch(branch)).collect());
        period + &event + &position + &branches
    }

    fn frame(&self, address: u64) -> String {
        let script = self.script;
        let shown = match self.mapping_at(address) {
            Some(mapping) if script.frames_as_offsets => address - mapping.start + mapping.file_offset,
            _ => address,
        };
        // A demangled name, with the spaces, brackets and slash that make it hard to step over.
        let symbol = script.field("sym", || " ratio<long, 2>::operator/(ratio const&)".into());
        let offset = script.field("symoff", || "+0x1c".into());
        format!("{shown:16x}{symbol}{offset}{}", script.field("dso", || format!(" {}", self.file_at(address))))
    }

    fn branch(&self, branch: &Branch) -> String {
        let end = |address| format!("0x{address:x}{}", self.script.field("dso", || self.file_at(address)));
        let flags = match branch.fate {
            Fate::Taken => self.script.branch_flags,
            Fate::NotTaken => "PN/-/-/0/COND/-",
            Fate::WrongPath => "P/-/-/0/COND/SPEC_WRONG_PATH",
        };
        format!(" {}/{}/{flags} ", end(branch.source), end(branch.target))
    }

    fn file_at(&self, address: u64) -> String {
        format!("({})", self.mapping_at(address).map_or("[unknown]", |mapping| &mapping.path))
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().rev().find(|mapping| mapping.contains(address)).copied()
    }
}

pub fn mapping_line(mapping: &Mapping) -> String {
    let Mapping { pid, start, size, file_offset, path, .. } = mapping;
    let offset = if *file_offset == 0 { "0".into() } else { format!("{file_offset:#x}") };
    let extent = format!("{pid}/{}: [{start:#x}({size:#x}) @ {offset}", pid.max(&0));
    if mapping.is_version_1 {
        return format!("PERF_RECORD_MMAP {extent}]: {} {path}", if mapping.is_data { "r" } else { "x" });
    }
    let identity = mapping.build_id.as_deref().map_or("fe:00 1000 0".into(), |id| format!("<{}>", to_hex(id)));
    format!("PERF_RECORD_MMAP2 {extent} {identity}]: {} {path}", if mapping.is_data { "rw-p" } else { "r-xp" })
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
