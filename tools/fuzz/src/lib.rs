//! Runs profgen on a file that holds the fuzzer's input. An error is a fine outcome; a panic or a hang is not.

use std::ffi::OsString;
use std::os::unix::fs::FileExt;

use profgen::fuzzing::PreparedJob;
use tempfile::NamedTempFile;

/// The folder that the paths in a command line start from.
pub const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata");

pub struct Harness {
    input: NamedTempFile,
    jobs: Vec<PreparedJob>,
}

impl Harness {
    /// In each command line, `INPUT` stands for the input's file, and a word with a slash is a path in `testdata/`.
    pub fn new(command_lines: &[&str]) -> Self {
        let input = NamedTempFile::new().expect("a temporary file");
        let argument = |word: &str| match word {
            "INPUT" => OsString::from(input.path()),
            _ if word.contains('/') => format!("{TESTDATA}/{word}").into(),
            _ => word.into(),
        };
        let prepare = |line: &&str| PreparedJob::new(&line.split_whitespace().map(argument).collect::<Vec<_>>());
        let jobs = command_lines.iter().map(prepare).collect();
        Self { input, jobs }
    }

    /// Runs every command line on `input`.
    pub fn run(&self, input: &[u8]) {
        let file = self.input.as_file();
        file.write_all_at(input, 0).and_then(|()| file.set_len(input.len() as u64)).expect("room for the input");
        for job in &self.jobs {
            if let Err(message) = job.run() {
                assert!(!message.is_empty(), "a refusal names its cause");
            }
        }
    }
}

/// Defines a target that runs the command lines on each input as it is, or on the file that `$wrap` makes of it.
#[macro_export]
macro_rules! target {
    ($command_lines:expr) => {
        $crate::target!($command_lines, std::convert::identity);
    };
    ($command_lines:expr, $wrap:path) => {
        static HARNESS: std::sync::LazyLock<$crate::Harness> =
            std::sync::LazyLock::new(|| $crate::Harness::new(&$command_lines));

        libfuzzer_sys::fuzz_target!(|input: &[u8]| HARNESS.run(&$wrap(input)));
    };
}
