//! Sample profiles in text, binary and extbinary form, through refinement and two writers.
#![no_main]

profgen_fuzz::target!([
    "--binary demo/demo --llvm-sample-profile INPUT --format=text",
    "--binary probes/machine --llvm-sample-profile INPUT --trim-cold-profile",
]);
