//! The typed library, against llvm-profgen's profiles of the demo.

use std::io::{self, Read};
use std::rc::Rc;

use profgen::{
    Cancellation, ErrorKind, Format, Function, Generator, LlvmRelease, Location, Profile, Progress, Settings,
};

const DEMO: &str = "testdata/demo/demo";

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("testdata/{name}")).unwrap()
}

fn text_of(profile: &Profile) -> String {
    let mut text = Vec::new();
    profile.write(Format::Text, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn demo() -> Generator<'static> {
    Generator::new(DEMO).trace_file("testdata/demo/perf.data")
}

fn with(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

#[test]
fn each_setting_gives_the_profile_of_its_flag() {
    let probes = || Generator::new("testdata/probes/machine").trace_file("testdata/probes/perf.script");
    for (generator, settings, expected) in [
        (demo(), Settings::default(), "demo/expected/cs.txt"),
        (demo(), with(|settings| settings.ignore_stacks = true), "demo/expected/flat.txt"),
        (demo(), with(|settings| settings.keep_contexts = true), "demo/expected/contexts.txt"),
        (demo(), with(|settings| settings.pids = vec![4242]), "demo/expected/cs.txt"),
        (probes(), with(|settings| settings.llvm_compat = Some(LlvmRelease::V22)), "probes/expected/cs.txt"),
        (probes(), with(|settings| settings.ignore_probes = true), "probes/expected/line-cs.txt"),
    ] {
        let (profile, _) = generator.settings(settings).run().unwrap();
        assert_eq!(text_of(&profile).as_bytes(), read(expected), "{expected}");
    }
}

/// An `Rc` cannot leave its thread.
struct Local<'a>(Rc<()>, &'a [u8]);

impl Read for Local<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        assert_eq!(Rc::strong_count(&self.0), 1);
        self.1.read(buffer)
    }
}

#[test]
fn readers_may_borrow_and_mix_with_files() {
    let (text, data) = (read("demo/perf.script"), read("demo/perf.data"));
    let (profile, _) = Generator::new(DEMO).trace_reader("text", Local(Rc::new(()), &text)).run().unwrap();
    assert_eq!(text_of(&profile).as_bytes(), read("demo/expected/cs.txt"));
    let (_, outcome) = demo().trace_reader("text", &text[..]).trace_reader("data", &data[..]).run().unwrap();
    assert_eq!(outcome.samples_read(), 900);
}

struct Failing;

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the network is down"))
    }
}

#[test]
fn errors_have_kinds() {
    let text = read("demo/perf.script");
    let endless = io::repeat(b'7');
    let stale = String::from_utf8(text.clone()).unwrap().replacen("fe:00 1000 0]", "<0123456789abcdef>]", 1);
    for (generator, kind, words) in [
        (Generator::new(DEMO), ErrorKind::Settings, "no trace"),
        (Generator::new("Cargo.toml").trace_reader("unread", io::repeat(0)), ErrorKind::Binary, "Cargo.toml"),
        (Generator::new(DEMO).trace_file("absent"), ErrorKind::Input, "absent"),
        (Generator::new(DEMO).trace_reader("remote", text.chain(Failing)), ErrorKind::Input, "network is down"),
        (Generator::new(DEMO).trace_reader("stale", stale.as_bytes()), ErrorKind::Mismatch, "build ID"),
        (Generator::new(DEMO).trace_reader("endless", endless), ErrorKind::Limit, "endless: line 1"),
        (demo().settings(with(|settings| settings.pids = vec![1])), ErrorKind::Empty, "process 1"),
    ] {
        let error = generator.run().unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
    let (profile, _) = demo().run().unwrap();
    assert_eq!(profile.write(Format::Text, &mut [0; 10][..]).unwrap_err().kind(), ErrorKind::Output);
}

#[test]
fn progress_names_the_stages_and_the_bytes() {
    let mut seen = Vec::new();
    demo().on_progress(|progress| seen.push(progress)).run().unwrap();
    assert!(seen.iter().any(|progress| matches!(progress, Progress::Trace { total: Some(1..), .. })));
    seen.retain(|progress| matches!(progress, Progress::Stage(_)));
    assert_eq!(seen, ["open", "aggregate", "symbolize", "generate", "refine"].map(Progress::Stage));
}

/// The trace never ends, so only cancelling can end the run.
#[test]
fn a_run_can_be_cancelled_while_it_reads() {
    let cancellation = Cancellation::default();
    let cancel_when_reading = |progress| {
        if matches!(progress, Progress::Trace { .. }) {
            cancellation.cancel();
        }
    };
    let generator = Generator::new(DEMO).trace_reader("blank lines", io::repeat(b'\n'));
    let error = generator.on_progress(cancel_when_reading).cancelled_by(&cancellation).run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
}

#[test]
fn a_profile_is_read_and_written_in_every_format() {
    let expected = read("demo/expected/flat.txt");
    for (name, format) in [("txt", Format::Text), ("binary", Format::Binary), ("extbinary", Format::Extbinary)] {
        let stored = read(&format!("demo/expected/flat.{name}"));
        let profile = Profile::read(&stored[..]).unwrap();
        assert_eq!(text_of(&profile).as_bytes(), expected);
        let mut written = Vec::new();
        profile.write(format, &mut written).unwrap();
        assert!(written == stored, "{name}");
    }
    assert_eq!(Profile::read(&expected[..expected.len() - 1]).unwrap_err().kind(), ErrorKind::Input);
}

fn at(line: u32, discriminator: u32) -> Location {
    Location { line, discriminator }
}

#[test]
fn a_nested_profile_is_walked() {
    let text = "small:5:1\n 1: 5\nmain:100:2\n 1: 7\n 2.3: 9 small:4 other:5\n 4: helper:60\n  1: 60\n";
    let profile = Profile::read(text.as_bytes()).unwrap();
    let [main, small] = profile.functions()[..] else { panic!("two functions") };
    assert_eq!((main.name(), main.total(), main.head()), (&b"main"[..], 100, 2));
    assert_eq!(small.name(), b"small");
    assert_eq!(main.counts().collect::<Vec<_>>(), [(at(1, 0), 7), (at(2, 3), 9)]);
    let calls: Vec<_> = main.calls().iter().map(|call| (call.location, call.callee, call.count)).collect();
    assert_eq!(calls, [(at(2, 3), &b"other"[..], 5), (at(2, 3), b"small", 4)]);
    let [(call, helper)] = main.inlinees()[..] else { panic!("one inlinee") };
    assert_eq!((call, helper.name(), helper.total()), (at(4, 0), &b"helper"[..], 60));
    assert_eq!(helper.callers(), [(&b"main"[..], at(4, 0))]);
}

#[test]
fn contexts_are_told_apart_by_their_callers() {
    let profile = Profile::read(&b"[main:1 @ a:2.1 @ leaf]:30:3\n 1: 30\n[main:2 @ leaf]:40:4\n 1: 40\n"[..]).unwrap();
    let callers: Vec<_> = profile.functions().iter().map(Function::callers).collect();
    assert_eq!(callers, [vec![(&b"main"[..], at(2, 0))], vec![(b"main", at(1, 0)), (b"a", at(2, 1))]]);
}
