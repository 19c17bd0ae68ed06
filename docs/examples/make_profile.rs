//! What a build system would do: make a profile from a trace on standard input, and give up after a time limit.
//!
//! ```sh
//! cargo run --no-default-features --example make_profile -- testdata/demo/demo demo.prof < testdata/demo/perf.data
//! ```

use std::fs::File;
use std::process::ExitCode;
use std::time::Duration;

use profgen::{Cancellation, ErrorKind, Format, Generator, Profile, Progress, Settings};

const TIME_LIMIT: Duration = Duration::from_secs(600);

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [binary, output] = &arguments[..] else {
        eprintln!("usage: make_profile BINARY PROFILE < TRACE");
        return ExitCode::FAILURE;
    };
    let error = match make_profile(binary).and_then(|profile| profile.write(Format::Extbinary, File::create(output)?)) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) => error,
    };
    match error.kind() {
        // A build can go on without a profile.
        ErrorKind::Cancelled | ErrorKind::Empty => {
            eprintln!("no profile this time: {error}");
            return ExitCode::SUCCESS;
        }
        ErrorKind::Mismatch => eprintln!("the trace is stale, so record again: {error}"),
        _ => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

fn make_profile(binary: &str) -> Result<Profile, profgen::Error> {
    let cancellation = Cancellation::default();
    let timer = cancellation.clone();
    std::thread::spawn(move || {
        std::thread::sleep(TIME_LIMIT);
        timer.cancel();
    });

    let mut settings = Settings::default();
    settings.ignore_stacks = true;
    let (profile, outcome) = Generator::new(binary)
        .trace_reader("standard input", std::io::stdin().lock())
        .settings(settings)
        .cancelled_by(&cancellation)
        .on_progress(|progress| {
            if let Progress::Stage(name) = progress {
                eprintln!("{name}");
            }
        })
        .run()?;

    for warning in outcome.warnings() {
        eprintln!("warning: {warning}");
    }
    println!("used {} of {} samples", outcome.samples_used(), outcome.samples_read());
    for function in profile.functions().iter().take(3) {
        println!("{:>10}  {}", function.total(), function.name().escape_ascii());
    }
    Ok(profile)
}
