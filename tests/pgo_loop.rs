//! Runs the commands of `docs/pgo-guide.md`, and has perf and llvm-profgen read a recording.
//!
//! Needs LLVM 22 (clang, lld, llvm-profdata, llvm-profgen) and perf. Run it with `cargo test --test pgo_loop`.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

const GUIDE: &str = include_str!("../docs/pgo-guide.md");
const LLVM_SUFFIX: &str = "-22";

/// The shell blocks of a section of the guide, as one script.
fn commands_of(heading: &str) -> String {
    let section =
        GUIDE.split("\n## ").find(|section| section.lines().next() == Some(heading)).expect("no such section");
    section.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0).collect()
}

/// A copy of the example project, in which the tools have the names that the guide uses.
struct Project(TempDir);

struct Printed {
    stdout: String,
    stderr: String,
}

impl Project {
    fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        let (root, example) = (project.0.path(), Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/record/guide"));
        for directory in ["src", "bin"] {
            fs::create_dir(root.join(directory)).unwrap();
        }
        for file in ["app.c", "src/main.rs"] {
            fs::copy(example.join(file), root.join(file)).unwrap();
        }
        fs::write(root.join("Cargo.toml"), "[package]\nname = 'app'\nedition = '2024'\n[workspace]\n").unwrap();
        for command in ["profgen", "cargo-profgen"] {
            let built = Path::new(env!("CARGO_BIN_EXE_profgen")).with_file_name(command);
            symlink(built, root.join("bin").join(command)).unwrap();
        }
        for tool in ["clang", "llvm-profdata", "llvm-profgen"] {
            let name = format!("{tool}{LLVM_SUFFIX}");
            let path = env::split_paths(&env::var_os("PATH").unwrap()).map(|dir| dir.join(&name)).find(|p| p.exists());
            symlink(path.unwrap_or_else(|| panic!("install {name}")), root.join("bin").join(tool)).unwrap();
        }
        project
    }

    /// Runs a script, every command of which must succeed.
    fn run(&self, script: &str) -> Printed {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("PATH=$PWD/bin:$PATH\n{script}")]).current_dir(self.0.path());
        // cargo would prefer a `cargo-profgen` that is installed in its home.
        shell.env("CARGO_HOME", self.0.path().join("cargo-home"));
        for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_ENCODED_RUSTFLAGS"] {
            shell.env_remove(variable);
        }
        let output = shell.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{script}\n{stderr}");
        Printed { stdout, stderr }
    }
}

/// The largest count in the compiler's "Applied N samples" remarks about a source file.
fn most_samples_applied(remarks: &str, file: &str) -> u64 {
    let count = |line: &str| line.split_once("Applied ")?.1.split_once(" samples")?.0.parse().ok();
    remarks.lines().filter(|line| line.contains(file)).filter_map(count).max().unwrap_or(0)
}

fn follow_guide(heading: &str, source: &str, program: &str) -> Project {
    let project = Project::new();
    let Printed { stdout: during_training, stderr: remarks } = project.run(&commands_of(heading));
    assert!(most_samples_applied(&remarks, source) >= 100, "{remarks}");
    assert_eq!(project.run(program).stdout, during_training);
    project
}

#[test]
fn clang_applies_an_autofdo_profile() {
    follow_guide("Clang AutoFDO", "app.c", "./app");
}

#[test]
fn clang_applies_a_csspgo_profile() {
    let project = follow_guide("Clang CSSPGO with ThinLTO", "app.c", "./app");
    let profile = project.run("llvm-profdata merge --sample --text app.prof").stdout;
    assert!(profile.contains("!CFGChecksum"), "not by pseudo-probe:\n{profile}");
}

#[test]
fn rustc_applies_a_profile() {
    let project = Project::new();
    let script = format!("export RUSTFLAGS=-Cremark=sample-profile-impl\n{}", commands_of("Rust with cargo"));
    let Printed { stdout: during_training, stderr: remarks } = project.run(&script);
    assert!(most_samples_applied(&remarks, "src/main.rs") >= 100, "{remarks}");
    assert_eq!(project.run("target/profgen/optimized/release/app").stdout, during_training);
}

#[test]
fn clang_applies_a_profile_of_instruction_pointers() {
    let project = follow_guide("Without branch records", "app.c", "./app");
    let record = "clang -O2 -g app.c -o app && perf record -q -g -e cpu-clock:u -o perf.data -- ./app";
    project.run(record);
    let counters = "profgen --binary app --basic-events --skip-symbolization -q -o - --perf";
    let expected = project.run(&format!("{counters} perf.data")).stdout;
    for options in ["", "-G", "-G -F pid,ip"] {
        let from_text = project.run(&format!("perf script -i perf.data --show-mmap-events {options} | {counters} -"));
        assert_eq!(from_text.stdout, expected, "{options}");
    }
}

