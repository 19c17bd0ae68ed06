//! Parses the command line, in LLVM's spelling as well as the usual one.

use std::ffi::OsString;

use clap::builder::{BoolishValueParser, ValueParser};
use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

use super::inspect::InspectOptions;
use super::options::Options;
use super::record::RecordOptions;
use super::tools::carry::CarryOptions;
use super::tools::check::CheckOptions;
use super::tools::diff::DiffOptions;
use super::tools::merge::MergeOptions;
use super::tools::show::ShowOptions;
use crate::base::error::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  perf record -b -g -- ./app              # on AMD, add: -e cpu/event=0xc4/u -c 500009
  profgen record -- ./app                 # the same without branch hardware
  profgen --binary app --perf perf.data   # writes app.prof
  clang -O2 -fprofile-sample-use=app.prof ...
  cargo profgen run                       # the whole loop for a Rust package

llvm-profgen's flags work too, with one dash or two.";

/// `-h` fits a screen of 24 lines, so it has no headings.
const SHORT_HELP: &str = "\
{about}
{usage-heading} {usage}

{options}

{subcommands}

  perf record -b -g -- ./app && profgen --binary app --perf perf.data
  clang -O2 -fprofile-sample-use=app.prof ...";

/// Switches that LLVM does not have, and that so need not take a value.
const OWN_SWITCHES: [&str; 3] = ["allow_empty", "ignore_build_id", "quiet"];

const LISTING_FLAGS: [&str; 5] = [
    "show-disassembly-only",
    "disassemble-functions",
    "show-source-locations",
    "show-canonical-fname",
    "show-pseudo-probe",
];

/// Turns perf branch traces into sample profiles for clang and rustc PGO
#[derive(Parser)]
#[command(
    name = "profgen",
    version,
    override_usage = "profgen --binary <FILE> --perf <FILE>... [OPTIONS]\n       profgen <COMMAND>",
    after_long_help = EXAMPLES,
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    disable_help_subcommand = true,
    max_term_width = 100
)]
struct Arguments {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Record a program without branch hardware, perf or root
    Record(RecordOptions),
    /// Show what traces hold, without any binary
    Inspect(InspectOptions),
    /// Show a profile's summary, hottest functions, lines and callers
    Show(ShowOptions),
    /// Say how alike two profiles are, and which functions changed
    Diff(DiffOptions),
    /// Say how much of a profile still applies to a build
    Check(CheckOptions),
    /// Carry a profile over to a new build
    Carry(Box<CarryOptions>),
    /// Add profiles, with weights or scaled to equal totals
    Merge(MergeOptions),
    /// Print completions for a shell
    Completions {
        /// The shell that will load them
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Print that of a command instead
        #[arg(value_parser = subcommand_name)]
        command: Option<String>,
    },
}

pub enum Invocation {
    Generate(Box<Options>),
    Other(Subcommand),
}

pub fn command() -> clap::Command {
    Arguments::command().mut_args(|arg| {
        let is_switch = arg.get_value_parser().type_id() == ValueParser::bool().type_id();
        match arg.get_id().as_str() {
            id if is_switch && !OWN_SWITCHES.contains(&id) => as_llvm_switch(arg),
            _ if arg.get_action().takes_values() => arg.allow_negative_numbers(true),
            _ => arg,
        }
    })
}

fn subcommand_name(word: &str) -> Result<String, &'static str> {
    if <Subcommand as clap::Subcommand>::has_subcommand(word) {
        Ok(word.to_owned())
    } else {
        Err("`profgen -h` lists the commands")
    }
}

/// LLVM's switches are bare, or take `=0`, `=1`, `=true` or `=false`; never a separate word.
fn as_llvm_switch(mut arg: Arg) -> Arg {
    if arg.get_default_values().is_empty() && matches!(arg.get_action(), ArgAction::SetTrue) {
        arg = arg.default_value("false").hide_default_value(true);
    }
    arg.action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .hide_possible_values(true)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
}

pub fn parse(words: impl Iterator<Item = OsString>) -> Result<Invocation, clap::Error> {
    let mut command = command();
    let mut words: Vec<OsString> = words.collect();
    if words.first().is_none_or(|first| command.find_subcommand(first).is_none()) {
        words = words.into_iter().map(with_two_dashes).filter(|word| !is_switched_off(word)).collect();
        if let Some(refusal) = refusal(&words) {
            return Err(clap::Error::raw(ErrorKind::UnknownArgument, refusal + "\n"));
        }
    }
    if !words.iter().any(|word| word == "--help") {
        command = command.help_template(SHORT_HELP);
    }
    words.insert(0, "profgen".into());
    let matches = command.try_get_matches_from_mut(&words).map_err(explain_stray_word)?;
    let Arguments { subcommand, mut options } = Arguments::from_arg_matches(&matches)?;
    let given = command.get_arguments().filter(|arg| {
        matches.try_contains_id(arg.get_id().as_str()).is_ok()
            && matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
    });
    options.given = given.filter_map(Arg::get_long).map(str::to_owned).collect();
    if subcommand.is_none() {
        options.overridden = overridden_flags(&words)?;
    }
    Ok(subcommand.map_or(Invocation::Generate(Box::new(options)), Invocation::Other))
}

