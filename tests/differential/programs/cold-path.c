// A path that never runs while the program is trained and often runs afterwards, so that split-off code is sampled.

#include <stdio.h>

volatile unsigned rare_remainder = TRAINING ? 100 : 3;
unsigned totals[16];

__attribute__((noinline, cold)) void note(unsigned value) { totals[value % 16] += value; }

// Weak, which keeps it out of line. The hot-cold splitting pass leaves `noinline` functions alone.
__attribute__((weak)) unsigned step(unsigned n) {
    if (n % 10 == rare_remainder) {
        note(n);
        for (unsigned rest = n % 50; rest > 0; rest /= 2)
            note(rest + totals[rest % 16]);
        note(n / 3);
    }
    unsigned sum = 0;
    for (unsigned rest = n % 100; rest > 0; rest /= 3)
        sum += rest;
    return sum;
}

int main(void) {
    unsigned total = 0;
    for (unsigned n = 0; n < 1000000; n++)
        total += step(n);
    printf("%u\n", total);
    return 0;
}
