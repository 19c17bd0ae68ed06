//! The output of `perf script`. The small chunks put boundaries inside records.
#![no_main]

profgen_fuzz::target!([
    "--binary demo/demo --perf INPUT",
    "--binary probes/machine --perf INPUT --chunk-size=257 --show-detailed-warning",
]);
