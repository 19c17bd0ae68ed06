// A module with code in four sections. The loader frees the first, and keeps the others in this order.
#include "operations.h"

#define IN(name) __attribute__((section(name), noinline, used))

IN(".text") static unsigned ring_read(unsigned position);
static const struct operations ring_operations = {ring_read};
static volatile unsigned ring[8];

IN(".init.text") int init_module(void) {
    register_operations(&ring_operations);
    return 0;
}

IN(".exit.text") __attribute__((aligned(64))) void cleanup_module(void) {
    ring[0] = 0;
}

IN(".noinstr.text") __attribute__((aligned(64))) unsigned ring_sum(unsigned count) {
    unsigned sum = 0;
#pragma nounroll
    for (unsigned index = 0; index < count; index++)
        sum += ring[index];
    return sum;
}

// The kernel has another function of this name.
IN(".text") static unsigned scale(unsigned value) {
    if (value % 2)
        ring[1] = value;
    return value * 5;
}

static void store(unsigned position) {
    if (position % 5 == 0)
        ring[position % 8] = mix(position);
}

static unsigned ring_read(unsigned position) {
    store(position);
    return scale(position) + ring_sum(position % 8);
}

__attribute__((section(".modinfo"), used)) static const char information[] =
    "name=ring_buffer\0vermagic=6.12.0 SMP mod_unload ";
__attribute__((section(".gnu.linkonce.this_module"), used)) static char this_module[64];
