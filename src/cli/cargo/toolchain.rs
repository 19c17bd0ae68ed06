//! Asks cargo which compiler and which wrapper it would run, and asks that compiler for its flags.
//!
//! The answer depends on variables, on `--config` and on any number of files. Stable cargo has no command that prints
//! it, but tells every build script. So a package that is nothing but a build script is checked in the user's folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::flags::Flags;
use super::options::WorkspaceOptions;
use super::process;
use super::workspace::Workspace;
use crate::base::error::{InFile, Result};
use crate::io::output::cannot_write;

const MANIFEST: &str = "\
[package]
name = 'profgen-probe'
version = '0.0.0'
edition = '2021'
[lib]
path = 'lib.rs'
[workspace]
";

const LIBRARY: &str = "//! Empty.\n#![no_std]\n";

const BUILD_SCRIPT: &str = r#"//! Saves what cargo says of the compiler.
fn main() -> std::io::Result<()> {
    std::fs::write("wrapper", std::env::var("RUSTC_WRAPPER").unwrap_or_default())?;
    std::fs::write("rustc", std::env::var("RUSTC").unwrap_or_default())
}
"#;

pub struct Toolchain {
    /// The user's own, such as sccache.
    pub wrapper: Option<PathBuf>,
    pub flags: Flags,
}

impl Toolchain {
    pub fn find(workspace: &Workspace, options: &WorkspaceOptions) -> Result<Self> {
        let unwritable = |error: std::io::Error| cannot_write(&workspace.folder, error.into());
        let package = tempfile::tempdir_in(&workspace.folder).map_err(unwritable)?;
        let package = package.path();
        for (name, content) in [("Cargo.toml", MANIFEST), ("lib.rs", LIBRARY), ("build.rs", BUILD_SCRIPT)] {
            fs::write(package.join(name), content).map_err(unwritable)?;
        }
        let mut cargo = process::cargo();
        cargo.arg("check").args(options.configuration());
        cargo.arg("--manifest-path").arg(package.join("Cargo.toml"));
        workspace.confine(&mut cargo, &package.join("target"));
        // The user's lock file must not be taken for this package's.
        cargo.env("CARGO_RESOLVER_LOCKFILE_PATH", package.join("Cargo.lock"));
        process::output_of(&mut cargo)?;

        let answer = |name: &str| fs::read_to_string(package.join(name)).in_file(&package.join(name));
        let wrapper = answer("wrapper")?;
        let rustc = answer("rustc")?;
        let version = process::output_of(Command::new(&rustc).arg("--version"))?;
        let stable = process::output_of(Command::new(&rustc).args(["-C", "help"]))?;
        let unstable = process::output_of(Command::new(&rustc).args(["-Z", "help"]).env("RUSTC_BOOTSTRAP", "1"))?;
        let flags = Flags::of(version.trim(), &stable, &unstable)?;
        Ok(Self { wrapper: (!wrapper.is_empty()).then(|| wrapper.into()), flags })
    }
}
