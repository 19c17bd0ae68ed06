//! A directory in which to build and record one test's programs.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use crate::perf_data::Trace;

pub const PROFGEN: &str = env!("CARGO_BIN_EXE_profgen");

pub struct Sandbox(TempDir);

impl Sandbox {
    /// A directory that holds `scenarios`.
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.compile("scenarios.c", "scenarios", &["-no-pie", "-pthread", "-ldl", "-lutil"]);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn compile(&self, source: &str, output: &str, flags: &[&str]) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/record").join(source);
        let mut compiler = self.command(&["cc", "-O1", "-fno-omit-frame-pointer", "-Wl,--build-id", "-o", output]);
        succeed(compiler.arg(source).args(flags));
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.0.path());
        command
    }

    /// `profgen record`, with arguments that are separated by spaces.
    pub fn recorder(&self, arguments: &str) -> Command {
        let mut command = self.command(&[PROFGEN, "record"]);
        command.args(arguments.split(' '));
        command
    }

    /// Records a program that must succeed.
    pub fn record(&self, arguments: &str) -> Trace {
        succeed(&mut self.recorder(arguments));
        self.trace()
    }

    /// Starts to record the `serve` scenario, and returns once that has done some work.
    pub fn serve(&self, options: &str) -> (Child, BufReader<ChildStdout>) {
        let mut command = self.recorder(&format!("{options} ./scenarios serve"));
        let mut recorder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(recorder.stdout.take().unwrap());
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        (recorder, output)
    }

    pub fn trace(&self) -> Trace {
        Trace::parse(&fs::read(self.path("perf.data")).unwrap())
    }

    /// The addresses of each symbol of a program that is not position-independent.
    pub fn symbols(&self, program: &str) -> HashMap<String, Range<u64>> {
        let bytes = fs::read(self.path(program)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        file.symbols().map(|s| (s.name().unwrap().to_owned(), s.address()..s.address() + s.size())).collect()
    }
}

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, text(&output.stderr));
    output
}

/// Panics only after a time that no load explains.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "the condition never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}
