// The routines that machine.c calls. Each gives the compiler a reason to do something that a profiler must follow.

#include "kernels.h"

#include <stdio.h>
#include <stdlib.h>

#define OUT_OF_LINE __attribute__((noinline))

// Vectorized and unrolled, which gives duplication factors.
OUT_OF_LINE void scale(unsigned *cells, unsigned count, unsigned factor) {
    for (unsigned i = 0; i < count; i++)
        cells[i] = cells[i] * factor + i;
}

// machine.c has a static function of the same name.
OUT_OF_LINE static unsigned finish(unsigned hash) {
    while (hash > 0xffff)
        hash = (hash >> 5) + (hash & 15);
    return hash;
}

// The branch that never runs is worth splitting off.
OUT_OF_LINE unsigned checksum(const unsigned *cells, unsigned count) {
    if (__builtin_expect(count > CELLS, 0)) {
        for (unsigned i = 0; i < CELLS; i++)
            fprintf(stderr, "cell %u holds %u\n", i, cells[i]);
        abort();
    }
    unsigned hash = 0;
    for (unsigned i = 0; i < count; i += 4)
        hash = mix(hash, cells[i]);
    return finish(hash) + 1;
}

OUT_OF_LINE unsigned fold(const unsigned *cells, unsigned count, unsigned (*combine)(unsigned, unsigned)) {
    unsigned result = 0;
    for (unsigned i = 0; i < count; i++)
        result = combine(result, cells[i]);
    return result;
}

// Twins, for identical code folding.
OUT_OF_LINE unsigned count_bits(unsigned word) {
    unsigned count = 0;
    for (word &= 0xfff; word; word >>= 1)
        count += word & 1;
    return count;
}

OUT_OF_LINE unsigned count_flags(unsigned word) {
    unsigned count = 0;
    for (word &= 0xfff; word; word >>= 1)
        count += word & 1;
    return count;
}

// Tail calls, whose frames are missing from call stacks: one path leads to count_flags, and two to count_bits.
OUT_OF_LINE static unsigned route_low(unsigned key) { return count_bits(key * 3); }

OUT_OF_LINE static unsigned route_high(unsigned key) {
    if (key & 8)
        return count_flags(key >> 3);
    return count_bits(key >> 7);
}

OUT_OF_LINE unsigned route(unsigned key) {
    if (key & 4)
        return route_high(key + 1);
    return route_low(key + 2);
}

// Mutual recursion, for context compression.
OUT_OF_LINE static unsigned is_odd(unsigned n) { return n == 0 ? 0 : is_even(n - 1) % 7; }

OUT_OF_LINE unsigned is_even(unsigned n) { return n == 0 ? 1 : is_odd(n - 1) % 5; }
