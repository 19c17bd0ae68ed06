//! Generates a large service's binary, streams a trace of it into profgen, and reports the shape and the cost.
//!
//! `tools/service/run` builds and runs it. `docs/testing.md` has the method.

mod generator;

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};

use clap::Parser;

use generator::Service;
use generator::trace::Format;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Generates a large service and a trace of it, and measures profgen on them
#[derive(Parser)]
#[command(name = "tools/service/run")]
struct Options {
    /// The share of 43 million probes and 800 million sampled branches
    #[arg(long, default_value_t = 1.0)]
    scale: f64,

    /// Decides the binary and the trace
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Where the binary and the profiles go [default: target/service]
    #[arg(long)]
    folder: Option<PathBuf>,

    /// The command to measure [default: the one that was built with this tool]
    #[arg(long, value_name = "PATH")]
    profgen: Option<PathBuf>,

    /// Make `perf script` text in place of perf.data
    #[arg(long)]
    text: bool,

    /// Write the trace to this file, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["compare", "profgen", "flags"])]
    save_trace: Option<PathBuf>,

    /// Also run this release of llvm-profgen, and fail unless it gives the same profile
    #[arg(long, value_name = "RELEASE")]
    compare: Option<u32>,

    /// More flags for profgen, and for llvm-profgen
    #[arg(last = true)]
    flags: Vec<String>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("service: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if !generator::SCALES.contains(&options.scale) {
        return Err(format!("--scale must be in {:?}", generator::SCALES).into());
    }
    // This program is target/PROFILE/examples/service.
    let this_program = std::env::current_exe()?;
    let profgen = options.profgen.clone().unwrap_or_else(|| this_program.with_file_name("../profgen"));
    let folder = options.folder.clone().unwrap_or_else(|| this_program.with_file_name("../../service"));
    fs::create_dir_all(&folder)?;
    let folder = folder.canonicalize()?;
    let binary = folder.join("service");

    let service = Service::generate(options.scale, options.seed, &binary)?;
    println!("{}", service.shape);
    let format = if options.text { Format::Text } else { Format::PerfData };
    if let Some(path) = &options.save_trace {
        println!("{}", service.write_trace(format, File::create(path)?)?);
        return Ok(());
    }

    let ours = Run { name: "profgen", program: &profgen, binary: &binary, options };
    let compat = options.compare.map(|release| format!("--llvm-compat={release}"));
    let mut child = ours.start(["--perf=-".to_owned(), "--time".to_owned()].into_iter().chain(compat))?;
    let shape = service.write_trace(format, child.stdin.take().expect("a pipe"));
    // A broken pipe is only the echo of profgen's own error.
    let cost = ours.finish(child)?;
    println!("{}\n{cost}", shape?);

    if let Some(release) = options.compare {
        let script = folder.join("perf.script");
        service.write_trace(Format::Text, File::create(&script)?)?;
        let program = PathBuf::from(format!("llvm-profgen-{release}"));
        let theirs = Run { name: "llvm-profgen", program: &program, binary: &binary, options };
        println!("{}", theirs.finish(theirs.start([format!("--perfscript={}", script.display())])?)?);
        if fs::read(ours.profile())? != fs::read(theirs.profile())? {
            return Err(format!("{} differs from {}", ours.profile().display(), theirs.profile().display()).into());
        }
        println!("the profiles are the same");
    }
    Ok(())
}

/// One tool's run under `/usr/bin/time`. A direct child would inherit this program's peak RSS.
struct Run<'a> {
    name: &'static str,
    program: &'a Path,
    binary: &'a Path,
    options: &'a Options,
}

impl Run<'_> {
    fn profile(&self) -> PathBuf {
        self.binary.with_file_name(format!("{}.prof", self.name))
    }

    fn cost_file(&self) -> PathBuf {
        self.binary.with_file_name(format!("{}.time", self.name))
    }

    fn start(&self, flags: impl IntoIterator<Item = String>) -> Result<Child> {
        let mut command = Command::new("/usr/bin/time");
        command.arg("--format=peak RSS %M KiB, %e s wall, %U s user, %S s system");
        command.arg("--output").arg(self.cost_file());
        command.arg(self.program).arg("--binary").arg(self.binary).arg("--output").arg(self.profile());
        if self.options.compare.is_some() {
            // Equal extbinary profiles can differ as bytes.
            command.arg("--format=text");
        }
        command.args(flags).args(&self.options.flags).stdin(Stdio::piped());
        command.spawn().map_err(|error| format!("cannot run /usr/bin/time: {error}").into())
    }

    /// Waits for the run, and returns a line that gives its cost.
    fn finish(&self, mut child: Child) -> Result<String> {
        let status = child.wait()?;
        if !status.success() {
            return Err(format!("{} failed with {status}", self.name).into());
        }
        Ok(format!("{:<12} {}", self.name, fs::read_to_string(self.cost_file())?.trim_end()))
    }
}
