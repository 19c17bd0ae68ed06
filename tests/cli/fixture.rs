//! The programs in `testdata/`, and runs of profgen on them.

use std::path::{Path, PathBuf};

use crate::support::command::{Invocation, Outcome};
use crate::support::recording::{Record, Recording};
use crate::support::scratch::Scratch;
use crate::support::script::Script;
use crate::support::{self, elf, profile};

/// A binary, with its emulated trace and llvm-profgen's profiles.
#[derive(Clone, Copy)]
pub struct Fixture {
    folder: &'static str,
    pub name: &'static str,
}

pub const DEMO: Fixture = Fixture { folder: "demo", name: "demo" };
pub const PROBES: Fixture = Fixture { folder: "probes", name: "machine" };
pub const NON_PIE: Fixture = Fixture { folder: "non-pie", name: "machine" };
pub const WITH_LIBRARY: Fixture = Fixture { folder: "shared-library", name: "machine" };
/// Has texts from real perfs in place of a `perf.script`.
pub const PRINTERS: Fixture = Fixture { folder: "printers", name: "walk" };

pub const PIE_FIXTURES: [Fixture; 2] = [DEMO, PROBES];
/// The fixtures that have `variants/` and `expected/no-stacks.txt`.
pub const FIXTURES: [Fixture; 3] = [DEMO, PROBES, NON_PIE];

pub const OUTPUT: &str = "output.prof";
pub const EARLIER_OUTPUT: &[u8] = b"an earlier profile\n";

impl Fixture {
    /// One of the programs that are never run, and have no trace.
    pub const fn in_corrections(name: &'static str) -> Self {
        Self { folder: "corrections", name }
    }

    /// A build of the kernel module. Its folder has the kernel too.
    pub const fn in_module(folder: &'static str) -> Self {
        Self { folder, name: "ring-buffer.ko" }
    }

    pub fn path(self, name: &str) -> PathBuf {
        support::in_repository("testdata").join(self.folder).join(name)
    }

    pub fn read(self, name: &str) -> Vec<u8> {
        support::read(self.path(name))
    }

    pub fn binary(self) -> Vec<u8> {
        self.read(self.name)
    }

    pub fn build_id(self) -> Vec<u8> {
        elf::build_id(&self.binary())
    }

    pub fn wrong_build_id(self) -> Vec<u8> {
        self.build_id().iter().map(|byte| !byte).collect()
    }

    pub fn script(self) -> String {
        support::read_text(self.path("perf.script"))
    }

    pub fn recording(self) -> Recording {
        Recording::read(&self.path("perf.script"))
    }

    pub fn records(self) -> Vec<Record> {
        self.recording().records()
    }

    /// A run of another program at the same addresses: its name and size differ, and its branches do not fit.
    pub fn other_program(self) -> Recording {
        self.recording().shift_code(0x35).change_executable(|mapping| {
            mapping.path = "/usr/bin/other".into();
            mapping.size += 0x5000;
        })
    }

    /// profgen with the binary and the trace, and no other flag.
    pub fn profgen(self, folder: &Path) -> Invocation {
        Invocation::profgen(folder)
            .arg("--binary")
            .arg(self.path(self.name))
            .arg("--perf")
            .arg(self.path("perf.script"))
    }

    /// A job with `--llvm-compat`.
    pub fn job(self) -> Job {
        self.corrected_job().flags("--llvm-compat")
    }

    pub fn corrected_job(self) -> Job {
        let scratch = Scratch::default();
        scratch.write(OUTPUT, EARLIER_OUTPUT);
        let invocation = Invocation::profgen(scratch.path()).flags("--output").arg(OUTPUT);
        Job { fixture: self, scratch, invocation, binary: self.path(self.name), inputs: 0, has_format: false }
    }
}

/// One run of profgen that writes a text profile over an earlier one. The binary and the trace are the fixture's
/// unless others are given.
pub struct Job {
    fixture: Fixture,
    scratch: Scratch,
    invocation: Invocation,
    binary: PathBuf,
    inputs: usize,
    /// Whether a flag has said what to write.
    has_format: bool,
}

