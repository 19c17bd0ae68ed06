//! Stands between cargo and rustc: takes the command line of a compilation, and runs it with the flags of sample PGO.
//!
//! Setting `RUSTFLAGS` would be simpler, but cargo takes rustflags from only one of four sources, so it would drop the
//! user's. Here they are on the command line already. And cargo, build scripts and the recorded program never see
//! `RUSTC_BOOTSTRAP`, which many crates take as leave to use unstable features.
//!
//! The wrapper is a link to `profgen`, with its [`Settings`] in a file beside it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::workspace::write_if_changed;
use super::{flags, process};
use crate::base::error::{Error, InFile, Result};
use crate::io::output::cannot_write;

/// The name under which `profgen` is the wrapper.
pub const NAME: &str = "profgen-rustc";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// They go last, so they win over those of cargo and the user.
    pub flags: Vec<String>,
    pub is_nightly: bool,
    /// The user's own wrapper, which this one takes the place of and runs.
    pub inner_wrapper: Option<PathBuf>,
}

impl Settings {
    /// Those of the wrapper that is in a folder.
    pub fn installed_in(folder: &Path) -> Result<Self> {
        let path = settings_path(folder);
        serde_json::from_slice(&fs::read(&path).in_file(&path)?).map_err(|error| Error::new(error).in_file(&path))
    }

    /// Puts a wrapper into a folder, and returns its path.
    pub fn install(&self, folder: &Path) -> Result<PathBuf> {
        write_if_changed(&settings_path(folder), &serde_json::to_vec_pretty(self).map_err(Error::new)?)?;
        let wrapper = folder.join(NAME);
        let profgen = env::current_exe()?;
        if !fs::read_link(&wrapper).is_ok_and(|target| target == profgen) {
            let link = tempfile::Builder::new().make_in(folder, |name| symlink(&profgen, name));
            link.and_then(|link| Ok(link.persist(&wrapper)?)).map_err(|error| cannot_write(&wrapper, error.into()))?;
        }
        Ok(wrapper)
    }

    /// `bootstrap` is the value of `RUSTC_BOOTSTRAP`: 1, -1 to make a nightly compiler stable, or names of crates.
    fn add_to(&self, command: &mut Command, compilation: &Compilation, bootstrap: &str) {
        if !compilation.is_optimized || compilation.is_query {
            return;
        }
        // Line tables alone lack the functions' mangled names and first lines.
        if !compilation.has_full_debug_info {
            command.arg("-Cdebuginfo=limited");
        }
        // This mangling tells the instances of a generic function apart, so they can be followed to new hashes.
        if !compilation.chooses_mangling {
            command.arg("-Csymbol-mangling-version=v0");
        }
        command.args(&self.flags);

        let is_unlocked = match bootstrap {
            "1" => true,
            "-1" => false,
            crates => self.is_nightly || crates.split(',').any(|name| Some(name) == compilation.crate_name.as_deref()),
        };
        if !is_unlocked && self.flags.iter().any(|flag| flags::is_unstable(flag)) {
            // The empty list keeps the language stable.
            command.env("RUSTC_BOOTSTRAP", "1").arg("-Zallow-features=");
        }
    }
}

fn settings_path(folder: &Path) -> PathBuf {
    folder.join(NAME).with_extension("json")
}

/// Becomes the compiler. `wrapper` is the link's path, and `arguments` start with the compiler's.
pub fn run(wrapper: &Path, arguments: impl Iterator<Item = OsString>) -> Result<Infallible> {
    let settings = Settings::installed_in(wrapper.parent().unwrap_or(wrapper))?;
    let mut words = settings.inner_wrapper.iter().map(OsString::from).chain(arguments);
    let mut command = Command::new(words.next().ok_or_else(|| Error::new("only cargo runs this wrapper"))?);
    let words: Vec<OsString> = words.collect();
    command.args(&words);
    let bootstrap = env::var("RUSTC_BOOTSTRAP").unwrap_or_default();
    settings.add_to(&mut command, &Compilation::of(&expand(&words)), &bootstrap);
    let error = command.exec();
    Err(process::cannot_start(&command, &error))
}

/// A command line that is too long comes as `@FILE`, with an argument on each line.
fn expand(words: &[OsString]) -> Vec<String> {
    let mut expanded = Vec::new();
    for word in words {
        let word = word.to_string_lossy();
        match word.strip_prefix('@') {
            // rustc reports a file that cannot be read.
            Some(path) => expanded.extend(fs::read_to_string(path).unwrap_or_default().lines().map(String::from)),
            None => expanded.push(word.into_owned()),
        }
    }
    expanded
}

