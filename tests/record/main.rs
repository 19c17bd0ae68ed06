//! Runs `profgen record` on the programs in `testdata/record`. Needs only a C compiler.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod attach;
mod branches;
mod counts;
mod failures;
mod perf_data;
mod sandbox;
mod tasks;
mod transparency;
