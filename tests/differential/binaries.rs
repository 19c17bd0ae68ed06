//! Binaries as people build them.

use bstr::ByteSlice;

use crate::comparison::{FLAT, RECORDED};
use crate::program::Program;
use crate::support::command::PROFGEN;
use crate::support::{UNREFINED, profile};

#[track_caller]
fn compare(recipe: &str) {
    Program::recorded(recipe).compare_modes(RECORDED);
}

/// Runs the recipe once with `$INFO` asking for line-based debug info, and once for probes.
#[track_caller]
fn compare_lines_and_probes(recipe: &str) {
    for info in ["$LINES", "$PROBES"] {
        compare(&format!("INFO=\"{info}\"\n{recipe}"));
    }
}

/// Rebuilds a program with its own profile, as the second round of PGO does.
#[track_caller]
fn second_round(info: &str, flags: &str) -> Program {
    let build = format!("$CLANG {info} programs/cold-path.c -o program");
    let program = Program::recorded(&format!("{build} -DTRAINING=1"));
    program.llvm_profgen(RECORDED);
    program.shell(&format!(
        "{build} -DTRAINING=0 -fprofile-sample-use=llvm.prof {flags}
         has 'step.*cold' nm program"
    ));
    program.record();
    program
}

#[test]
fn thin_lto() {
    compare_lines_and_probes(
        r"$CLANG $INFO -flto=thin -Wl,-mllvm,-force-import-all $MACHINE -o program
          has '\.llvm\.' nm program",
    );
}

#[test]
fn full_lto() {
    compare_lines_and_probes("$CLANG $INFO -flto $MACHINE -o program");
}

/// Probes imply these, so every other probe build has them too.
#[test]
fn unique_internal_names() {
    compare("$CLANG $LINES -funique-internal-linkage-names $MACHINE -o program; has __uniq nm program");
}

#[test]
fn static_functions_of_the_same_name() {
    let recipe = |info| {
        format!(
            "$CLANG {info} -fno-unique-internal-linkage-names $MACHINE -o program
             test $(nm program | grep -c ' finish$') = 2"
        )
    };
    compare(&recipe("$LINES"));
    let program = Program::recorded(&recipe("$PROBES"));
    for mode in ["", FLAT] {
        program.compare_but_for_one_checksum(&format!("{RECORDED} {mode} --format=text"));
    }
}

#[test]
fn flow_sensitive_discriminators() {
    compare_lines_and_probes(
        "$CLANG $INFO -mllvm -enable-fs-discriminator -mllvm -improved-fs-discriminator $MACHINE -o program
         has __llvm_fs_discriminator__ nm program",
    );
}

#[test]
fn vectorized_and_unrolled_loops() {
    compare_lines_and_probes(
        "$CLANG $INFO -O3 -mavx2 -funroll-loops $MACHINE -o program
         has ymm llvm-objdump-22 -d program",
    );
}

#[test]
fn line_tables_only() {
    compare("$CLANG -gline-tables-only $MACHINE -o program");
    compare("$CLANG -gline-tables-only -fdebug-info-for-profiling $MACHINE -o program");
}

#[test]
fn unoptimized() {
    compare("$CLANG $LINES -O0 $MACHINE -o program");
}

/// Not with probes: clang 22 fails to assemble a split function whose cold part has any.
#[test]
fn split_machine_functions() {
    for info in ["$LINES", "$LINES -mllvm -enable-fs-discriminator"] {
        second_round(info, "-fsplit-machine-functions").compare_modes(RECORDED);
    }
}

const HOT_COLD_SPLIT: &str = "-mllvm -hot-cold-split";

#[test]
fn hot_cold_splitting_with_lines() {
    second_round("$LINES", HOT_COLD_SPLIT).compare_modes(RECORDED);
}

/// llvm-profgen crashes on this one, so LLVM's profile reader is the judge.
#[test]
fn hot_cold_splitting_with_probes_gives_a_profile() {
    let program = second_round("$PROBES", HOT_COLD_SPLIT);
    for mode in ["", FLAT] {
        program.profgen(&format!("{RECORDED} {mode}"));
        let shown = program.shell("llvm-profdata-22 show --sample --all-functions profgen.prof");
        assert!(shown.stdout.contains_str("step"), "{}", shown.stdout_text());
    }
}

