// The tests delete the lines that are marked as new to get the old version. The function `weigh` is edited.
// The other marks are on lines without calls, since clang reports no count for a call that it inlines.

static volatile unsigned sink;

__attribute__((noinline)) static void note(unsigned value) {
    sink += value;
}

__attribute__((noinline)) static void report(unsigned value) {
    sink ^= value;
}

static void stir(unsigned value) {
    if (value % 5 == 0)
        sink = sink * 31 + value; // a fifth
    sink++;
}

__attribute__((noinline)) static void weigh(unsigned value) {
    if (value == 0xffffffff) { // new
        sink = 0;              // new
        return;                // new
    }                          // new
    note(value);
    if (value % 3 == 0) {
        sink += 3; // a third
        report(value + 1);
    }
    sink ^= 1; // every call
    stir(value);
    for (unsigned turn = 0; turn < value % 8; turn++) {
        sink += turn; // the loop
        note(sink * turn);
    }
    sink--;
}

int main(void) {
    for (unsigned value = 0; value < 3000000; value++)
        weigh(value + (sink == 0xffffffff));
}
