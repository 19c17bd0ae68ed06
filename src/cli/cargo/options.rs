//! Takes the command line of `cargo profgen`, and gives the arguments for each run of cargo.
//!
//! Features and the profile go into symbols' names, so both builds must get the same ones. Only the choice of targets
//! may differ. That is why cargo's options are parsed here, and not passed on as they come.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum, value_parser};

const EXAMPLES: &str = "\
Examples:
  cargo profgen run -- typical-input      # leaves the program in target/profgen/optimized/release
  cargo profgen bench -p parser
  cargo profgen optimize --sample-profile app.prof

The first three commands take all four steps. Each of the others takes one.";

/// Builds a Rust package with sample PGO: build, record, generate and optimize
#[derive(Parser)]
#[command(name = super::NAME, bin_name = "cargo profgen", version, after_help = EXAMPLES)]
#[command(disable_help_subcommand = true, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    All(Workload<ProfileOption>),
    /// Only build for profiling
    Build {
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        cargo: CargoOptions,
    },
    /// Only record a run, tests or benchmarks, once they are built for profiling
    Record {
        #[command(subcommand)]
        workload: Workload<RecordingOption>,
    },
    /// Only turn recordings of the build for profiling into a profile
    Generate {
        /// perf.data or `perf script` text; may repeat [default: target/profgen/perf.data]
        #[arg(long, value_name = "FILE", num_args = 1..)]
        perf: Vec<PathBuf>,
        #[command(flatten)]
        profile: ProfileOption,
        #[command(flatten)]
        workspace: WorkspaceOptions,
    },
    /// Only build with the profile
    Optimize {
        #[command(flatten)]
        profile: ProfileOption,
        /// Do not build for profiling to check and mend the profile's symbols
        #[arg(long)]
        keep_symbols: bool,
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        cargo: CargoOptions,
    },
}

/// What is recorded. `T` holds the options for the file that the command ends with.
#[derive(Subcommand)]
pub enum Workload<T: Args> {
    /// Train on a binary or an example, as `cargo run` starts it
    Run {
        #[command(flatten)]
        common: WorkloadOptions<T>,
        /// The binary to run
        #[arg(long, value_name = "NAME", conflicts_with = "example", help_heading = TARGETS)]
        bin: Option<String>,
        /// The example to run
        #[arg(long, value_name = "NAME", help_heading = TARGETS)]
        example: Option<String>,
        /// Arguments for the program
        #[arg(value_name = "ARGS", trailing_var_arg = true, help_heading = "Arguments")]
        arguments: Vec<OsString>,
    },
    /// Train on tests, as `cargo test` runs them, but without doctests
    Test(HarnessOptions<T>),
    /// Train on benchmarks, as `cargo bench` runs them
    Bench(HarnessOptions<T>),
}

#[derive(Args)]
pub struct WorkloadOptions<T: Args> {
    #[command(flatten)]
    extra: T,
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    cargo: CargoOptions,
}

#[derive(Args)]
pub struct HarnessOptions<T: Args> {
    /// Run only those whose names hold this
    #[arg(value_name = "FILTER")]
    filter: Option<OsString>,
    /// Arguments for the harness
    #[arg(value_name = "ARGS", last = true)]
    arguments: Vec<OsString>,
    /// Run all of them, even after one has failed
    #[arg(long)]
    no_fail_fast: bool,
    #[command(flatten)]
    common: WorkloadOptions<T>,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Args)]
pub struct ProfileOption {
    /// The profile's file [default: target/profgen/sample.prof]
    #[arg(long, value_name = "FILE")]
    pub sample_profile: Option<PathBuf>,
}

#[derive(Args)]
pub struct RecordingOption {
    /// The file to write [default: target/profgen/perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Recording")]
pub struct SamplingOptions {
    /// What takes the samples [default: perf where it has branch records, else software]
    #[arg(long, value_enum, value_name = "KIND")]
    pub sampler: Option<SamplerKind>,
    /// For perf: the taken branches between two samples [default: 100003]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1000..))]
    pub period: Option<u64>,
    /// For software: the stops per second of each thread's CPU time [default: 1000]
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=20_000))]
    pub frequency: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SamplerKind {
    Perf,
    Software,
}

const TARGETS: &str = "Targets, as in cargo";
const CARGO: &str = "Options of cargo";