#[test]
fn split_dwarf() {
    for version in [4, 5] {
        let program = Program::recorded(&format!(
            "$CLANG $LINES -gdwarf-{version} -gsplit-dwarf -c $MACHINE
             $CLANG machine.o kernels.o -o program"
        ));
        program.compare_modes(RECORDED);
        program.shell("llvm-dwp-22 machine.dwo kernels.dwo -o program.dwp; rm machine.dwo kernels.dwo");
        program.compare_modes(RECORDED);
        program.shell("mv program.dwp elsewhere.dwp");
        program.compare_modes(&format!("{RECORDED} --dwp elsewhere.dwp"));
    }
}

/// None of these changes the code. llvm-profgen cannot read addresses that are expressions, so it reads the plain build.
#[test]
fn every_encoding_of_debug_info_gives_the_same_profile() {
    for link in ["", "-flto"] {
        let build = |flags: &str| format!("$CLANG $LINES {link} {flags} $MACHINE -Wl,--build-id=none -o program");
        let program = Program::recorded(&build(""));
        let flags = format!("{RECORDED} {FLAT} --format=text");
        let expected = program.compare(&flags);
        let minimized = |way| format!("-mllvm -minimize-addr-in-v5={way} -Wl,-mllvm,-minimize-addr-in-v5={way}");
        for encoding in [
            minimized("Form"),
            minimized("Form") + " -gsplit-dwarf",
            minimized("Expressions"),
            minimized("Ranges"),
            "-gdwarf64".into(),
            "-gembed-source".into(),
        ] {
            program.shell(&build(&encoding));
            let found = program.profgen(&format!("{flags} --llvm-compat")).profile;
            assert_eq!(profile::difference(&expected, &found), None, "{link} {encoding}");
        }
    }
}

#[test]
fn what_dwz_shares_is_found_by_either_link() {
    for (flag, link) in [("", "gnu_debugaltlink"), ("--dwarf-5", "debug_sup")] {
        let program = Program::recorded("g++ -O2 -g $FRAMES programs/containers.cpp -o program");
        let flags = format!("{RECORDED} {FLAT} --format=text");
        let expected = program.compare(&flags);
        program.shell(&format!("cp program twin; dwz {flag} -m shared program twin; has {link} readelf -SW program"));
        let found = program.profgen(&format!("{flags} --llvm-compat")).profile;
        assert_eq!(profile::difference(&expected, &found), None, "{link}");
    }
}

#[test]
fn old_versions_of_dwarf() {
    for flags in ["-gdwarf-2", "-gdwarf-3 -gdwarf64"] {
        compare(&format!("$CLANG $LINES {flags} $MACHINE -o program"));
    }
}

#[test]
fn a_missing_dwo_file_is_reported() {
    let program = Program::recorded(
        "$CLANG $LINES -gsplit-dwarf -c $MACHINE
         $CLANG machine.o kernels.o -o program
         rm kernels.dwo",
    );
    program.compare_modes(RECORDED);
    program.profgen(RECORDED).outcome.warned(&["kernels.dwo"]);
}

#[test]
fn compressed_debug_sections() {
    for (codec, name) in [("zlib", "ZLIB"), ("zstd", "ZSTD")] {
        compare(&format!("$CLANG $LINES -gz={codec} $MACHINE -o program; has {name} readelf -t program"));
    }
}

#[test]
fn separate_debug_file() {
    for info in ["$LINES", "$PROBES"] {
        let program = Program::machine(info);
        program.shell("llvm-objcopy-22 --only-keep-debug program symbols; llvm-objcopy-22 --strip-debug program");
        program.compare_modes(&format!("{RECORDED} --debug-binary symbols"));
    }
}

#[test]
fn linker_layouts() {
    for layout in [
        "-fuse-ld=bfd",
        "-fuse-ld=bfd -fno-pie -no-pie",
        "-fuse-ld=bfd -Wl,-z,noseparate-code",
        "-fno-pie -no-pie",
        "-Wl,-z,separate-loadable-segments,-z,max-page-size=0x200000",
        "-ffunction-sections -Wl,--gc-sections,--no-rosegment,-z,keep-text-section-prefix",
    ] {
        compare_lines_and_probes(&format!("$CLANG $INFO {layout} $MACHINE -o program"));
    }
}

/// lld gives `.ltext` a segment of its own, which shares a page of the file with that of `.text`.
#[test]
fn two_segments_of_code_in_one_page() {
    for (padding, position) in [(70_000, "-fpie"), (0, "-fpie"), (0, "-fno-pie -no-pie")] {
        let program = Program::build(&format!(
            r#"echo '__asm__(".section .ltext,\"axl\"\n.fill {padding},1,0x90\n.text\n.fill {padding},1,0x90");' >pad.c
              $CLANG $LINES -mcmodel=large {position} demo/demo.c pad.c -o program
              [ $(readelf -lW program | grep -c 'LOAD.*R E') = 2 ]
              {PROFGEN} record -q --max-samples 300 -- ./program"#
        ));
        let flags = "--binary program --perf perf.data --ignore-stack-samples --profile-density-threshold=0";
        let outcome = program.invocation(PROFGEN).flags(flags).flags("--format text -o -").run().succeeded();
        let outcome = outcome.did_not_warn();
        // Of the demo's functions, this one runs most.
        assert!(outcome.stdout_text().starts_with("is_prime:"), "{}", outcome.stdout_text());
    }
}

