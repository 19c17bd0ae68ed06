// A tiny kernel. It calls the module through a pointer, and the module calls it back.
#include "operations.h"

static volatile unsigned sink;

// The module has another function of this name.
__attribute__((noinline)) static unsigned scale(unsigned value) {
    return value * 3 + sink;
}

unsigned mix(unsigned value) {
    if (value % 3 == 0)
        sink = value;
    return value ^ value >> 3;
}

static unsigned zero_read(unsigned position) {
    return scale(position);
}

static const struct operations zero_operations = {zero_read};
static const struct operations *volatile devices[4] = {&zero_operations};

void register_operations(const struct operations *operations) {
    devices[1] = devices[2] = devices[3] = operations;
}

void serve(void) {
    for (unsigned position = 0;; position++)
        sink = devices[position % 4]->read(position);
}
