//! The words of an error.

use crate::base::error::{Details, Error, Fix, Remedy};
use crate::base::resources::Shortage;
use crate::base::text::Printable;

/// The file, the cause and, on a line of its own, the fix.
pub fn explain(error: &Error) -> String {
    let Details { file, problem, fix, .. } = error.details();
    let mut text = match file {
        Some(file) => format!("{}: {}", Printable(file.as_os_str().as_encoded_bytes()), Printable(problem)),
        None => Printable(problem).to_string(),
    };
    match fix {
        Some(Fix::Text(fix)) => text += &format!("\n  fix: {}", Printable(fix)),
        Some(Fix::Remedy(remedy)) => text += &format!("\n  fix: {}", words_for(*remedy)),
        None => {}
    }
    text
}

/// For an error that the run survives: the file with the cause, and the fix.
pub fn problem_and_fix(error: &Error) -> (String, &str) {
    let Details { file, problem, fix, .. } = error.details();
    let problem = match file {
        Some(file) => format!("{}: {problem}", file.display()),
        None => problem.clone(),
    };
    match fix {
        Some(Fix::Text(fix)) => (problem, fix),
        Some(Fix::Remedy(remedy)) => (problem, words_for(*remedy)),
        None => (problem, "check the file"),
    }
}

pub fn words_for(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::DebugFileOrRebuild => "pass the unstripped build or its debug file as --debug-binary, or build with -g",
        Remedy::DebugFile => "pass the unstripped build or its debug file as --debug-binary",
        Remedy::DebugFileOfSameBuild => {
            "pass the debug file of the same build, or --ignore-build-id if the code is the same"
        }
        Remedy::DebugFileAmongSeveral => {
            "pass the unstripped file of a build with -g, or the root of the debug files as --debug-file-directory"
        }
        Remedy::DebugDirectory => "install the debug package that holds it, or pass --debug-file-directory",
        Remedy::ExecutableAndDebugFile => {
            "pass the executable as --binary, and a separate debug file as --debug-binary"
        }
        Remedy::RecordedBuild => "pass the build that was recorded, or --ignore-build-id if the code is the same",
        Remedy::KernelAddresses => {
            "kptr_restrict hides the kernel's addresses from perf: run `sysctl kernel.kptr_restrict=0` and record again \
             as root, with an event that counts in the kernel (`:k`); print text with --show-mmap-events"
        }
        Remedy::SwapInputs => "--binary takes the program and --perf the trace; are they swapped?",
        Remedy::PipeBzip2 => "pipe it in: `bzcat FILE | profgen --perf - ...`",
        Remedy::WholeShard => "pass a whole file that --skip-symbolization wrote; traces go to --perf",
        Remedy::SameOffsets => {
            "pass the same binary, --use-offset and --use-first-loadable-segment-as-base as when it was written"
        }
        Remedy::SameCorrelation => {
            "pass --use-dwarf-correlation both when writing and when reading it, or neither time"
        }
        Remedy::LinesForProbes => {
            "copy or build the binary again, or pass --use-dwarf-correlation for a line-based profile"
        }
        Remedy::FlatLines => "add --ignore-stack-samples and --use-dwarf-correlation",
        Remedy::LimitContextDepth => "pass --csprof-max-context-depth",
        Remedy::RicherFormat => "use --format=extbinary or --format=text",
        Remedy::OneKindOfProfile => {
            "pass --use-dwarf-correlation for one line-based profile, or --output-dir for one each"
        }
        Remedy::Relieve(Shortage::Memory) => {
            "allow more memory, or need less with a lower --jobs, --csprof-max-context-depth or --ignore-stack-samples"
        }
        Remedy::Relieve(Shortage::OpenFiles) => {
            "raise `ulimit -n`, or pass fewer binaries at a time; each debug file, compressed section and output needs one too"
        }
        Remedy::Relieve(Shortage::FileSize) => "raise `ulimit -f`",
        Remedy::Relieve(Shortage::Threads) => "pass a lower --jobs, or raise `ulimit -u` or the cgroup's pids.max",
        Remedy::Relieve(Shortage::ProcessorTime) => "raise `ulimit -t`, which counts the time of all threads together",
    }
}
