//! perf.data, in file and pipe mode. The small chunks put boundaries inside records.
#![no_main]

profgen_fuzz::target!(["--binary demo/demo --perf INPUT --chunk-size=509"]);