/// The options that every run of cargo gets, also where it builds nothing.
#[derive(Args, Default)]
#[command(next_help_heading = CARGO)]
pub struct WorkspaceOptions {
    /// The path to Cargo.toml
    #[arg(long, value_name = "PATH")]
    pub manifest_path: Option<PathBuf>,
    /// The folder in which `profgen` is made [default: cargo's]
    #[arg(long, value_name = "DIR")]
    pub target_dir: Option<PathBuf>,
    /// Override a value of cargo's configuration; may repeat
    #[arg(long, value_name = "KEY=VALUE|PATH")]
    config: Vec<String>,
    /// Leave Cargo.lock as it is
    #[arg(long)]
    locked: bool,
    /// Do not use the network
    #[arg(long)]
    offline: bool,
    /// Both --locked and --offline
    #[arg(long)]
    frozen: bool,
    /// Whether cargo colors its messages
    #[arg(long, value_name = "WHEN", value_parser = ["auto", "always", "never"])]
    color: Option<String>,
    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
}

/// The options that both builds get.
#[derive(Args, Default)]
#[command(next_help_heading = CARGO)]
pub struct CargoOptions {
    /// The package; may repeat
    #[arg(short, long, value_name = "SPEC")]
    pub package: Vec<String>,
    /// Features to turn on; may repeat
    #[arg(short = 'F', long, value_name = "FEATURES")]
    pub features: Vec<String>,
    /// Turn on all features
    #[arg(long)]
    pub all_features: bool,
    /// Turn off the default features
    #[arg(long)]
    pub no_default_features: bool,
    /// Cargo's profile [default: release]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// The same as the default of --profile
    #[arg(short, long, conflicts_with = "profile")]
    pub release: bool,
    /// The platform to build for
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
    /// The number of parallel jobs
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    pub jobs: Option<String>,
    /// Have cargo print its commands
    #[arg(short, long, action = ArgAction::Count, conflicts_with = "quiet")]
    pub verbose: u8,
    /// An unstable option of cargo; may repeat
    #[arg(short = 'Z', value_name = "FLAG")]
    pub unstable: Vec<String>,
    #[command(flatten)]
    pub workspace: WorkspaceOptions,
}

#[derive(Args)]
#[command(next_help_heading = TARGETS)]
pub struct Targets {
    /// All packages of the workspace
    #[arg(long)]
    workspace: bool,
    /// Leave this package out of --workspace; may repeat
    #[arg(long, value_name = "SPEC", requires = "workspace")]
    exclude: Vec<String>,
    /// The library
    #[arg(long)]
    lib: bool,
    /// This binary; may repeat
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,
    /// All binaries
    #[arg(long)]
    bins: bool,
    /// This example; may repeat
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,
    /// All examples
    #[arg(long)]
    examples: bool,
    /// This integration test; may repeat
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    /// All tests
    #[arg(long)]
    tests: bool,
    /// This benchmark; may repeat
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,
    /// All benchmarks
    #[arg(long)]
    benches: bool,
    /// All of these
    #[arg(long)]
    all_targets: bool,
}

/// A workload as cargo is told to build it, to run it, and to build what it trains.
pub struct Training<T> {
    pub build_subcommand: &'static str,
    pub build_arguments: Vec<String>,
    pub run_subcommand: &'static str,
    pub run_arguments: Vec<OsString>,
    pub optimized_targets: Vec<String>,
    pub sampling: SamplingOptions,
    pub cargo: CargoOptions,
    pub extra: T,
}

/// Exits after help or a wrong argument.
pub fn parse(arguments: impl Iterator<Item = OsString>) -> Command {
    let mut arguments = arguments.peekable();
    // cargo repeats the name of its subcommand.
    arguments.next_if(|word| word == "profgen");
    Arguments::parse_from(std::iter::once(super::NAME.into()).chain(arguments)).command
}

impl<T: Args> Workload<T> {
    pub fn into_training(self) -> Training<T> {
        match self {
            Self::Run { common, bin, example, arguments } => {
                let target = Words::default().values("--bin", &bin).values("--example", &example).0;
                let mut run_arguments: Vec<OsString> = target.iter().map(OsString::from).collect();
                run_arguments.push("--".into());
                run_arguments.extend(arguments);
                Training {
                    build_subcommand: "build",
                    build_arguments: target.clone(),
                    run_subcommand: "run",
                    run_arguments,
                    optimized_targets: target,
                    sampling: common.sampling,
                    cargo: common.cargo,
                    extra: common.extra,
                }
            }
            Self::Test(mut options) => {
                // Doctests are compiled while cargo runs them, and are gone afterwards.
                options.targets.tests |= options.targets.within_packages().is_empty();
                options.into_training("test")
            }
            Self::Bench(options) => options.into_training("bench"),
        }
    }
}

