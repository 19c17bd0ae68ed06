// A QEMU system-mode plugin for one processor. It samples the latest taken branches whose target is in the kernel, as
// `perf record -b -e EVENT:k` does, and counts how often each of the kernel's instructions runs.
//
// It starts when the guest runs the marker, and ends QEMU after the last sample. It follows instructions and not
// blocks, because a fault leaves a block in the middle.
//
// Both files hold pairs of 64-bit words. `samples` has the source and target of each branch, newest first. `counts`
// has an address and its count for each translation of an instruction.

#include "../qemu.h"
#include "../recording.h"
#include "../x86.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// `nopl 0x50524f46(%rax)`, which workload.c runs.
static const uint8_t MARKER[] = {0x0f, 0x1f, 0x80, 0x46, 0x4f, 0x52, 0x50};

struct instruction {
    uint64_t start, end, count;
    enum transfer transfer;
    bool is_marker;
    struct instruction *translated_before;
};

static struct instruction *last_translated;
static const struct instruction *previous;
static struct branch ring[BRANCHES_PER_SAMPLE];
static uint64_t period, samples_left, taken_branches, next_sample, random_state;
static FILE *samples, *counts;

static bool is_in_kernel(uint64_t address) { return address >> 63; }

static void finish(void) {
    for (const struct instruction *each = last_translated; each; each = each->translated_before) {
        uint64_t pair[] = {each->start, each->count};
        if (each->count && is_in_kernel(each->start)) fwrite(pair, sizeof pair, 1, counts);
    }
    bool has_failed = fflush(samples) || fflush(counts) || ferror(samples) || ferror(counts);
    if (has_failed) perror("branch-sampler: cannot write the recording");
    _exit(has_failed);
}

static void take_sample(void) {
    for (size_t age = 0; age < BRANCHES_PER_SAMPLE; age++)
        fwrite(&ring[(taken_branches - 1 - age) % BRANCHES_PER_SAMPLE], sizeof *ring, 1, samples);
    if (--samples_left == 0) finish();

    // A fixed period would lock onto a loop and sample the same spot each time. The generator is Knuth's MMIX.
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    next_sample += 1 + period / 2 + (random_state >> 33) % period;
}

static void on_instruction(unsigned cpu, void *data) {
    (void)cpu;
    struct instruction *current = data;
    const struct instruction *last = previous;
    if (last || current->is_marker) previous = current;
    if (!last) return;

    // QEMU starts a string instruction anew for each repetition.
    if (last->start == current->start && last->transfer == NO_TRANSFER) return;
    current->count++;

    bool may_fall_through = last->transfer == NO_TRANSFER || last->transfer == CONDITIONAL_JUMP;
    if (may_fall_through && last->end == current->start) return;
    if (!is_in_kernel(current->start)) return;
    ring[taken_branches++ % BRANCHES_PER_SAMPLE] = (struct branch){last->start, current->start};
    if (taken_branches >= next_sample) take_sample();
}

static void on_block_translated(qemu_plugin_id id, struct qemu_block *block) {
    (void)id;
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct qemu_instruction *translated = qemu_plugin_tb_get_insn(block, i);
        const uint8_t *code = qemu_plugin_insn_data(translated);
        size_t size = qemu_plugin_insn_size(translated);
        uint64_t start = qemu_plugin_insn_vaddr(translated);

        struct instruction *instruction = malloc(sizeof *instruction);
        if (!instruction) abort();
        *instruction = (struct instruction){
            .start = start,
            .end = start + size,
            .transfer = classify_instruction(code, size),
            .is_marker = size == sizeof MARKER && !memcmp(code, MARKER, size),
            .translated_before = last_translated,
        };
        last_translated = instruction;
        qemu_plugin_register_vcpu_insn_exec_cb(translated, on_instruction, QEMU_CALLBACK_READS_NO_REGISTERS, instruction);
    }
}

int qemu_plugin_version = QEMU_7_PLUGIN_VERSION;

int qemu_plugin_install(qemu_plugin_id id, const void *info, int argc, char **argv) {
    (void)info;
    for (int i = 0; i < argc; i++) {
        sscanf(argv[i], "period=%" SCNu64, &period);
        sscanf(argv[i], "samples=%" SCNu64, &samples_left);
    }
    if (!period || !samples_left) {
        fputs("branch-sampler: period=N and samples=N are needed, and must not be 0\n", stderr);
        return 1;
    }
    if (!(samples = fopen("samples", "w")) || !(counts = fopen("counts", "w"))) {
        perror("branch-sampler: cannot create the recording");
        return 1;
    }
    next_sample = BRANCHES_PER_SAMPLE + period; // The ring is full by then.
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_block_translated);
    return 0;
}
