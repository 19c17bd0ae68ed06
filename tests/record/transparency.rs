//! The program behaves as it does without the recorder. Most scenarios check that themselves.

use std::fs::{self, File};
use std::io::{Read, Write, read_to_string};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sandbox::{PROFGEN, Sandbox, succeed, text};

#[test]
fn streams_and_exit_code_pass_through() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("input"), "in\n").unwrap();
    let mut recorder = sandbox.recorder("--quiet -- sh -c");
    recorder
        .arg("cat; ./scenarios work 1; echo problem >&2; exit 42")
        .stdin(File::open(sandbox.path("input")).unwrap());
    let output = recorder.output().unwrap();
    assert_eq!((text(&output.stdout), text(&output.stderr)), ("in\ndone\n", "problem\n"));
    assert_eq!(output.status.code(), Some(42));
}

#[test]
fn death_by_a_signal_passes_through() {
    let sandbox = Sandbox::new();
    for signal in [libc::SIGSEGV, libc::SIGKILL, libc::SIGPIPE, libc::SIGRTMIN() + 1] {
        let output = sandbox.recorder(&format!("./scenarios die_of_signal {signal}")).output().unwrap();
        assert_eq!(output.status.signal(), Some(signal));
        sandbox.trace();
    }
}

#[test]
fn sigpipe_keeps_its_inherited_disposition() {
    let sandbox = Sandbox::new();
    for trap in ["trap '' PIPE", "trap - PIPE"] {
        let script = format!("{trap}; exec \"$@\" grep SigIgn /proc/self/status");
        let [plain, recorded] = [&[][..], &[PROFGEN, "record"]]
            .map(|recorder| succeed(sandbox.command(&["sh", "-c", &script, "sh"]).args(recorder)).stdout);
        assert_eq!(text(&recorded), text(&plain));
    }
}

#[test]
fn signal_state_and_descriptors_are_inherited_unchanged() {
    let sandbox = Sandbox::new();
    for inspect in [&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"][..], &["ls", "/proc/self/fd"]] {
        let [plain, recorded] = [&[][..], &[PROFGEN, "record"]].map(|recorder| {
            succeed(sandbox.command(&["./scenarios", "with_unusual_signals"]).args(recorder).args(inspect)).stdout
        });
        assert_eq!(text(&plain), text(&recorded));
    }
}

#[test]
fn each_signal_arrives_once() {
    assert!(!Sandbox::new().record("--frequency 10000 ./scenarios signals").samples.is_empty());
}

#[test]
fn a_stopped_process_stays_stopped() {
    assert!(!Sandbox::new().record("--frequency 10000 ./scenarios job_control").samples.is_empty());
}

#[test]
fn blocking_calls_do_not_fail() {
    Sandbox::new().record("--frequency 10000 ./scenarios blocking_calls");
}

#[test]
fn transfers_are_not_cut_short() {
    Sandbox::new().record("--frequency 10000 ./scenarios transfers");
}

#[test]
fn transfers_from_files_and_into_several_buffers_are_not_cut_short() {
    Sandbox::new().record("--frequency 10000 ./scenarios other_transfers");
}

#[test]
fn batches_of_messages_are_not_cut_short() {
    Sandbox::new().record("--frequency 10000 ./scenarios batches");
}

#[test]
fn ignored_signals_interrupt_nothing() {
    Sandbox::new().record("--frequency 20000 ./scenarios ignored_signals");
}

#[test]
fn io_uring_waits_for_its_completions() {
    let sandbox = Sandbox::new();
    sandbox.compile("io_uring.c", "io_uring", &[]);
    let alone = succeed(&mut sandbox.command(&["./io_uring", "1"]));
    if !alone.stdout.is_empty() {
        // Unlike `eprintln!`, this is shown for a test that passes.
        std::io::stderr().write_all(b"not tested: this system forbids io_uring\n").unwrap();
    }
    sandbox.record("--frequency 10000 ./io_uring 3000");
}

#[test]
fn a_program_with_leak_sanitizer_is_left_unsampled_with_a_warning() {
    let sandbox = Sandbox::new();
    // The sanitizer's runtime is not part of every C compiler. The recorder goes by this symbol of it.
    sandbox.compile("scenarios.c", "sanitized", &["-pthread", "-ldl", "-lutil", "-Wl,--defsym=__lsan_init=main"]);
    let output = succeed(sandbox.recorder("sh -c").arg("./sanitized work 1; ./scenarios work 1"));
    assert!(text(&output.stderr).contains("sanitized was not sampled, because LeakSanitizer"));
    let files: Vec<_> = sandbox.trace().samples.into_iter().map(|sample| sample.file).collect();
    assert!(files.contains(&sandbox.path("scenarios")) && !files.contains(&sandbox.path("sanitized")));
}

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_the_recorder_or_to_its_group() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.recorder("--quiet ./scenarios count_real_time_signals");
    let mut recorder = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    recorder.stdout.take().unwrap().read_exact(&mut [0; "ready\n".len()]).unwrap();
    let (counted, last, id) = (libc::SIGRTMIN() + 1, libc::SIGRTMIN() + 2, recorder.id());
    let script = format!("kill -{counted} -{id}; kill -{counted} {id}; kill -{counted} -{id}; kill -{last} {id}");
    succeed(&mut sandbox.command(&["sh", "-c", &script]));
    assert_eq!(recorder.wait().unwrap().code(), Some(3));
}

#[test]
fn a_job_reads_its_terminal_stops_and_continues_even_in_a_group_of_its_own() {
    let sandbox = Sandbox::new();
    for program in [&["./scenarios", "answer"][..], &["./scenarios", "answer", "in_own_group"]] {
        for recorder in [&[][..], &[PROFGEN, "record"]] {
            let output = succeed(sandbox.command(&["./scenarios", "as_job"]).args(recorder).args(program));
            assert_eq!(text(&output.stdout), "stopped\nsignal 2\n");
        }
    }
}

#[test]
fn ctrl_c_reaches_the_program_once_and_leaves_a_valid_file() {
    for (scenario, ending) in [("serve", "signal 2\n"), ("count_interrupts", "exit 1\n")] {
        let sandbox = Sandbox::new();
        let output =
            succeed(sandbox.command(&["./scenarios", "with_ctrl_c", PROFGEN, "record", "./scenarios"]).arg(scenario));
        assert_eq!(text(&output.stdout), ending);
        assert!(!sandbox.trace().samples.is_empty());
    }
}

#[test]
fn a_signal_to_the_recorder_goes_to_the_program() {
    let sandbox = Sandbox::new();
    let (mut recorder, _output) = sandbox.serve("--quiet");
    let _input = recorder.stdin.take();
    kill(Pid::from_raw(recorder.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(recorder.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(!sandbox.trace().samples.is_empty());
}

#[test]
fn a_killed_recorder_leaves_the_program_running_and_the_old_file_intact() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("perf.data"), "earlier").unwrap();
    // At this frequency the program is stopped for most of the time, so most kills find it stopped.
    for _ in 0..4 {
        let (mut recorder, output) = sandbox.serve("--frequency 20000");
        std::thread::sleep(std::time::Duration::from_millis(20));
        // The program must not end before the recorder has died, or there would be a whole recording to write.
        let input = recorder.stdin.take();
        recorder.kill().unwrap();
        assert_eq!(recorder.wait().unwrap().signal(), Some(libc::SIGKILL));
        drop(input);
        assert_eq!(read_to_string(output).unwrap(), "done\n");
    }
    assert_eq!(fs::read(sandbox.path("perf.data")).unwrap(), b"earlier");
}
