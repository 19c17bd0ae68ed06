//! Takes what rustc says of itself, and gives the flags of sample PGO as it spells them.
//!
//! rustc 1.95 has `-Zdebug-info-for-profiling` and `-Zprofile-sample-use`. Later releases rename the first and stabilize
//! the second. The help is read, and not the version, so that nightly builds and further moves need no change here.

use crate::base::error::{Error, Result};

pub struct Flags {
    version: String,
    /// Adds the discriminators that tell the blocks of one line apart. Both builds need it.
    pub debug_info_for_profiling: String,
    /// Takes a path after `=`.
    pub profile_sample_use: String,
    /// Whether the compiler takes unstable flags as it is.
    pub is_nightly: bool,
}

impl Flags {
    /// The arguments are the outputs of `--version`, `-C help` and `-Z help`.
    pub fn of(version: &str, stable_help: &str, unstable_help: &str) -> Result<Self> {
        let spell = |names: &[&str]| {
            for (prefix, help) in [("-C", stable_help), ("-Z", unstable_help)] {
                if let Some(name) = names.iter().find(|name| lists(help, prefix, name)) {
                    return Ok(format!("{prefix}{name}"));
                }
            }
            let error = Error::new(format_args!("{version} has no option {}", names.join(" or ")));
            Err(error.fix("use a release of Rust that has it, such as 1.95"))
        };
        Ok(Self {
            version: version.to_owned(),
            debug_info_for_profiling: spell(&["debuginfo-for-profiling", "debug-info-for-profiling"])?,
            profile_sample_use: spell(&["profile-sample-use"])?,
            is_nightly: version.contains("-nightly") || version.contains("-dev"),
        })
    }

    pub fn note_on_stability(&self) -> Option<String> {
        let flags = [self.debug_info_for_profiling.as_str(), &self.profile_sample_use];
        let unstable: Vec<&str> = flags.into_iter().filter(|flag| is_unstable(flag)).collect();
        if unstable.is_empty() {
            return None;
        }
        let means = if self.is_nightly { "" } else { ", which RUSTC_BOOTSTRAP=1 unlocks" };
        let release: Vec<&str> = self.version.split(' ').take(2).collect();
        Some(format!("this relies on unstable flags of {}{means}: {}", release.join(" "), unstable.join(" ")))
    }
}

pub fn is_unstable(flag: &str) -> bool {
    flag.starts_with("-Z")
}

/// An option's line is as in `-Z   profile-sample-use=val -- use the given file`. Its description may name others.
fn lists(help: &str, prefix: &str, name: &str) -> bool {
    let mut options = help.lines().filter_map(|line| line.trim_start().strip_prefix(prefix));
    options.any(|option| option.trim_start().split(['=', ' ']).next() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD_NAME: &str = "    -Z     debug-info-for-profiling=val -- emit discriminators\n";
    const NEW_NAME: &str = "    -Z      debuginfo-for-profiling=val -- emit discriminators\n";
    const UNSTABLE_USE: &str = "    -Z           profile-sample-use=val -- use the given file\n";
    const STABLE_USE: &str = "    -C   profile-sample-use=val -- goes with -Z debug-info-for-profiling\n";

    #[test]
    fn each_spelling_is_found() {
        let old = Flags::of("rustc 1.95.0 (59807616e 2026-04-14)", "", &[OLD_NAME, UNSTABLE_USE].concat()).unwrap();
        let note = "this relies on unstable flags of rustc 1.95.0, which RUSTC_BOOTSTRAP=1 unlocks: \
                    -Zdebug-info-for-profiling -Zprofile-sample-use";
        assert_eq!(old.note_on_stability().unwrap(), note);

        let new = Flags::of("rustc 1.99.0-nightly", STABLE_USE, &[NEW_NAME, UNSTABLE_USE].concat()).unwrap();
        assert_eq!(new.profile_sample_use, "-Cprofile-sample-use");
        let note = "this relies on unstable flags of rustc 1.99.0-nightly: -Zdebuginfo-for-profiling";
        assert_eq!(new.note_on_stability().unwrap(), note);

        let all_stable = Flags::of("rustc 2.0.0", &[STABLE_USE, &NEW_NAME.replace("-Z", "-C")].concat(), "").unwrap();
        assert_eq!(all_stable.debug_info_for_profiling, "-Cdebuginfo-for-profiling");
        assert_eq!(all_stable.note_on_stability(), None);
    }

    #[test]
    fn a_compiler_without_a_flag_is_refused() {
        let error = Flags::of("rustc 1.50.0", STABLE_USE, "").err().unwrap();
        assert!(error.details().problem.starts_with("rustc 1.50.0 has no option debuginfo-for-profiling"));
    }
}
