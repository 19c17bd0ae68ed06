// A QEMU user-mode plugin that emulates `perf record -g -j any,u`. It follows the real execution, keeps each thread's
// latest taken branches and its call stack, and samples both. README.md has the options.

#include "mappings.h"
#include "qemu.h"
#include "recording.h"
#include "x86.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CALL_DEPTH = 4096 };

// A straight run of instructions, as QEMU translates them. Only the last can transfer control.
struct block {
    uint64_t start, last_instruction, end;
    enum transfer exit;
};

struct thread {
    const struct block *previous;
    struct branch ring[BRANCHES_PER_SAMPLE];
    uint64_t taken_branches, next_sample, random_state;
    uint64_t return_addresses[MAX_CALL_DEPTH];
    size_t depth;
};

static struct {
    const char *out, *root;
    uint64_t period, samples;
} options = {.out = "perf", .root = "", .period = 5003, .samples = UINT64_MAX};

static pthread_mutex_t recording_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t samples_taken;
static _Thread_local struct thread this_thread;

static void take_sample(const struct thread *thread, unsigned cpu, uint64_t address) {
    struct sample sample = {.thread = cpu, .frame_count = 1, .frames = {address}};
    for (size_t depth = thread->depth; depth > 0 && sample.frame_count < MAX_FRAMES; depth--)
        sample.frames[sample.frame_count++] = thread->return_addresses[depth - 1];
    for (size_t age = 0; age < BRANCHES_PER_SAMPLE; age++)
        sample.branches[age] = thread->ring[(thread->taken_branches - 1 - age) % BRANCHES_PER_SAMPLE];

    pthread_mutex_lock(&recording_lock);
    recording_add_sample(&sample);
    if (++samples_taken == options.samples) {
        recording_finish();
        _exit(0);
    }
    pthread_mutex_unlock(&recording_lock);
}

// A fixed period would lock onto a loop and sample the same spot each time. The generator is Knuth's MMIX.
static uint64_t jittered_period(struct thread *thread) {
    thread->random_state = thread->random_state * 6364136223846793005u + 1442695040888963407u;
    return 1 + options.period / 2 + (thread->random_state >> 33) % options.period;
}

// Searching, where popping one frame would do, clears what longjmp and exceptions leave behind.
static void return_to(struct thread *thread, uint64_t address) {
    for (size_t depth = thread->depth; depth-- > 0;) {
        if (thread->return_addresses[depth] == address) {
            thread->depth = depth;
            return;
        }
    }
}

static bool falls_through(const struct block *from, const struct block *to) {
    return from->exit == NO_TRANSFER || (from->exit == CONDITIONAL_JUMP && from->end == to->start);
}

static void on_block_entered(unsigned cpu, void *entered) {
    struct thread *thread = &this_thread;
    const struct block *block = entered, *previous = thread->previous;
    thread->previous = block;
    if (!previous) thread->next_sample = BRANCHES_PER_SAMPLE + options.period; // The ring is full by then.
    if (!previous || falls_through(previous, block)) return;

    if (previous->exit == CALL && thread->depth < MAX_CALL_DEPTH) thread->return_addresses[thread->depth++] = previous->end;
    if (previous->exit == RETURN) return_to(thread, block->start);
    thread->ring[thread->taken_branches++ % BRANCHES_PER_SAMPLE] = (struct branch){previous->last_instruction, block->start};

    if (thread->taken_branches < thread->next_sample) return;
    thread->next_sample += jittered_period(thread);
    take_sample(thread, cpu, block->start);
}

static void on_block_translated(qemu_plugin_id id, struct qemu_block *translated) {
    (void)id;
    struct qemu_instruction *last = qemu_plugin_tb_get_insn(translated, qemu_plugin_tb_n_insns(translated) - 1);
    size_t size = qemu_plugin_insn_size(last);
    struct block *block = malloc(sizeof *block); // Never freed: QEMU does not say when it drops a translation.
    if (!block) abort();
    block->start = qemu_plugin_tb_vaddr(translated);
    block->last_instruction = qemu_plugin_insn_vaddr(last);
    block->end = block->last_instruction + size;
    block->exit = classify_instruction(qemu_plugin_insn_data(last), size);

    pthread_mutex_lock(&recording_lock);
    record_mapping_of(qemu_plugin_start_code(), options.root); // The kernel reports the executable before its loader.
    record_mapping_of(block->start, options.root);
    pthread_mutex_unlock(&recording_lock);
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_block_entered, QEMU_CALLBACK_READS_NO_REGISTERS, block);
}

static void on_guest_exit(qemu_plugin_id id, void *unused) {
    (void)id, (void)unused;
    pthread_mutex_lock(&recording_lock); // Kept, so that no other thread adds to a finished recording.
    recording_finish();
}

static bool parse_text(const char *argument, const char *prefix, const char **value) {
    if (strncmp(argument, prefix, strlen(prefix))) return false;
    *value = strdup(argument + strlen(prefix));
    return true;
}

static bool parse_option(const char *argument) {
    return parse_text(argument, "out=", &options.out) || parse_text(argument, "root=", &options.root) ||
           (sscanf(argument, "period=%" SCNu64, &options.period) == 1 && options.period > 0) ||
           sscanf(argument, "samples=%" SCNu64, &options.samples) == 1;
}

int qemu_plugin_version = QEMU_7_PLUGIN_VERSION;

int qemu_plugin_install(qemu_plugin_id id, const void *info, int argc, char **argv) {
    (void)info;
    for (int i = 0; i < argc; i++) {
        if (!parse_option(argv[i])) {
            fprintf(stderr, "branch-sampler: bad option %s\n", argv[i]);
            return 1;
        }
    }
    if (!recording_open(options.out, options.period)) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_block_translated);
    qemu_plugin_register_atexit_cb(id, on_guest_exit, NULL);
    return 0;
}
