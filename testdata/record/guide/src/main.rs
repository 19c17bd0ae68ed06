//! The program that tests/pgo_loop.rs takes through docs/pgo-guide.md: it finds the longest Collatz sequence.

#[inline(never)]
fn sequence_length(mut n: u64) -> u32 {
    let mut length = 1;
    while n != 1 {
        n = if n.is_multiple_of(2) { n / 2 } else { 3 * n + 1 };
        length += 1;
    }
    length
}

fn main() {
    println!("{}", (1..1_000_000).map(sequence_length).fold(0, u32::max));
}