impl<T: Args> HarnessOptions<T> {
    fn into_training(self, subcommand: &'static str) -> Training<T> {
        let mut build_arguments = self.targets.arguments();
        let mut run_arguments: Vec<OsString> = build_arguments.iter().map(OsString::from).collect();
        build_arguments.push("--no-run".into());
        if self.no_fail_fast {
            run_arguments.push("--no-fail-fast".into());
        }
        run_arguments.extend(self.filter);
        run_arguments.push("--".into());
        run_arguments.extend(self.arguments);
        Training {
            build_subcommand: subcommand,
            build_arguments,
            run_subcommand: subcommand,
            run_arguments,
            optimized_targets: self.targets.packages(),
            sampling: self.common.sampling,
            cargo: self.common.cargo,
            extra: self.common.extra,
        }
    }
}

impl WorkspaceOptions {
    /// Those that make sense for any package, not only the user's.
    pub fn configuration(&self) -> Vec<String> {
        Words::default().values("--config", &self.config).switch("--offline", self.offline || self.frozen).0
    }

    pub fn arguments(&self) -> Vec<OsString> {
        let words =
            Words(self.configuration()).switch("--locked", self.locked || self.frozen).values("--color", &self.color);
        let mut arguments: Vec<OsString> = words.switch("--quiet", self.quiet).0.into_iter().map(From::from).collect();
        if let Some(path) = &self.manifest_path {
            arguments.extend(["--manifest-path".into(), path.into()]);
        }
        arguments
    }
}

impl CargoOptions {
    pub fn arguments(&self) -> Vec<OsString> {
        let words = Words(vec![format!("--profile={}", self.profile.as_deref().unwrap_or("release"))])
            .values("--package", &self.package)
            .values("--features", &self.features)
            .switch("--all-features", self.all_features)
            .switch("--no-default-features", self.no_default_features)
            .values("--target", &self.target)
            .values("--jobs", &self.jobs)
            .values("-Z", &self.unstable)
            .switch("--verbose", self.verbose > 0)
            .switch("--verbose", self.verbose > 1);
        words.0.into_iter().map(OsString::from).chain(self.workspace.arguments()).collect()
    }
}

impl Targets {
    pub fn arguments(&self) -> Vec<String> {
        [self.packages(), self.within_packages()].concat()
    }

    fn packages(&self) -> Vec<String> {
        Words::default().switch("--workspace", self.workspace).values("--exclude", &self.exclude).0
    }

    fn within_packages(&self) -> Vec<String> {
        let words = Words::default()
            .switch("--lib", self.lib)
            .values("--bin", &self.bin)
            .switch("--bins", self.bins)
            .values("--example", &self.example)
            .switch("--examples", self.examples)
            .values("--test", &self.test)
            .switch("--tests", self.tests)
            .values("--bench", &self.bench)
            .switch("--benches", self.benches)
            .switch("--all-targets", self.all_targets);
        words.0
    }
}

/// Spells parsed options again.
#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    fn switch(mut self, flag: &str, is_on: bool) -> Self {
        if is_on {
            self.0.push(flag.into());
        }
        self
    }

    fn values<'a>(mut self, flag: &str, values: impl IntoIterator<Item = &'a String>) -> Self {
        self.0.extend(values.into_iter().map(|value| format!("{flag}={value}")));
        self
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn training(line: &str) -> Training<ProfileOption> {
        match parse(line.split(' ').map(OsString::from)) {
            Command::All(workload) => workload.into_training(),
            _ => panic!("not a whole loop"),
        }
    }

    #[test]
    fn the_definitions_agree() {
        Arguments::command().debug_assert();
    }

    #[test]
    fn a_run_optimizes_the_target_that_it_trains() {
        let training = training("profgen run -p app --example demo -F a,b --frozen input --quiet");
        assert_eq!(training.run_arguments, ["--example=demo", "--", "input", "--quiet"]);
        assert_eq!(training.optimized_targets, ["--example=demo"]);
        let common = ["--profile=release", "--package=app", "--features=a,b", "--offline", "--locked"];
        assert_eq!(training.cargo.arguments(), common);
    }

    #[test]
    fn options_for_the_run_and_its_messages_are_passed_on() {
        let tests = training("test --lib --no-fail-fast --color never");
        assert_eq!(tests.run_arguments, ["--lib", "--no-fail-fast", "--"]);
        assert_eq!(tests.cargo.arguments(), ["--profile=release", "--color=never"]);
    }

    #[test]
    fn tests_and_benchmarks_train_the_default_targets_of_their_packages() {
        let tests = training("test --workspace --exclude slow parse -- --ignored");
        assert_eq!(tests.build_arguments, ["--workspace", "--exclude=slow", "--tests", "--no-run"]);
        assert_eq!(tests.run_arguments, ["--workspace", "--exclude=slow", "--tests", "parse", "--", "--ignored"]);
        assert_eq!(tests.optimized_targets, ["--workspace", "--exclude=slow"]);
        assert_eq!(training("test --lib").build_arguments, ["--lib", "--no-run"]);
        assert_eq!(training("bench --bench sort").optimized_targets, [""; 0]);
    }
}