/// What a command line asks of rustc. Of two values for one option, the later counts.
#[derive(Default)]
struct Compilation {
    crate_name: Option<String>,
    /// Build scripts, procedural macros and their dependencies are not, unless the user's profile says so. They then
    /// compile as they always do, and a new profile leaves them alone.
    is_optimized: bool,
    has_full_debug_info: bool,
    chooses_mangling: bool,
    /// cargo and build scripts ask what the compiler can do, and must get the true answer.
    is_query: bool,
}

impl Compilation {
    fn of(words: &[String]) -> Self {
        let mut compilation = Self::default();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            match word {
                "--crate-name" => compilation.crate_name = words.next().map(String::from),
                "-O" => compilation.is_optimized = true,
                "-g" => compilation.has_full_debug_info = true,
                "-C" | "--codegen" => compilation.note_codegen_option(words.next().unwrap_or_default()),
                _ if word.starts_with("--print") => compilation.is_query = true,
                _ => {
                    if let Some(option) = word.strip_prefix("-C").or_else(|| word.strip_prefix("--codegen=")) {
                        compilation.note_codegen_option(option);
                    }
                }
            }
        }
        compilation
    }

    fn note_codegen_option(&mut self, option: &str) {
        match option.split_once('=') {
            Some(("opt-level" | "opt_level", level)) => self.is_optimized = level != "0",
            Some(("debuginfo", level)) => self.has_full_debug_info = level == "2" || level == "full",
            Some(("symbol-mangling-version" | "symbol_mangling_version", _)) => self.chooses_mangling = true,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a line gains that has chosen its mangling.
    fn added(line: &str, flag: &str, bootstrap: &str) -> String {
        all_added(&format!("{line} -C symbol-mangling-version=legacy"), flag, bootstrap)
    }

    /// The variables and the arguments that a stable compiler's command line gains.
    fn all_added(line: &str, flag: &str, bootstrap: &str) -> String {
        let settings = Settings { flags: vec![flag.into()], is_nightly: false, inner_wrapper: None };
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        let mut command = Command::new("rustc");
        settings.add_to(&mut command, &Compilation::of(&expand(&words)), bootstrap);
        let variables = command.get_envs().map(|(name, _)| name);
        variables.chain(command.get_args()).map(|word| word.to_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_optimized_code_gains_flags() {
        for line in ["-C opt-level=3", "-Copt-level=s", "-O", "--codegen=opt-level=2", "-C opt-level=0 -C opt-level=1"]
        {
            assert_eq!(added(line, "-Cours", ""), "-Cdebuginfo=limited -Cours", "{line}");
        }
        for line in ["-vV", "--crate-name build_script_build", "-O -Copt-level=0", "- -Copt-level=3 --print=cfg"] {
            assert_eq!(added(line, "-Cours", ""), "", "{line}");
        }
    }

    #[test]
    fn debug_info_is_raised_and_never_lowered() {
        assert_eq!(added("-O -C debuginfo=line-tables-only", "-Cours", ""), "-Cdebuginfo=limited -Cours");
        assert_eq!(added("-O -C debuginfo=2", "-Cours", ""), "-Cours");
        assert_eq!(added("-O -C debuginfo=2 -Cdebuginfo=0", "-Cours", ""), "-Cdebuginfo=limited -Cours");
    }

    #[test]
    fn the_newer_mangling_is_only_a_default() {
        assert_eq!(all_added("-O -g", "-Cours", ""), "-Csymbol-mangling-version=v0 -Cours");
        assert_eq!(all_added("-O -g -Csymbol-mangling-version=hashed", "-Cours", ""), "-Cours");
    }

    #[test]
    fn unstable_features_stay_as_the_user_has_them() {
        let line = "--crate-name app -O -g";
        for locked in ["", "-1", "other"] {
            assert_eq!(added(line, "-Zours", locked), "RUSTC_BOOTSTRAP -Zours -Zallow-features=");
        }
        for unlocked in ["1", "other,app"] {
            assert_eq!(added(line, "-Zours", unlocked), "-Zours");
        }
    }

    #[test]
    fn a_file_of_arguments_is_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "-C\nopt-level=3\n-g\n").unwrap();
        let words = expand(&[format!("@{}", file.path().display()).into()]);
        assert_eq!(words, ["-C", "opt-level=3", "-g"]);
    }
}
