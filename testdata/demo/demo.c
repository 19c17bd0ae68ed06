// Counts primes and measures Collatz orbits: a little work with loops, inlining, recursion and an indirect call.

#include <stdio.h>

static int divides(unsigned divisor, unsigned n) { return n % divisor == 0; }

__attribute__((noinline)) unsigned is_prime(unsigned n) {
    if (n < 2)
        return 0;
    for (unsigned divisor = 2; divisor * divisor <= n; divisor++)
        if (divides(divisor, n))
            return 0;
    return 1;
}

static unsigned collatz_step(unsigned n) {
    if (divides(2, n))
        return n / 2;
    return 3 * n + 1;
}

__attribute__((noinline)) unsigned orbit_length(unsigned n) {
    unsigned length = 0;
    for (n = n % 32 + 1; n != 1; n = collatz_step(n))
        length++;
    return length;
}

__attribute__((noinline)) unsigned sum_over(unsigned first, unsigned count, unsigned (*measure)(unsigned)) {
    if (count == 1)
        return measure(first);
    unsigned half = count / 2;
    unsigned lower = sum_over(first, half, measure);
    unsigned upper = sum_over(first + half, count - half, measure);
    return (lower + upper) % 1000003;
}

int main(void) {
    unsigned primes = 0, steps = 0;
    for (unsigned round = 0; round < 20000; round++) {
        primes += sum_over(round * 8, 8, is_prime);
        if (round % 4 == 0)
            steps += sum_over(round, 4, orbit_length);
    }
    printf("%u primes, %u steps\n", primes, steps);
    return 0;
}
