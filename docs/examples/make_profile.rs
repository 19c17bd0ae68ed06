//! Writes a profile through the library, and shows each stage and warning.
//!
//! ```sh
//! cargo run --example make_profile -- testdata/demo/demo testdata/demo/perf.data demo.prof
//! ```

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [binary, trace, profile] = &arguments[..] else {
        eprintln!("usage: make_profile BINARY TRACE PROFILE");
        return ExitCode::FAILURE;
    };
    let job = profgen::Job::new(binary).perf(trace).output(profile);
    match job.run_observed(|stage| println!("{} took {:.3} s", stage.name(), stage.seconds())) {
        Ok(outcome) => {
            outcome.warnings().for_each(|warning| eprintln!("warning: {warning}"));
            println!("used {} of {} samples", outcome.samples_used(), outcome.samples_read());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