/// The flags that take one value and were given several. As in LLVM, the last value of a setting counts, so that a
/// script can override its defaults. A file that was named must not be passed over, so that is refused.
fn overridden_flags(words: &[OsString]) -> Result<Vec<String>, clap::Error> {
    let takes_one = |arg: &Arg| matches!(arg.get_action(), ArgAction::Set);
    let original = command();
    let collecting = command().mut_args(|arg| if takes_one(&arg) { arg.action(ArgAction::Append) } else { arg });
    let matches = collecting.try_get_matches_from(words)?;
    let mut flags = Vec::new();
    for arg in original.get_arguments().filter(|arg| takes_one(arg)) {
        let values: Vec<_> = matches.get_raw(arg.get_id().as_str()).into_iter().flatten().collect();
        let Some(flag) = arg.get_long().filter(|_| values.iter().any(|value| *value != values[0])) else { continue };
        if arg.get_value_parser().type_id() == ValueParser::path_buf().type_id() {
            let message = format!("--{flag} was given more than once, and takes one path\n  fix: keep one of them\n");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        flags.push(flag.to_owned());
    }
    Ok(flags)
}

pub fn parse_job(words: &[OsString]) -> Result<Options> {
    match parse(words.iter().cloned()) {
        Ok(Invocation::Generate(options)) => Ok(*options),
        Ok(Invocation::Other(_)) => Err(Error::new("a job cannot be a subcommand")),
        Err(error) => {
            let message = error.to_string();
            let paragraph = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").trim_end();
            Err(match paragraph.split_once("\n  fix: ") {
                Some((problem, fix)) => Error::new(problem).fix(fix),
                None => Error::new(paragraph.replace('\n', "")),
            })
        }
    }
}

/// LLVM takes long flags with one dash too. clap would read `-output=x` as `-o utput=x`.
fn with_two_dashes(word: OsString) -> OsString {
    match word.as_encoded_bytes() {
        b"-help-hidden" | b"--help-hidden" => "--help".into(),
        [b'-', first, second, ..] if first.is_ascii_alphabetic() && second.is_ascii_alphabetic() => {
            ["-".into(), word].into_iter().collect::<OsString>()
        }
        _ => word,
    }
}

/// What a build script passes for a feature that it does not use.
fn is_switched_off(word: &OsString) -> bool {
    match word.to_str().and_then(|word| word.strip_prefix("--")?.split_once('=')) {
        Some(("debug-binary" | "dwp" | "data-access-perftrace" | "etm" | "target-triple", "")) => true,
        Some((name, value)) => LISTING_FLAGS.contains(&name) && ["0", "false"].contains(&&*value.to_lowercase()),
        None => false,
    }
}

/// clap takes a file that follows no flag for a subcommand.
fn explain_stray_word(error: clap::Error) -> clap::Error {
    match error.get(ContextKind::InvalidSubcommand) {
        Some(word) if error.get(ContextKind::SuggestedSubcommand).is_none() => {
            let fix = "put --binary before each binary and --perf before the traces; a command comes first";
            clap::Error::raw(error.kind(), format!("unexpected argument '{word}'\n  fix: {fix}\n"))
        }
        _ => error,
    }
}

/// The message for a flag of llvm-profgen that profgen does not have.
fn refusal(words: &[OsString]) -> Option<String> {
    words.iter().enumerate().find_map(|(index, word)| {
        let flag = word.to_str()?.strip_prefix("--")?;
        let next = words.get(index + 1).and_then(|next| next.to_str()).unwrap_or("");
        let (problem, fix) = match flag.split_once('=').unwrap_or((flag, next)) {
            ("format", "gcc") => (
                "--format=gcc is not supported, and llvm-profgen cannot write it either".to_owned(),
                "use AutoFDO's create_gcov for GCC, or --format=extbinary for clang",
            ),
            (name @ ("etm" | "etm-trace-id"), _) => (
                format!("--{name} is not supported: ETM traces are of Arm processors, and profgen reads x86-64"),
                "use llvm-profgen 23 for them",
            ),
            (name, _) if LISTING_FLAGS.contains(&name) => (
                format!("--{name} is not supported: profgen prints no disassembly"),
                "use `llvm-objdump -d -l`, or llvm-profgen for its own listing",
            ),
            _ => return None,
        };
        Some(format!("{problem}\n  fix: {fix}"))
    })
}