#[test]
fn static_executable() {
    compare_lines_and_probes("$CLANG $INFO -static $MACHINE -o program");
}

#[test]
fn shared_library() {
    for info in ["$LINES", "$PROBES"] {
        let program = Program::recorded(&format!(
            "$CLANG {info} -shared -fPIC sources/kernels.c -o libkernels.so
             $CLANG {info} sources/machine.c -L. -lkernels -Wl,-rpath,. -o program"
        ));
        program.compare_modes(RECORDED);
        program.compare_modes("--binary libkernels.so --perfscript perf.script");
    }
}

#[test]
fn identical_code_folding() {
    compare_lines_and_probes(
        "$CLANG $INFO -ffunction-sections -Wl,--icf=all $MACHINE -o program
         test $(nm program | grep -E ' count_(bits|flags)$' | cut -d' ' -f1 | uniq | wc -l) = 1",
    );
}

#[test]
fn gcc_clones_and_cold_parts() {
    compare(
        r"gcc -O2 -g $FRAMES $MACHINE -o program
          for suffix in cold part isra constprop; do has \\.$suffix nm program; done",
    );
}

#[test]
fn gcc_lto() {
    compare(
        r"gcc -O2 -g $FRAMES -flto $MACHINE -o program
          has '\.lto_priv' nm program
          has DW_FORM_ref_addr llvm-dwarfdump-22 --debug-abbrev program",
    );
}

#[test]
fn gcc_cxx() {
    compare("g++ -O2 -g $FRAMES programs/containers.cpp -o program");
    compare("g++ -O2 -g $FRAMES -flto sources/shapes.cpp -o program");
}

#[test]
fn clang_cxx() {
    compare_lines_and_probes("$CLANGXX $INFO programs/containers.cpp -o program");
}

#[test]
fn coroutines() {
    compare_lines_and_probes(
        r"$CLANGXX $INFO -std=c++20 programs/coroutines.cpp -o program; has '\.resume' nm program",
    );
    compare("g++ -O2 -g $FRAMES -std=c++20 programs/coroutines.cpp -o program");
}

const RUST_RELEASE: &str = "rustc --edition 2024 -O -g -C force-frame-pointers programs/words.rs -o program";

#[test]
fn rust_release_build() {
    compare(RUST_RELEASE);
}

/// In these programs an outer frame has no debug info, which costs llvm-profgen nearly every sample. Contexts only
/// divide the counts of its flat profile, which needs no frames. The sums still differ a little, because a line counts
/// as its hottest instruction in each context.
#[test]
fn frames_without_debug_info_cut_contexts_by_default() {
    for recipe in [RUST_RELEASE, "$CLANG $LINES -static $MACHINE -o program"] {
        let program = Program::recorded(recipe);
        let flags = format!("{RECORDED} --format=text");
        let flat = body_counts(&program.llvm_profgen(&format!("{flags} {FLAT}")).profile);
        let with_contexts = body_counts(&program.profgen(&flags).profile);
        let is_close = with_contexts.abs_diff(flat) < flat / 10;
        assert!(is_close, "contexts hold {with_contexts} counts, and the flat profile {flat}");

        let contexts = program.profgen(&format!("{flags} {UNREFINED}"));
        assert!(contexts.profile.lines().any(is_context_of_a_call), "no caller was kept\n{}", contexts.outcome);
    }
}

/// Whether a line is `[caller:line @ callee]:total:head`, with head samples. A callee that was inlined has none, and
/// its caller is known without a call stack.
fn is_context_of_a_call(line: &[u8]) -> bool {
    line.starts_with(b"[") && line.contains_str(" @ ") && !line.ends_with(b":0")
}

/// The sum of the counts in a text profile's lines of the form `location: count`.
fn body_counts(profile: &[u8]) -> u64 {
    let entries = profile.to_str().unwrap().lines().filter(|line| !line.contains('!'));
    entries.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum()
}

#[test]
fn missing_debug_info_for_profiling_is_reported() {
    Program::machine("-g").profgen(RECORDED).outcome.warned(&["-fdebug-info-for-profiling"]);
}