#[test]
fn perf_and_llvm_profgen_read_a_recording() {
    let project = Project::new();
    project.run("clang -O2 -g -Wl,--build-id app.c -o app && profgen record --max-samples 100 ./app");

    let events = project.run("perf script -G -F comm,ip,sym --show-task-events --show-mmap-events").stdout;
    for expected in ["PERF_RECORD_FORK", "PERF_RECORD_COMM exec: app", "PERF_RECORD_MMAP2", "PERF_RECORD_EXIT"] {
        assert!(events.contains(expected), "{events}");
    }
    assert!(events.matches("sequence_length").count() > 50, "{events}");
    let build_id = project.run("perf buildid-list -i app").stdout;
    assert!(project.run("perf buildid-list").stdout.contains(&format!("{} ", build_id.trim())));

    // Some versions of perf print call stacks in a form that llvm-profgen cannot use, hence `-G`.
    project.run("perf script -G -F ip,brstack --show-mmap-events > perf.script");
    let profile = project.run("llvm-profgen --binary app --perfscript perf.script --format text -o -").stdout;
    assert!(profile.starts_with("sequence_length:"), "{profile}");
}

/// The command is taken from the message that recommends it, and must be the one in the docs.
#[test]
fn the_recommended_perf_script_command_gives_a_clean_run() {
    let project = Project::new();
    project.run(
        "clang -O2 -g -fdebug-info-for-profiling -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer app.c -o app",
    );
    project.run("profgen record --max-samples 300 ./app");
    let refusal = project.run("perf script -F ip,brstack | profgen --binary app --perf - || true").stderr;
    let command = refusal.split('`').find(|quoted| quoted.starts_with("perf script")).expect(&refusal);
    assert!(include_str!("../docs/inputs.md").contains(&format!("\n{command}\n")), "{command}");

    let counters = "profgen --binary app --skip-symbolization -q -o - --perf";
    let from_text = project.run(&format!("{command} 2>/dev/null | {counters} -"));
    assert_eq!(from_text.stderr, "");
    assert!(from_text.stdout.contains(" @ "), "{}", from_text.stdout);
    assert_eq!(from_text.stdout, project.run(&format!("{counters} perf.data")).stdout);
}

const BRANCHES: &str = "\
volatile unsigned sink;
static inline unsigned mix(unsigned x) {
  if (x & 4)
    sink = x;
  return x * 77;
}
__attribute__((noinline)) unsigned leaf(unsigned x) { return sink + x; }
__attribute__((noinline)) unsigned other(unsigned x) { return sink ^ x; }
__attribute__((noinline)) unsigned work(unsigned n) {
  unsigned s = 0;
  for (unsigned i = 0; i < n; i++) {
    if (i % 16)
      s += leaf(i);
    else
      s += other(i);
    s = mix(s);
  }
  return s;
}
int main(int count, char **words) { return work(count); }
";

/// It has 500 samples. The probes 5 and 7 are the two branches, and 6 and 8 their calls. The checksums are clang's.
const BRANCHES_PROFILE: &str = "\
work:500:1
 4: 100
 5: 90
 6: 90 leaf:90
 7: 10
 8: 10 other:10
 9: 100
 10: mix:100
  1: 100
  !CFGChecksum: 55636070146
 !CFGChecksum: 844600336585036
";

#[test]
fn check_and_carry_judge_builds_that_only_clang_makes() {
    let project = Project::new();
    let exchanged = BRANCHES.replace("(i % 16)", "(i % 16 == 0)").replace("+= leaf", "+=other");
    let exchanged = exchanged.replace("+= other", "+= leaf").replace("+=other", "+= other");
    let lines = "work:9:1\n 3: 9\n";
    for (name, text) in [("a.c", BRANCHES), ("b.c", &exchanged), ("a.prof", BRANCHES_PROFILE), ("lines.prof", lines)] {
        fs::write(project.0.path().join(name), text).unwrap();
    }
    project.run(
        "clang -O2 -fpseudo-probe-for-profiling -fno-unique-internal-linkage-names -g a.c -o old
         clang -O2 -fpseudo-probe-for-profiling -fno-unique-internal-linkage-names -g b.c -o exchanged
         clang -O2 -fpseudo-probe-for-profiling -fno-unique-internal-linkage-names a.c -o probes-only
         clang -O2 -gline-tables-only a.c -o tables-only
         profgen check a.prof --binary probes-only --fail-under 100",
    );
    assert!(project.run("! profgen check lines.prof --binary tables-only").stderr.contains("line tables only"));
    assert!(project.run("profgen check a.prof --binary exchanged").stdout.contains("doubtful 80.0%"));
    let carried = project.run("profgen carry a.prof --old-binary old --binary exchanged --format text -o -");
    assert!(carried.stdout.starts_with("work:300:1\n 4: 100\n 9: 100\n 10: mix:100\n"), "{}", carried.stdout);
}
