// Functions that the optimizer makes other functions from.

volatile unsigned sink;

__attribute__((cold, noinline)) void report(unsigned value) { sink ^= value; }

// With -hot-cold-split, the block that calls `report` becomes `split.cold.1`. Weak keeps `split` out of line.
__attribute__((weak)) void split(unsigned value) {
    sink++; // every call
    if (value % 3 == 0) {
        report(value);
        sink += value * 5; // a third of the calls
        sink -= value / 7;
        report(sink);
        sink *= value;
    }
}

#define TEN_TIMES(code) code code code code code code code code code code

// With -enable-partial-inlining, the test goes into the callers and the rest becomes `partial.1.extracted`.
void partial(unsigned value) {
    if (value % 4 == 0)
        return;
    for (unsigned index = 0; index < value % 9; index++) {
        TEN_TIMES(sink += index * value; sink ^= value; sink -= index; sink |= 1; sink *= 3;) // outlined loop
    }
}

static unsigned twice(unsigned value) { return 2 * value; }
static unsigned square(unsigned value) { return value * value; }

// With -force-specialization, each call gets a copy, such as `apply.specialized.1`.
__attribute__((noinline)) static void apply(unsigned (*operation)(unsigned), unsigned times) {
    for (unsigned index = 0; index < times; index++)
        sink += operation(sink);
}

int main(void) {
    for (unsigned round = 0; round < 3000000; round++) {
        split(round);
        partial(round);
        partial(round * 3);
        apply(twice, round % 4);
        apply(square, round % 5);
    }
}
