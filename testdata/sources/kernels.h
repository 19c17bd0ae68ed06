#pragma once

enum { CELLS = 64 };

void scale(unsigned *cells, unsigned count, unsigned factor);
unsigned checksum(const unsigned *cells, unsigned count);
unsigned fold(const unsigned *cells, unsigned count, unsigned (*combine)(unsigned, unsigned));
unsigned route(unsigned key);
unsigned count_bits(unsigned word);
unsigned count_flags(unsigned word);
unsigned is_even(unsigned n);

// Inlined into both files.
static inline unsigned rotate(unsigned word, unsigned by) { return word << by | word >> (32 - by); }

static inline unsigned mix(unsigned hash, unsigned word) {
    if (word & 1)
        hash = rotate(hash, 5);
    return hash * 31 + word;
}
