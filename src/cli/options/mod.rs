//! Every option, in groups that follow the stages. One definition gives parsing, help, the man page and completions.

mod check;
mod idle;
pub mod outputs;
mod resolve;
mod tuning;

use std::path::PathBuf;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum, value_parser};
pub use tuning::{GenerateOptions, PreinlineOptions, RefineOptions};

use crate::base::limits;
use crate::model::settings::{DiagnoseSettings, Format, NEWEST_VERSION, OLDEST_VERSION, TraceSettings};

#[derive(Args, Clone)]
pub struct Options {
    #[command(flatten)]
    pub input: InputOptions,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub trace: TraceOptions,
    #[command(flatten)]
    pub binary: BinaryOptions,
    #[command(flatten)]
    pub generate: GenerateOptions,
    #[command(flatten)]
    pub unsymbolized: UnsymbolizedOptions,
    #[command(flatten)]
    pub refine: RefineOptions,
    #[command(flatten)]
    pub preinline: PreinlineOptions,
    #[command(flatten)]
    pub run: RunOptions,
    /// The flags that the user gave, by their long names.
    #[arg(skip)]
    pub given: Vec<String>,
    /// Those of them that were given again with another value, which replaced the first.
    #[arg(skip)]
    pub overridden: Vec<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// The recorded executable or library; may repeat
    ///
    /// It can also be vmlinux, a kernel module, or a directory of modules, of which the sampled ones are used. Several
    /// binaries make one joint profile with --output, and otherwise one each.
    #[arg(long, value_name = "FILE")]
    pub binary: Vec<PathBuf>,

    /// perf.data or `perf script` text, - for stdin
    ///
    /// Recognized by content, also when compressed with gzip, zstd, xz or lz4. Text needs the brstack field, and
    /// --show-mmap-events for position-independent code. Takes any number of files, and may repeat.
    #[arg(long, value_name = "FILE", num_args = 1.., aliases = ["perfscript", "ps", "perfdata", "pd"])]
    pub perf: Vec<PathBuf>,

    /// Counters that --skip-symbolization wrote; may repeat, and mix with --perf
    #[arg(long, value_name = "FILE", num_args = 1.., alias = "up", hide_short_help = true)]
    pub unsymbolized_profile: Vec<PathBuf>,

    /// An existing profile (text, binary or extbinary), to be post-processed only
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    #[arg(conflicts_with_all = ["perf", "unsymbolized_profile", "skip_symbolization"])]
    pub llvm_sample_profile: Option<PathBuf>,

    /// `perf report -D` of a memory-access recording, for vtable counts in a flat line-based profile
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub data_access_perftrace: Option<PathBuf>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Where to write, - for stdout [default: NAME.prof]
    #[arg(short, long, value_name = "FILE", alias = "o")]
    pub output: Option<PathBuf>,

    /// The folder for NAME.prof of each binary; it is made if need be
    #[arg(long, value_name = "DIR", conflicts_with = "output", hide_short_help = true)]
    pub output_dir: Option<PathBuf>,

    /// extbinary, text or binary
    #[arg(long, value_enum, default_value_t = Format::Extbinary, hide_possible_values = true)]
    pub format: Format,

    /// Write the profile even if it is empty
    #[arg(long, hide_short_help = true)]
    pub allow_empty: bool,

    /// Write an HTML page with a flame graph
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Write the account and the stages' figures as JSON, - for stdout
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub stats_json: Option<PathBuf>,

    /// Write the counters as text and stop, whatever --format says
    #[arg(long, hide_short_help = true)]
    pub skip_symbolization: bool,

    /// Store hashes in place of names (extbinary)
    #[arg(long, hide_short_help = true)]
    pub use_md5: bool,

    /// The format's version: 103, or 104, which needs LLVM 23 (extbinary)
    #[arg(long, value_name = "N", default_value_t = OLDEST_VERSION, hide_short_help = true)]
    #[arg(value_parser = value_parser!(u64).range(OLDEST_VERSION..=NEWEST_VERSION))]
    pub sample_profile_format_version: u64,

    /// List all the binary's functions, so that the compiler takes unsampled ones for cold (extbinary)
    #[arg(long, hide_short_help = true)]
    pub populate_profile_symbol_list: bool,

    /// Store vtable counts (extbinary)
    #[arg(long, hide_short_help = true)]
    pub extbinary_write_vtable_type_prof: bool,

