//! Seeded combinations of flags, in all four modes.

use fastrand::Rng;

use crate::comparison::{MODES, RECORDED};
use crate::program::Program;
use crate::support::{UNREFINED, seeds};

/// A flag and the values to try.
type Choices = &'static [(&'static str, &'static [&'static str])];

const BOOLEAN: &[&str] = &["0", "1"];

const GENERATION: Choices = &[
    ("load-function-from-symbol", BOOLEAN),
    ("fill-zero-for-all-funcs", BOOLEAN),
    ("update-total-samples", BOOLEAN),
    ("enable-fs-discriminator", BOOLEAN),
    ("compress-recursion", &["-1", "0", "1", "2"]),
    ("csprof-max-context-depth", &["-1", "0", "1", "3"]),
    ("csprof-max-unsymbolized-context-depth", &["-1", "0", "2"]),
    ("infer-missing-frames", BOOLEAN),
    ("max-search-depth", &["0", "8"]),
];

/// Cold counts stay small: above the count of the hottest tenth, llvm-profgen's inlining limit is undefined.
const REFINEMENT: Choices = &[
    ("profile-summary-cutoff-hot", &["500000", "900000", "999999"]),
    ("profile-summary-cutoff-cold", &["900000", "990000"]),
    ("profile-summary-hot-count", &["0", "50", "2000"]),
    ("profile-summary-cold-count", &["0", "5", "100"]),
    ("profile-summary-contextless", BOOLEAN),
    ("trim-cold-profile", BOOLEAN),
    ("csprof-merge-cold-context", BOOLEAN),
    ("csprof-max-cold-context-depth", &["1", "2", "3"]),
    ("gen-cs-nested-profile", &["0"]),
    ("generate-merged-base-profiles", BOOLEAN),
    ("mark-all-context-preinlined", BOOLEAN),
    ("csspgo-preinliner", &["0"]),
    ("use-context-cost-for-preinliner", BOOLEAN),
    ("csspgo-replay-preinline", BOOLEAN),
    ("csspgo-preinliner-multiplier-for-previous-inlining", &["0", "1", "7"]),
    ("sample-profile-hot-inline-threshold", &["0", "2", "30"]),
    ("sample-profile-cold-inline-threshold", &["0", "45", "500"]),
    ("sample-profile-inline-growth-limit", &["1", "2"]),
    ("sample-profile-inline-limit-max", &["50", "400"]),
    ("sample-profile-inline-limit-min", &["0", "1000"]),
    ("sort-profiled-scc-member", BOOLEAN),
];

const OUTPUT: Choices = &[("format", &["text"]), ("use-md5", &["1"]), ("populate-profile-symbol-list", &["1"])];

const UNSYMBOLIZED: Choices = &[("use-offset", BOOLEAN), ("use-first-loadable-segment-as-base", BOOLEAN)];

/// Takes each flag with a chance of one in three.
fn pick(groups: &[Choices], random: &mut Rng) -> String {
    let mut flags = String::new();
    for (name, values) in groups.iter().copied().flatten() {
        if random.u8(..3) == 0 {
            flags += &format!(" --{name}={}", random.choice(*values).unwrap());
        }
    }
    flags
}

fn program() -> Program {
    Program::machine("$PROBES")
}

#[test]
fn generation_refinement_and_output() {
    let program = program();
    for mut random in seeds(25) {
        for mode in MODES {
            program.compare(&format!("{RECORDED} {mode}{}", pick(&[GENERATION, REFINEMENT, OUTPUT], &mut random)));
        }
    }
}

#[test]
fn unsymbolized_profiles_written_and_read() {
    let program = program();
    for mut random in seeds(5) {
        for mode in MODES {
            let addressing = pick(&[UNSYMBOLIZED], &mut random);
            let flags = pick(&[GENERATION], &mut random);
            let counters = program.compare(&format!("{RECORDED} {mode} --skip-symbolization{addressing}{flags}"));
            // llvm-profgen crashes on reading probe contexts. tests/cli/golden.rs covers them.
            if !mode.is_empty() {
                program.scratch.write("counters", counters);
                let flags = pick(&[REFINEMENT, OUTPUT], &mut random);
                program.compare(&format!("--binary program --unsymbolized-profile counters {mode}{addressing}{flags}"));
            }
        }
    }
}

#[test]
fn existing_profiles_refined() {
    let program = program();
    let [probe_contexts, probe_flat, line_contexts, line_flat] = MODES;
    for (mode, written_as) in [
        (probe_contexts, format!("{UNREFINED} --format=text")),
        (probe_contexts, format!("{UNREFINED} --format=extbinary")),
        (probe_contexts, "--format=extbinary".into()),
        (probe_flat, "--format=text".into()),
        (line_contexts, format!("{UNREFINED} --format=text")),
        (line_contexts, format!("{UNREFINED} --format=extbinary")),
        (line_flat, "--format=binary".into()),
        (line_flat, "--format=extbinary".into()),
    ] {
        program.scratch.write("existing", program.llvm_profgen(&format!("{RECORDED} {mode} {written_as}")).profile);
        for mut random in seeds(4) {
            let flags = pick(&[REFINEMENT, OUTPUT], &mut random);
            program.compare(&format!("--binary program --llvm-sample-profile existing {mode}{flags}"));
        }
    }
}
