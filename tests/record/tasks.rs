//! Threads, processes and the code that they map.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use object::Object;

use crate::perf_data::Trace;
use crate::sandbox::{PROFGEN, Sandbox, succeed, text};

/// The process and thread that ran each of the three work functions.
fn workers(sandbox: &Sandbox, trace: &Trace) -> [(u32, u32); 3] {
    let symbols = sandbox.symbols("scenarios");
    ["work_a", "work_b", "work_c"].map(|name| {
        let tasks: HashSet<_> = trace.samples_in(&symbols[name]).iter().map(|s| (s.process, s.thread)).collect();
        assert_eq!(tasks.len(), 1, "{name}");
        tasks.into_iter().next().unwrap()
    })
}

#[test]
fn every_thread_is_sampled_even_after_the_leader_has_ended() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("./scenarios threads");
    let workers = workers(&sandbox, &trace);
    assert_eq!(HashSet::from(workers).len(), 3);
    for (process, thread) in workers {
        assert_eq!((process, trace.parents[&thread]), (workers[0].0, workers[0].0));
        assert!(trace.exited.contains(&thread));
    }
}

#[test]
fn children_and_orphans_are_sampled() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("./scenarios forks");
    let [(parent, _), (child, _), (orphan, _)] = workers(&sandbox, &trace);
    assert_eq!(HashSet::from([parent, child, orphan]).len(), 3);
    assert_eq!(trace.parents[&child], parent);
}

const EXEC_FROM_THREAD: &str = "--frequency 5000 ./scenarios exec_from_thread ./successor work 1";

fn sandbox_with_successor() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("scenarios.c", "successor", &["-no-pie", "-pthread", "-ldl", "-lutil"]);
    sandbox
}

#[test]
fn exec_by_one_of_several_threads_replaces_the_mappings() {
    let sandbox = sandbox_with_successor();
    let trace = sandbox.record(EXEC_FROM_THREAD);
    assert_eq!(trace.execs, ["scenarios", "successor"]);
    // Both programs lie at the same addresses.
    let symbols = sandbox.symbols("scenarios");
    for (function, program) in [("work_b", "scenarios"), ("work_a", "successor")] {
        let files: HashSet<_> = trace.samples_in(&symbols[function]).iter().map(|s| s.file.clone()).collect();
        assert_eq!(files, HashSet::from([sandbox.path(program)]));
    }
}

/// A recorder that competes for a processor often attaches to a thread just as `exec` renumbers it.
#[test]
fn sampling_goes_on_after_an_exec_under_load() {
    let sandboxes = [(); 6].map(|()| sandbox_with_successor());
    std::thread::scope(|scope| {
        for sandbox in &sandboxes {
            scope.spawn(|| assert_eq!(sandbox.record(EXEC_FROM_THREAD).execs, ["scenarios", "successor"]));
        }
    });
}

/// An `exec` that ends other threads can cancel a pending stop. Among so many, some meet one.
#[test]
fn sampling_goes_on_after_many_execs() {
    let sandbox = Sandbox::new();
    for thread in ["leader", "other"] {
        let trace = sandbox.record(&format!("--frequency 5000 ./scenarios exec_chain 200 {thread}"));
        assert!(!trace.samples_in(&sandbox.symbols("scenarios")["work_a"]).is_empty(), "{thread}");
    }
}

#[test]
fn a_process_is_reported_while_another_traces_it_and_sampled_afterwards() {
    let sandbox = Sandbox::new();
    let output = succeed(&mut sandbox.recorder("./scenarios traced_for_a_while"));
    assert!(text(&output.stderr).contains("stops were refused"), "{}", text(&output.stderr));
    let (trace, symbols) = (sandbox.trace(), sandbox.symbols("scenarios"));
    assert_eq!(["work_b", "work_a"].map(|name| trace.samples_in(&symbols[name]).is_empty()), [true, false]);
}

#[test]
fn libraries_that_come_and_go_have_mappings_and_build_ids() {
    let sandbox = Sandbox::new();
    sandbox.compile("plugin.c", "first.so", &["-shared", "-fPIC"]);
    sandbox.compile("plugin.c", "second.so", &["-shared", "-fPIC", "-Wl,--build-id=md5"]);
    let trace = sandbox.record("./scenarios plugins ./first.so ./second.so");

    let libraries = ["first.so", "second.so"].map(|name| sandbox.path(name));
    let mut order: Vec<_> = trace.samples.iter().map(|s| s.file.clone()).filter(|f| libraries.contains(f)).collect();
    order.dedup();
    assert_eq!(order, libraries);
    for path in libraries.into_iter().chain([sandbox.path("scenarios")]) {
        let bytes = fs::read(&path).unwrap();
        assert_eq!(trace.build_ids[&path], object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap());
    }
}

#[test]
fn recording_needs_no_privilege() {
    const NOBODY: u32 = 65534;
    let sandbox = Sandbox::new();
    // The build directory may be closed to other users.
    succeed(&mut sandbox.command(&["install", "-m", "755", PROFGEN, "profgen"]));
    fs::set_permissions(sandbox.path("."), fs::Permissions::from_mode(0o777)).unwrap();
    let mut recorder = sandbox.command(&["./profgen", "record", "./scenarios", "work", "1"]);
    if fs::metadata(sandbox.path("profgen")).unwrap().uid() == 0 {
        recorder.uid(NOBODY).gid(NOBODY);
    }
    succeed(&mut recorder);
    assert!(!sandbox.trace().samples.is_empty());
}
