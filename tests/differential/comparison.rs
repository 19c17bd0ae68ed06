//! Runs both tools on a program, and judges their profiles.

use bstr::ByteSlice;

use crate::program::Program;
use crate::support::command::{Outcome, PROFGEN};
use crate::support::script::Script;
use crate::support::{UNREFINED, profile};

pub const RECORDED: &str = "--binary program --perfscript perf.script";
pub const FLAT: &str = "--ignore-stack-samples";

/// The four modes, for a binary with probes.
pub const MODES: [&str; 4] = ["", FLAT, "--use-dwarf-correlation", "--use-dwarf-correlation --ignore-stack-samples"];

/// Enough that a profile which one order in five gives is missed less than once in a million.
const SAMPLE_ORDERS: u64 = 64;

/// How the flags start that decide which contexts there are and what they count, before any is refined.
const GENERATION_FLAGS: [&str; 12] = [
    "--binary",
    "--perfscript",
    "--use-dwarf-correlation",
    "--load-function-from-symbol",
    "--fill-zero-for-all-funcs",
    "--update-total-samples",
    "--enable-fs-discriminator",
    "--compress-recursion",
    "--csprof-max-context-depth",
    "--csprof-max-unsymbolized-context-depth",
    "--infer-missing-frames",
    "--max-search-depth",
];

/// The release of llvm-profgen to compare with: 22, unless `PROFGEN_TEST_LLVM` says 23.
fn release() -> String {
    std::env::var("PROFGEN_TEST_LLVM").unwrap_or_else(|_| "22".to_owned())
}

pub fn llvm_profgen_command() -> String {
    format!("llvm-profgen-{}", release())
}

pub struct Generated {
    pub profile: Vec<u8>,
    pub outcome: Outcome,
}

impl Program {
    #[track_caller]
    pub fn llvm_profgen(&self, flags: &str) -> Generated {
        self.generate(&llvm_profgen_command(), flags, "llvm.prof")
    }

    #[track_caller]
    pub fn profgen(&self, flags: &str) -> Generated {
        self.generate(PROFGEN, flags, "profgen.prof")
    }

    #[track_caller]
    fn generate(&self, tool: &str, flags: &str, output: &str) -> Generated {
        let outcome = self.invocation(tool).flags(flags).arg("--output").arg(output).run().succeeded();
        Generated { profile: self.scratch.read(output), outcome }
    }

    /// Gives both tools the same flags, expects the same profile, and returns it.
    #[track_caller]
    pub fn compare(&self, flags: &str) -> Vec<u8> {
        let (theirs, ours) = self.run_both(flags);
        if let Some(difference) = profile::difference(&theirs.profile, &ours.profile)
            && !self.hash_order_explains(&ours.profile, flags)
        {
            // The check above has overwritten the outputs.
            self.scratch.write("llvm.prof", &theirs.profile);
            self.scratch.write("profgen.prof", &ours.profile);
            panic!("{difference}\n\n{}\n\n{}", theirs.outcome, ours.outcome);
        }
        theirs.profile
    }

    /// Compares flat and context-sensitive profiles, as text and as extbinary.
    #[track_caller]
    pub fn compare_modes(&self, flags: &str) {
        let flat = self.compare(&format!("{flags} {FLAT} --format=text"));
        assert!(flat.lines().count() > 10, "the program was hardly sampled, so this compares nothing");
        self.compare(&format!("{flags} {FLAT}"));
        self.compare(&format!("{flags} --format=text"));
        self.compare(flags);
    }

    /// Two functions of one name have two descriptors, and an unstable sort picks the one that llvm-profgen uses.
    #[track_caller]
    pub fn compare_but_for_one_checksum(&self, flags: &str) {
        let (theirs, ours) = self.run_both(flags);
        assert_eq!(theirs.profile.lines().count(), ours.profile.lines().count(), "{}", ours.outcome);
        let differing = theirs.profile.lines().zip(ours.profile.lines()).filter(|(theirs, ours)| theirs != ours);
        let mut pairs: Vec<_> = differing.map(|(theirs, ours)| [theirs, ours].map(|line| line.trim_ascii())).collect();
        pairs.dedup();
        let are_checksums = pairs.iter().flatten().all(|line| line.starts_with(b"!CFGChecksum"));
        assert!(pairs.len() <= 1 && are_checksums, "{}\n\n{}", theirs.outcome, ours.outcome);
    }

    /// llvm-profgen writes an empty profile where profgen would report an error.
    #[track_caller]
    fn run_both(&self, flags: &str) -> (Generated, Generated) {
        (self.llvm_profgen(flags), self.profgen(&format!("--llvm-compat={} --allow-empty {flags}", release())))
    }

    /// Recursion compression or a depth limit can give a function's inlined and out-of-line copies the same line-based
    /// context. llvm-profgen then marks it as inlined or not by the hash order of its samples, and profgen by their
    /// weight. Such a difference is accepted only if llvm-profgen can be brought to write profgen's very profile.
    fn hash_order_explains(&self, ours: &[u8], flags: &str) -> bool {
        let has_marks = flags.contains(RECORDED) && !flags.contains(FLAT) && !flags.contains("--skip-symbolization");
        if !has_marks {
            return false;
        }
        let Some(our_contexts) = self.contexts_if_only_marks_differ(flags) else { return false };
        if flags.contains("--csprof-max-context-depth") {
            // A depth limit makes too many such contexts to find an order that marks them all as profgen does.
            self.refining_gives(&our_contexts, ours, flags)
        } else {
            self.some_sample_order_gives(ours, flags)
        }
    }

    /// Whether llvm-profgen writes this very profile when it starts from `contexts` in place of the trace.
    fn refining_gives(&self, contexts: &[u8], wanted: &[u8], flags: &str) -> bool {
        self.scratch.write("contexts.prof", contexts);
        let flags = flags.replace("--perfscript perf.script", "--llvm-sample-profile contexts.prof");
        profile::difference(&self.llvm_profgen(&flags).profile, wanted).is_none()
    }

    /// Whether llvm-profgen writes this very profile from the same samples, shuffled.
    fn some_sample_order_gives(&self, wanted: &[u8], flags: &str) -> bool {
        let mut recording = self.recording();
        let flags = flags.replace("perf.script", "shuffled.script");
        (0..SAMPLE_ORDERS).any(|seed| {
            fastrand::Rng::with_seed(seed).shuffle(&mut recording.samples);
            self.scratch.write("shuffled.script", Script::PLAIN.print(&recording.records()));
            profile::difference(&self.llvm_profgen(&flags).profile, wanted).is_none()
        })
    }

    /// profgen's contexts, if they differ from llvm-profgen's in was-inlined marks and nothing else. The mark steers
    /// the pre-inliner, so these are the contexts ahead of it.
    fn contexts_if_only_marks_differ(&self, flags: &str) -> Option<Vec<u8>> {
        let is_kept =
            |word: &&str| !word.starts_with('-') || GENERATION_FLAGS.iter().any(|name| word.starts_with(name));
        let flags: Vec<_> = flags.split_whitespace().filter(is_kept).collect();
        let (theirs, ours) = self.run_both(&format!("{} {UNREFINED} --format=text", flags.join(" ")));
        let unmarked = |profile: &[u8]| profile.replace(" !Attributes: 1\n", "");
        let is_line_based = !theirs.profile.contains_str("!CFGChecksum");
        let only_marks_differ = theirs.profile != ours.profile && unmarked(&theirs.profile) == unmarked(&ours.profile);
        (is_line_based && only_marks_differ).then_some(ours.profile)
    }
}
