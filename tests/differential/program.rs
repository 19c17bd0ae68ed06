//! Builds programs and records them.

use std::path::Path;
use std::sync::OnceLock;

use crate::support::command::{Invocation, Outcome};
use crate::support::in_repository;
use crate::support::recording::{Record, Recording};
use crate::support::scratch::Scratch;
use crate::support::script::Script;

/// What recipes can use. `has PATTERN COMMAND...` fails unless the command prints the pattern.
const PRELUDE: &str = r#"
has() { "${@:2}" | grep -q "$1" || { echo "no $1 in the output of ${*:2}" >&2; false; }; }
FRAMES='-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer'
CLANG="clang-22 -O2 $FRAMES -fuse-ld=lld -Wno-unused-command-line-argument"
CLANGXX="$CLANG --driver-mode=g++"
LINES='-g -fdebug-info-for-profiling'
PROBES='-g -fpseudo-probe-for-profiling'
MACHINE='sources/machine.c sources/kernels.c'
"#;

/// A folder that holds `program`, its trace `perf.script`, and whatever else a recipe made.
pub struct Program {
    pub scratch: Scratch,
}

impl Program {
    /// Runs a shell recipe that makes `program`. It finds source files through the links `sources`, `demo` and
    /// `programs`, and should end by checking that the binary has the trait that it was built for.
    #[track_caller]
    pub fn build(recipe: &str) -> Self {
        let scratch = Scratch::default();
        for folder in ["testdata/sources", "testdata/demo", "tests/differential/programs"].map(in_repository) {
            std::os::unix::fs::symlink(&folder, scratch.path().join(folder.file_name().unwrap())).unwrap();
        }
        let program = Self { scratch };
        program.shell(recipe);
        program
    }

    #[track_caller]
    pub fn recorded(recipe: &str) -> Self {
        let program = Self::build(recipe);
        program.record();
        program
    }

    /// For a test that compares counts with each other, where chance would be felt in a short recording.
    #[track_caller]
    pub fn recorded_at_length(recipe: &str) -> Self {
        let program = Self::build(recipe);
        program.record_samples(10_000);
        program
    }

    /// The toy machine of `testdata/sources`, built by clang with these flags.
    #[track_caller]
    pub fn machine(flags: &str) -> Self {
        Self::recorded(&format!("$CLANG {flags} $MACHINE -o program"))
    }

    #[track_caller]
    pub fn shell(&self, recipe: &str) -> Outcome {
        self.invocation("bash").arg("-euc").arg(format!("{PRELUDE}{recipe}")).run().succeeded()
    }

    pub fn invocation(&self, command: &str) -> Invocation {
        Invocation::new(command, self.scratch.path())
    }

    #[track_caller]
    pub fn record(&self) {
        self.record_samples(1000);
    }

    /// The environment is emptied because its size changes what the loader does, and so which branches are sampled.
    #[track_caller]
    fn record_samples(&self, samples: u32) {
        let plugin = format!("{},out=perf,period=1009,samples={samples}", branch_sampler().display());
        self.shell(&format!("env -i $(command -v qemu-x86_64 || echo qemu-x86_64) -plugin {plugin} ./program"));
    }

    pub fn recording(&self) -> Recording {
        Recording::read(&self.scratch.join("perf.script"))
    }

    pub fn replace_trace(&self, records: &[Record]) {
        self.scratch.write("perf.script", Script::PLAIN.print(records));
    }
}

fn branch_sampler() -> &'static Path {
    static PLUGIN: OnceLock<Box<Path>> = OnceLock::new();
    PLUGIN.get_or_init(|| {
        let plugin = Path::new(env!("CARGO_TARGET_TMPDIR")).join("branch-sampler.so");
        // Renamed into place, since a runner with a process per test may be loading the last build.
        let recipe = r#"cc -O2 -shared -fPIC *.c -o "$0.$$" && mv "$0.$$" "$0""#;
        Invocation::new("sh", &in_repository("tools/branch-sampler"))
            .arg("-c")
            .arg(recipe)
            .arg(&plugin)
            .run()
            .succeeded();
        plugin.into()
    })
}
