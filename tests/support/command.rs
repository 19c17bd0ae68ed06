//! Runs programs, and checks how they end and what they say.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

pub const PROFGEN: &str = env!("CARGO_BIN_EXE_profgen");

/// Far beyond any honest run, so that only a hang meets it.
const DEADLINE: &str = "300s";
/// From here up, statuses mean a panic (101), a hang (124), a missing program (127) or a signal.
const FIRST_ABNORMAL_STATUS: i32 = 101;

/// A command that can be printed in a form to paste into a shell.
#[derive(Clone)]
pub struct Invocation {
    folder: PathBuf,
    words: Vec<OsString>,
    stdin: Vec<u8>,
}

impl Invocation {
    pub fn new(program: &str, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), words: vec![program.into()], stdin: Vec::new() }
    }

    pub fn profgen(folder: &Path) -> Self {
        Self::new(PROFGEN, folder)
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.words.push(argument.as_ref().to_owned());
        self
    }

    /// Adds arguments that are separated by whitespace.
    pub fn flags(self, flags: &str) -> Self {
        flags.split_whitespace().fold(self, Self::arg)
    }

    pub fn stdin(self, content: impl Into<Vec<u8>>) -> Self {
        Self { stdin: content.into(), ..self }
    }

    /// Runs the program under `ulimit -v`.
    pub fn in_address_space(self, bytes: usize) -> Self {
        self.after(&format!("ulimit -v {}", bytes >> 10))
    }

    /// Runs the program in a shell that has run `setup`.
    pub fn after(mut self, setup: &str) -> Self {
        let script = format!(r#"{setup} && exec "$0" "$@""#);
        self.words.splice(..0, ["sh", "-c", &script].map(OsString::from));
        self
    }

    /// The bare command, for a test that drives the process itself.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).current_dir(&self.folder);
        command
    }

    pub fn run(&self) -> Outcome {
        self.run_with_stdout(Stdio::piped())
    }

    pub fn run_with_stdout(&self, stdout: impl Into<Stdio>) -> Outcome {
        let mut command = Command::new("timeout");
        command.arg(DEADLINE).args(&self.words).current_dir(&self.folder);
        let mut child = command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // The write fails if the program refuses its input early; its status and messages tell that story.
            scope.spawn(move || stdin.write_all(&self.stdin).ok());
            child.wait_with_output().unwrap()
        });
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Outcome { command: self.to_string(), status: output.status, stdout: output.stdout, stderr }
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cd {} &&", self.folder.display())?;
        self.words.iter().map(|word| word.to_string_lossy()).try_for_each(|word| {
            if word.contains(char::is_whitespace) {
                write!(f, " '{}'", word.replace('\'', r"'\''"))
            } else {
                write!(f, " {word}")
            }
        })
    }
}

/// How a command ended.
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "the command failed\n{self}");
        self
    }

    /// The program chose its own exit status: it did not panic, hang or die of a signal.
    #[track_caller]
    pub fn ended_in_order(self) -> Self {
        let orderly = self.status.code().is_some_and(|code| code < FIRST_ABNORMAL_STATUS);
        assert!(orderly && !self.stderr.contains("panicked"), "the command crashed or hung\n{self}");
        self
    }

    /// Failed in good order, with a message that names the cause. See [`Self::mentions`] for the key words.
    #[track_caller]
    pub fn refused(self, key_words: &[&str]) -> Self {
        assert!(!self.status.success(), "the command should have failed\n{self}");
        self.ended_in_order().mentions(&["error"]).mentions(key_words)
    }

    #[track_caller]
    pub fn warned(self, key_words: &[&str]) -> Self {
        self.succeeded().mentions(&["warning"]).mentions(key_words)
    }

    #[track_caller]
    pub fn did_not_warn(self) -> Self {
        assert!(!self.stderr.to_lowercase().contains("warning"), "there should be no warning\n{self}");
        self
    }

    /// Stderr holds every key word, in either case. A key word can list alternatives, as in `cut|truncated`.
    #[track_caller]
    pub fn mentions(self, key_words: &[&str]) -> Self {
        let said = self.stderr.to_lowercase();
        for key_word in key_words {
            let found = key_word.to_lowercase().split('|').any(|alternative| said.contains(alternative));
            assert!(found, "the messages should mention `{key_word}`\n{self}");
        }
        self
    }

    pub fn stdout_text(&self) -> &str {
        str::from_utf8(&self.stdout).expect("stdout is UTF-8")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {}\n{}[{}]", self.command, self.stderr, self.status)
    }
}
