// Three functions that call each other at random, as a recursive-descent parser does, so that nearly every call stack
// is new and full of repeats. The recorder ends the run.
//
// Usage: recursion DEPTH

#include <stdlib.h>

typedef unsigned long word;

static word state = 1;

static word roll(word n) {
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    return (state >> 33) % n;
}

static word sum(word depth), product(word depth);

// Most of the time is spent here, at the full depth.
__attribute__((noinline)) static word operand(word depth) {
    if (depth > 0)
        return sum(depth - 1) ^ depth;
    word value = 0;
    for (word digits = roll(4000); digits > 0; digits--)
        value = value * 10 + roll(10);
    return value;
}

__attribute__((noinline)) static word product(word depth) {
    return (depth > 0 && roll(4) ? product(depth - 1) : operand(depth - (depth > 0))) % 1000003;
}

__attribute__((noinline)) static word sum(word depth) {
    return (depth > 0 && roll(4) ? sum(depth - 1) : product(depth - (depth > 0))) % 1000033;
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    for (word depth = strtoul(argv[1], NULL, 10);;)
        state += sum(depth);
}
