//! A workspace to optimize, in a folder whose name has a space.
//!
//! `app` is a binary with a build script, `engine` its hot library with a unit test and a benchmark, and `vendored`
//! stands for a crate from a registry.

use std::path::{Path, PathBuf};

use crate::support::command::{Invocation, Outcome, PROFGEN};
use crate::support::scratch::Scratch;

const FOLDER: &str = "my project";

/// Tests and benchmarks ignore `panic`, which gives their crates other symbols than the program's.
const WORKSPACE: &str = "\
[workspace]
members = ['app', 'engine']
resolver = '3'
[profile.release]
panic = 'abort'
strip = true
";

const SOURCES: &str = "\
[source.crates-io]
replace-with = 'local'
[source.local]
directory = 'vendor'
";

const APP: &str = r#"
#![allow(unexpected_cfgs)]
fn main() {
    let flags = [("a", cfg!(a)), ("b", cfg!(b)), ("c", cfg!(c)), ("d", cfg!(d)), ("e", cfg!(e = "x y"))];
    let flags: String = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
    let bootstrap = std::env::var("RUSTC_BOOTSTRAP").is_ok();
    match std::env::args().nth(1).as_deref() {
        None => println!("flags {flags}, {}, bootstrap {bootstrap}", env!("BUILD_SCRIPT")),
        Some("fail") => std::process::exit(3),
        Some("serve") => loop {
            println!("{}", engine::longest(std::hint::black_box(1_000_000)));
        },
        Some(limit) => println!("{}", engine::longest(limit.parse().unwrap())),
    }
}
"#;

const BUILD_SCRIPT: &str = r#"
#![allow(unexpected_cfgs)]
fn main() {
    assert!(std::env::var("RUSTC_BOOTSTRAP").is_err());
    println!("cargo::rustc-env=BUILD_SCRIPT=build script {}", if cfg!(a) { "a" } else { "-" });
}
"#;

const ENGINE: &str = "
#[inline(never)]
pub fn longest(limit: u64) -> u32 {
    let mut longest = 0;
    for mut n in 1..limit {
        let mut length = 1;
        while n != 1 {
            n = vendored::step(n);
            length += 1;
        }
        longest = longest.max(length);
    }
    longest
}

#[test]
fn a_million() {
    assert_eq!(longest(std::hint::black_box(1_000_000)), 525);
}
";

const BENCHMARK: &str = "fn main() { assert_eq!(engine::longest(std::hint::black_box(1_000_000)), 525); }";

const VENDORED: &str = "#[inline] pub fn step(n: u64) -> u64 { if n % 2 == 0 { n / 2 } else { 3 * n + 1 } }";

/// What would reach the project from the build of these tests.
const INHERITED: [&str; 9] = [
    "CARGO_TARGET_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_BUILD_RUSTFLAGS",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_TERM_COLOR",
    "RUSTFLAGS",
    "RUSTC_WRAPPER",
    "RUSTC_BOOTSTRAP",
];

pub struct Project(Scratch);

impl Project {
    /// `configuration` goes into `.cargo/config.toml`.
    pub fn new(configuration: &str) -> Self {
        let project = Self(Scratch::default());
        project.configure(configuration);
        project.write("Cargo.toml", WORKSPACE);
        project.write("app/Cargo.toml", &manifest("app", "1.0.0", "engine.path = '../engine'"));
        project.write("app/src/main.rs", APP);
        project.write("app/build.rs", BUILD_SCRIPT);
        project.set_engine_version("1.0.0");
        project.write("engine/src/lib.rs", ENGINE);
        project.write("engine/benches/million.rs", BENCHMARK);
        project.write("vendor/vendored/Cargo.toml", &manifest("vendored", "1.0.0", ""));
        project.write("vendor/vendored/src/lib.rs", VENDORED);
        project.write("vendor/vendored/.cargo-checksum.json", r#"{"files": {}}"#);
        project
    }

    pub fn configure(&self, configuration: &str) {
        self.write(".cargo/config.toml", &format!("{configuration}\n{SOURCES}"));
    }

    pub fn set_engine_version(&self, version: &str) {
        let rest = "vendored = '1'\n[[bench]]\nname = 'million'\nharness = false";
        self.write("engine/Cargo.toml", &manifest("engine", version, rest));
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(FOLDER).join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        self.0.write(&format!("{FOLDER}/{name}"), content);
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.join(name)).unwrap()).into_owned()
    }

    /// Adds a shell script to `bin`, which is first on the path.
    pub fn add_tool(&self, name: &str, script: &str) {
        // A file that this process had open for writing may still be busy in a child of another test.
        self.write("script", &format!("#!/bin/bash\n{script}\n"));
        self.shell(&format!("install -D script bin/{name}")).succeeded();
    }

    /// Runs a script in which `cargo profgen` is the one under test.
    pub fn invocation(&self, script: &str) -> Invocation {
        let commands = Path::new(PROFGEN).parent().unwrap();
        let cargo = Path::new(env!("CARGO")).parent().unwrap();
        let variables = r#"export PATH="$PWD/bin:$1:$2:$PATH" CARGO_HOME="$PWD/../home""#;
        let script = format!("unset {}\n{variables}\n{script}", INHERITED.join(" "));
        Invocation::new("bash", &self.join("")).arg("-ec").arg(script).arg("bash").arg(commands).arg(cargo)
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.invocation(script).run()
    }

    #[track_caller]
    pub fn output_of(&self, script: &str) -> String {
        self.shell(script).succeeded().stdout_text().trim_end().to_owned()
    }
}

fn manifest(name: &str, version: &str, rest: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '{version}'\nedition = '2024'\n[dependencies]\n{rest}\n")
}
