// The program that tests/pgo_loop.rs takes through docs/pgo-guide.md: it finds the longest Collatz sequence.

#include <stdio.h>

static unsigned long next(unsigned long n) {
    if (n % 2 == 0) return n / 2;
    return 3 * n + 1;
}

__attribute__((noinline)) static unsigned sequence_length(unsigned long n) {
    unsigned length = 1;
    for (; n != 1; n = next(n)) length++;
    return length;
}

int main(void) {
    unsigned longest = 0;
    for (unsigned long start = 1; start < 1000000; start++) {
        unsigned length = sequence_length(start);
        if (length > longest) longest = length;
    }
    printf("%u\n", longest);
}