    /// Sum each function's contexts for the summary of an unnested profile (extbinary)
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub profile_summary_contextless: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Choosing samples")]
pub struct TraceOptions {
    /// Use only this event's samples, if several have branches; may repeat
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub event: Vec<String>,

    /// Use only this process; may repeat
    #[arg(long, hide_short_help = true)]
    pub pid: Vec<u32>,

    /// Make a flat profile from instruction pointers alone, without branch records
    ///
    /// This takes a recording of `perf record -e cpu-clock` or `-e cycles`, and gives the lowest grade of profile.
    #[arg(long, hide_short_help = true)]
    pub basic_events: bool,

    /// Print every mapping event to stdout
    #[arg(long, hide_short_help = true)]
    pub show_mmap_events: bool,

    /// Bytes that a worker reads at a time. The profile does not depend on it.
    #[arg(long, hide = true, default_value_t = TraceSettings::default().chunk_size, value_parser = value_parser!(u32).range(1..=1 << 26))]
    pub chunk_size: u32,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "The binary")]
pub struct BinaryOptions {
    /// The debug file of a stripped binary
    ///
    /// Without it, profgen looks under the build ID and for the name in .gnu_debuglink.
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub debug_binary: Option<PathBuf>,

    /// Look for debug files here before /usr/lib/debug; may repeat
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub debug_file_directory: Vec<PathBuf>,

    /// The package of split DWARF [default: the binary's or debug file's path + .dwp]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub dwp: Option<PathBuf>,

    /// Accept a trace or debug file with another build ID
    #[arg(long, hide_short_help = true)]
    pub ignore_build_id: bool,

    /// The binary is a Linux kernel image; one linked at the kernel's addresses is recognized without this
    #[arg(long, hide_short_help = true)]
    pub kernel: bool,

    /// The binary's target, which must be x86-64; it is read from the binary anyway
    #[arg(long, value_name = "TRIPLE", value_parser = x86_64_triple, hide_short_help = true)]
    pub target_triple: Option<String>,

    /// Key the profile by lines even if the binary has pseudo probes
    #[arg(long, hide_short_help = true)]
    pub use_dwarf_correlation: bool,

    /// With probes, add the functions that only the symbol table has
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub load_function_from_symbol: bool,
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Extbinary, Self::Text, Self::Binary]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Extbinary => "extbinary",
            Self::Text => "text",
            Self::Binary => "binary",
        }))
    }
}

fn x86_64_triple(triple: &str) -> Result<String, &'static str> {
    match triple.split('-').next() {
        Some("x86_64" | "x86_64h" | "amd64") => Ok(triple.to_owned()),
        _ => Err("profgen decodes only x86-64 code"),
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Unsymbolized profiles")]
pub struct UnsymbolizedOptions {
    /// Addresses are relative to the first executable segment
    #[arg(long, default_value_t = true, hide_short_help = true)]
    pub use_offset: bool,

    /// Make them relative to the first loadable segment instead
    #[arg(long, hide_short_help = true)]
    pub use_first_loadable_segment_as_base: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Running")]
pub struct RunOptions {
    /// Worker threads [default: one per core, or as many as `ulimit` allows]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=limits::JOBS))]
    #[arg(hide_short_help = true)]
    pub jobs: Option<u16>,

    /// Print only warnings and errors
    #[arg(short, long, hide_short_help = true)]
    pub quiet: bool,

    /// Print each stage's time and memory
    #[arg(long, alias = "time-profgen", hide_short_help = true)]
    pub time: bool,

    /// List the items behind each warning
    #[arg(long, hide_short_help = true)]
    pub show_detailed_warning: bool,

    /// Print the profile's density to stdout
    #[arg(long, hide_short_help = true)]
    pub show_density: bool,

    /// Warn if the density, the mean count of a location in the least dense hot function, is below this
    #[arg(long, value_name = "N", default_value_t = DiagnoseSettings::default().least_density, hide_short_help = true)]
    pub profile_density_threshold: f64,

    /// The share of all counts, in millionths, that the density covers
    #[arg(long, value_name = "N", default_value_t = DiagnoseSettings::default().density_cutoff, hide_short_help = true)]
    pub profile_density_cutoff_hot: u32,

    /// Colour the prefixes of messages [default: on a terminal]
    #[arg(long, hide_short_help = true)]
    pub color: Option<bool>,
}
