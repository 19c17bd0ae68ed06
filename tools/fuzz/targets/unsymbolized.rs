//! Counters as `--skip-symbolization` writes them, for a line-based and a probe-based binary.
#![no_main]

profgen_fuzz::target!([
    "--binary demo/demo --unsymbolized-profile INPUT --format=text",
    "--binary probes/machine --unsymbolized-profile INPUT",
]);