impl Job {
    pub fn flags(self, flags: &str) -> Self {
        let has_format = self.has_format || flags.contains("--format") || flags.contains("--skip-symbolization");
        Self { invocation: self.invocation.flags(flags), has_format, ..self }
    }

    pub fn in_address_space(self, bytes: usize) -> Self {
        Self { invocation: self.invocation.in_address_space(bytes), ..self }
    }

    pub fn after(self, setup: &str) -> Self {
        Self { invocation: self.invocation.after(setup), ..self }
    }

    /// Writes a file in the folder where profgen runs.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.scratch.write(name, content);
        self
    }

    pub fn binary_at(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: path.into(), ..self }
    }

    /// Uses `content` as the binary, under the name that the trace has.
    pub fn binary(self, content: impl AsRef<[u8]>) -> Self {
        let name = self.fixture.name;
        self.file(name, content).binary_at(name)
    }

    pub fn input_at(self, flag: &str, path: impl AsRef<Path>) -> Self {
        Self { invocation: self.invocation.arg(flag).arg(path.as_ref()), inputs: self.inputs + 1, ..self }
    }

    /// Adds an input, under a name that says nothing about its format.
    pub fn input(self, flag: &str, content: impl AsRef<[u8]>) -> Self {
        let name = format!("input-{}", self.inputs);
        self.file(&name, content).input_at(flag, name)
    }

    pub fn trace(self, content: impl AsRef<[u8]>) -> Self {
        self.input("--perf", content)
    }

    /// Adds the records as plain `perf script` text.
    pub fn script(self, records: &[Record]) -> Self {
        self.trace(Script::PLAIN.print(records))
    }

    pub fn trace_on_stdin(self, content: impl Into<Vec<u8>>) -> Self {
        Self { invocation: self.invocation.stdin(content), ..self }.input_at("--perf", "-")
    }

    pub fn run(&self) -> Outcome {
        let invocation = self.invocation.clone().arg("--binary").arg(&self.binary);
        let invocation = invocation.flags(if self.has_format { "" } else { "--format text" });
        if self.inputs == 0 { invocation.arg("--perf").arg(self.fixture.path("perf.script")) } else { invocation }.run()
    }

    /// The first profile's part of `--stats-json`.
    pub fn account(self) -> serde_json::Value {
        let statistics: serde_json::Value =
            serde_json::from_slice(&self.flags("--stats-json -").run().succeeded().stdout).unwrap();
        statistics["profiles"][0].clone()
    }

    pub fn output(&self) -> Vec<u8> {
        self.scratch.read(OUTPUT)
    }

    /// Expects the content of a file in the fixture's `expected/`.
    #[track_caller]
    pub fn gives(&self, expected: &str) -> Outcome {
        let outcome = self.run().succeeded();
        profile::assert_same(&self.fixture.read(&format!("expected/{expected}")), &self.output(), &outcome);
        outcome
    }

    /// Expects llvm-profgen's profile of the fixture's own trace.
    #[track_caller]
    pub fn gives_same_profile(&self) -> Outcome {
        self.gives("cs.txt")
    }

    /// Expects llvm-profgen's profile of the fixture's trace with the call stacks deleted.
    #[track_caller]
    pub fn gives_profile_without_stacks(&self) -> Outcome {
        self.gives("no-stacks.txt")
    }

    /// Expects some profile, and a warning.
    #[track_caller]
    pub fn warns(&self, key_words: &[&str]) {
        let outcome = self.run().warned(key_words);
        assert!(![b"", EARLIER_OUTPUT].contains(&&*self.output()), "there should be a profile\n{outcome}");
    }

    /// Expects an error, and the folder as it was.
    #[track_caller]
    pub fn is_refused(&self, key_words: &[&str]) {
        let entries = self.scratch.entries();
        let outcome = self.run().refused(key_words);
        assert!(self.output() == EARLIER_OUTPUT, "the earlier profile should be whole\n{outcome}");
        assert_eq!(self.scratch.entries(), entries, "no file should be left behind\n{outcome}");
    }
}
