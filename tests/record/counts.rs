//! Equal functions that run equally often get equal counts. The program is `known_counts.c`.

use crate::sandbox::Sandbox;

/// The sampled branches of the first `steps` functions, each as a multiple of their mean.
fn shares(arguments: &str, steps: usize) -> Vec<f64> {
    let sandbox = Sandbox::new();
    sandbox.compile("known_counts.c", "known_counts", &["-no-pie", "-pthread"]);
    let trace = sandbox.record(&format!("./known_counts {arguments}"));
    let symbols = sandbox.symbols("known_counts");
    let counts: Vec<_> = (0..steps).map(|step| trace.branches_from(&symbols[&format!("step_{step}")])).collect();
    let mean = counts.iter().sum::<usize>() as f64 / steps as f64;
    counts.iter().map(|&count| count as f64 / mean).collect()
}

fn assert_even(shares: &[f64]) {
    assert!(shares.iter().all(|share| (0.5..1.5).contains(share)), "{shares:.2?}");
}

#[test]
fn counts_are_even_after_a_system_call() {
    assert_even(&shares("after system_call", 8));
}

#[test]
fn counts_are_even_after_a_call_that_blocks() {
    assert_even(&shares("after blocking_call", 8));
}

#[test]
fn counts_are_even_after_a_read_of_the_clock() {
    assert_even(&shares("after clock_read", 8));
}

#[test]
fn counts_are_even_after_instructions_that_cannot_run_in_the_recorder() {
    assert_even(&shares("after special_instructions", 8));
}

#[test]
fn counts_are_even_after_a_cache_miss() {
    assert_even(&shares("after cache_miss", 8));
}

#[test]
fn work_on_short_lived_threads_counts_as_much_as_on_one() {
    assert_even(&shares("relay 1000", 2));
}

#[test]
fn work_on_many_threads_counts_as_much_as_on_one() {
    assert_even(&shares("threads 16", 2));
}
