// A toy machine that runs random instructions on the routines of kernels.c.

#include "kernels.h"

#include <stdio.h>
#include <stdlib.h>

#define OUT_OF_LINE __attribute__((noinline))

struct machine {
    unsigned cells[CELLS];
    unsigned accumulator;
    unsigned random;
};

static unsigned retired;

static unsigned next_random(struct machine *machine) {
    machine->random = machine->random * 1664525 + 1013904223;
    return machine->random >> 8;
}

static unsigned larger(unsigned a, unsigned b) { return a > b ? a : b; }

static unsigned mixed(unsigned a, unsigned b) { return mix(a, b); }

// Called back from the C library, so its call stacks have an external frame in the middle.
static int compare(const void *a, const void *b) {
    unsigned left = *(const unsigned *)a, right = *(const unsigned *)b;
    return (left > right) - (left < right);
}

// kernels.c has a static function of the same name.
OUT_OF_LINE static unsigned finish(unsigned value) {
    for (unsigned digits = value % 4; digits > 0; digits--)
        value = value / 10 + count_bits(digits);
    return value;
}

// Reads one field and is always given the same stride, so GCC clones it.
OUT_OF_LINE static unsigned spread(const struct machine *machine, unsigned stride) {
    unsigned sum = 0;
    for (unsigned rest = machine->accumulator % 40; rest > stride; rest -= stride)
        sum = mix(sum, rest);
    return sum;
}

// Cold by its attribute, yet called often enough to be sampled.
OUT_OF_LINE __attribute__((cold)) static void recover(struct machine *machine, unsigned cell) {
    machine->cells[cell] = next_random(machine);
}

// A cheap test ahead of a long body, so GCC inlines the test alone.
unsigned audit(struct machine *machine, unsigned operand) {
    if (operand % 4 != 0)
        return 0;
    unsigned sum = checksum(machine->cells, 8) + checksum(machine->cells + 8, 8);
    sum += route(sum) + route(operand) + is_even(sum % 3);
    return sum + checksum(machine->cells + 16, 4) + count_flags(sum) + count_bits(operand);
}

OUT_OF_LINE unsigned execute(struct machine *machine, unsigned opcode, unsigned operand) {
    switch (opcode) {
    case 0:
        scale(machine->cells, CELLS - operand % 8, operand | 1);
        return 1;
    case 1:
        return checksum(machine->cells, operand % CELLS) + 1;
    case 2:
        return fold(machine->cells, 6, operand & 1 ? larger : mixed) + 2;
    case 3:
        return route(operand) + 3;
    case 4:
        return is_even(operand % 9) + finish(operand);
    case 5:
        if (operand % 8 == 0)
            qsort(machine->cells, 4, sizeof *machine->cells, compare);
        return spread(machine, 3);
    case 6:
        if (operand % 3 == 0) {
            for (unsigned cell = 0; cell < operand % 7; cell++)
                recover(machine, cell);
            machine->accumulator += route(machine->cells[0]) + route(machine->cells[1]);
        }
        return 6;
    default:
        return audit(machine, operand) + audit(machine, operand / 4);
    }
}

int main(void) {
    struct machine machine = {.random = 1};
    for (unsigned step = 0; step < 200000; step++) {
        unsigned opcode = next_random(&machine) >> 4 & 7;
        machine.accumulator = mix(machine.accumulator, execute(&machine, opcode, next_random(&machine)));
        __atomic_fetch_add(&retired, 1, __ATOMIC_SEQ_CST); // A lock prefix, which LLVM decodes as an instruction.
    }
    printf("%u after %u instructions\n", machine.accumulator, retired);
    return 0;
}
