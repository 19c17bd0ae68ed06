//! Uses every public item of the first release as a program of that time could. It must compile and pass unchanged.

use std::error::Error as StdError;
use std::ffi::OsString;
use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::process::ExitCode;

use profgen::{Error, Format, Job, Outcome, Stage};

fn is_plain_data<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + 'static>() {}

#[test]
fn the_types_keep_their_traits() {
    fn error<T: StdError + Display + From<std::io::Error> + From<gimli::Error> + From<object::Error>>() {}
    fn format<T: Copy + Eq + clap::ValueEnum>() {}
    fn stage<T: Clone + Display + serde::Serialize>() {}
    fn job<T: Clone>() {}

    is_plain_data::<(Error, Format, Job, Outcome, Stage)>();
    error::<Error>();
    format::<Format>();
    stage::<Stage>();
    job::<Job>();
    let _: fn() -> ExitCode = profgen::run_command;
    assert_eq!(<Format as clap::ValueEnum>::from_str("text", false), Ok(Format::Text));
}

#[test]
fn a_job_writes_each_format() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile");
    for (format, name) in [(Format::Text, "txt"), (Format::Binary, "binary"), (Format::Extbinary, "extbinary")] {
        let job = Job::new("testdata/demo/demo").perf("testdata/demo/perf.script").output("replaced").output(&path);
        let job = job
            .format(Format::Text)
            .format(format)
            .flag("--ignore-stack-samples")
            .flag(OsString::from("--llvm-compat"));
        let outcome: Outcome = job.run().unwrap();
        assert!(std::fs::read(&path).unwrap() == std::fs::read(format!("testdata/demo/expected/flat.{name}")).unwrap());
        assert_eq!((outcome.samples_read(), outcome.samples_used()), (300, 269));
        assert_eq!(outcome.warnings().collect::<Vec<&str>>(), [""; 0]);
        assert!(outcome.to_string().starts_with("samples  300 read, 269 used"), "{outcome}");
    }
}

#[test]
fn a_job_reports_its_stages() {
    let job = Job::new("testdata/demo/demo").perf("testdata/demo/perf.data").output("/dev/null");
    let mut stages: Vec<Stage> = Vec::new();
    job.run_observed(|stage: &Stage| stages.push(stage.clone())).unwrap();
    let names: Vec<&str> = stages.iter().map(Stage::name).collect();
    assert_eq!(names, ["open", "aggregate", "symbolize", "generate", "refine", "write"]);
    assert!(stages.iter().map(Stage::seconds).sum::<f64>() > 0.0);
}

#[test]
fn an_error_names_the_file_and_the_fix() {
    let error: Error = Job::new("testdata/demo/demo").perf("absent").output("/dev/null").run().unwrap_err();
    assert!(error.to_string().starts_with("absent: ") && error.to_string().contains("\n  fix: "), "{error}");
    assert!(Job::new("demo").flag("--no-such-flag").run().unwrap_err().to_string().contains("--no-such-flag"));
}
