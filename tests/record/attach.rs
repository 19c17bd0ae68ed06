//! `--pid`: a server that is running already is recorded, and goes on serving however the recording ends.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::sandbox::{PROFGEN, Sandbox, succeed, text, wait_until};

/// A running `server.c`.
struct Server {
    sandbox: Sandbox,
    process: Child,
}

impl Server {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        sandbox.compile("server.c", "server", &["-g", "-no-pie", "-pthread"]);
        let process = sandbox.command(&["./server"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { sandbox, process };
        server.request();
        server
    }

    fn request(&mut self) {
        let mut reply = [0];
        self.process.stdin.as_mut().unwrap().write_all(b"?").unwrap();
        self.process.stdout.as_mut().unwrap().read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"?");
    }

    fn start_recorder(&self, options: &str) -> Child {
        let mut command = self.sandbox.recorder(&format!("{options} --pid {}", self.process.id()));
        command.process_group(0).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Makes requests until the recorder is seen to hold a thread.
    fn serve_until_traced(&mut self) {
        wait_until(|| {
            self.process.stdin.as_mut().unwrap().write_all(b"?").unwrap();
            let is_traced = (0..20).any(|_| self.is_traced());
            self.process.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            is_traced && self.is_traced()
        });
    }

    fn is_traced(&self) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        threads.any(|thread| {
            let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
            !status.contains("TracerPid:\t0\n")
        })
    }

    /// Every request needs every thread, so none can have been left stopped.
    fn assert_unharmed(mut self) {
        assert!(!self.is_traced());
        for _ in 0..10 {
            self.request();
        }
        assert!(self.process.wait().unwrap().success());
    }
}

fn id_of(process: &Child) -> Pid {
    Pid::from_raw(process.id() as i32)
}

#[test]
fn a_running_server_gives_a_usable_profile_and_serves_on() {
    let mut server = Server::start();
    let mut recorder = server.start_recorder("--delay 0.1 --max-samples 2000");
    while recorder.try_wait().unwrap().is_none() {
        server.request();
    }
    assert!(recorder.wait().unwrap().success());

    let sandbox = &server.sandbox;
    let trace = sandbox.trace();
    let at_work = trace.samples_in(&sandbox.symbols("server")["collatz_steps"]);
    assert!(at_work.len() > 1000, "{} samples", at_work.len());
    assert_eq!(at_work.iter().map(|sample| sample.thread).collect::<HashSet<_>>().len(), 4);

    let mut generate = sandbox.command(&[PROFGEN, "--binary", "server", "--perf", "perf.data"]);
    let profile = succeed(generate.args(["--ignore-stack-samples", "--format", "text", "-o", "-"])).stdout;
    assert!(text(&profile).starts_with("collatz_steps:"), "{}", text(&profile));
    server.assert_unharmed();
}

#[test]
fn ctrl_c_ends_the_recording_and_not_the_server() {
    let mut server = Server::start();
    let recorder = server.start_recorder("--frequency 5000");
    server.serve_until_traced();
    killpg(id_of(&recorder), Signal::SIGINT).unwrap();
    let output = recorder.wait_with_output().unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("wrote"), "{}", text(&output.stderr));
    server.sandbox.trace();
    server.assert_unharmed();
}

#[test]
fn a_server_serves_on_after_the_recorder_is_killed() {
    let mut server = Server::start();
    for _ in 0..5 {
        let mut recorder = server.start_recorder("--frequency 20000");
        server.serve_until_traced();
        killpg(id_of(&recorder), Signal::SIGKILL).unwrap();
        server.request();
        // This also waits for the sampling process, which has the same standard error.
        recorder.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(recorder.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
    assert!(!server.sandbox.path("perf.data").exists());
    server.assert_unharmed();
}

#[test]
fn a_server_serves_on_while_the_recorder_is_stopped() {
    let mut server = Server::start();
    let mut recorder = server.start_recorder("--frequency 20000");
    server.serve_until_traced();
    kill(id_of(&recorder), Signal::SIGSTOP).unwrap();
    for _ in 0..20 {
        server.request();
    }
    // Threads that have gone idle are let go, so that a debugger could attach.
    wait_until(|| !server.is_traced());
    kill(id_of(&recorder), Signal::SIGCONT).unwrap();

    // The end of the server ends the recording.
    assert!(server.process.wait().unwrap().success());
    assert!(recorder.wait().unwrap().success());
    assert!(!server.sandbox.trace().samples.is_empty());
}

#[test]
fn a_long_recording_shows_progress_on_a_terminal() {
    let server = Server::start();
    let process = server.process.id().to_string();
    let words = ["./scenarios", "on_terminal", PROFGEN, "record", "--pid", &process, "--duration", "4"];
    let screen = succeed(&mut server.sandbox.command(&words)).stdout;
    assert!(text(&screen).contains(" of 4 s, 0 samples"), "{}", text(&screen));
    server.assert_unharmed();
}
