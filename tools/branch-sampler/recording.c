#include "recording.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Made-up but fixed, so that a recording can be repeated byte for byte.
enum { PID = 4242, DEVICE_MAJOR = 0xfe, FIRST_INODE = 1000, NANOSECONDS_PER_RECORD = 1000 };
enum { RECORD_FINISHED_ROUND = 68, SAMPLES_PER_ROUND = 1000 };

struct file_section {
    uint64_t offset, size;
};

struct file_event {
    struct perf_event_attr attributes;
    struct file_section ids;
};

struct file_header {
    char magic[8];
    uint64_t size, event_size;
    struct file_section events, data, event_types;
    uint64_t features[4];
};

struct task {
    uint32_t pid, tid;
};

static FILE *data, *script;
static uint64_t sample_period, sample_count, mapping_count, now = 1000000000;

static uint64_t tick(void) { return now += NANOSECONDS_PER_RECORD; }

static void write_file_header(void) {
    struct file_event event = {
        .attributes = {
            .type = PERF_TYPE_HARDWARE,
            .size = sizeof event.attributes,
            .config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
            .sample_period = sample_period,
            .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD |
                           PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_BRANCH_STACK,
            .branch_sample_type = PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_USER,
            .exclude_kernel = 1, .exclude_hv = 1, .mmap = 1, .mmap2 = 1, .comm = 1, .sample_id_all = 1,
        },
    };
    uint64_t data_start = sizeof(struct file_header) + sizeof event, end = ftell(data);
    struct file_header header = {
        .magic = {'P', 'E', 'R', 'F', 'I', 'L', 'E', '2'},
        .size = sizeof header,
        .event_size = sizeof event,
        .events = {sizeof header, sizeof event},
        .data = {data_start, end > data_start ? end - data_start : 0},
    };
    fseek(data, 0, SEEK_SET);
    fwrite(&header, sizeof header, 1, data);
    fwrite(&event, sizeof event, 1, data);
}

static void write_record_header(uint32_t type, size_t body_size) {
    struct perf_event_header header = {type, PERF_RECORD_MISC_USER, sizeof header + body_size};
    fwrite(&header, sizeof header, 1, data);
}

// COMM and MMAP2 share a layout: fixed fields, a name padded to eight bytes, and the task and time.
static void write_named_record(uint32_t type, const void *fields, size_t fields_size, const char *name) {
    static const char zeros[8];
    size_t length = strlen(name), padding = 8 - length % 8;
    struct {
        struct task task;
        uint64_t time;
    } trailer = {{PID, PID}, tick()};
    write_record_header(type, fields_size + length + padding + sizeof trailer);
    fwrite(fields, fields_size, 1, data);
    fwrite(name, length, 1, data);
    fwrite(zeros, padding, 1, data);
    fwrite(&trailer, sizeof trailer, 1, data);
}

static FILE *create(const char *name, const char *extension) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.%s", name, extension);
    FILE *file = fopen(path, "w");
    if (!file) perror(path);
    return file;
}

bool recording_open(const char *name, uint64_t period) {
    if (!(data = create(name, "data")) || !(script = create(name, "script"))) return false;
    sample_period = period;
    write_file_header();
    write_named_record(PERF_RECORD_COMM, &(struct task){PID, PID}, sizeof(struct task), "workload");
    return true;
}

void recording_add_mapping(struct mapping mapping, const char *path) {
    uint64_t inode = FIRST_INODE + mapping_count++;
    struct {
        struct task task;
        struct mapping mapping;
        uint32_t major, minor;
        uint64_t inode, generation;
        uint32_t protection, flags;
    } fields = {{PID, PID}, mapping, DEVICE_MAJOR, 0, inode, 0, PROT_READ | PROT_EXEC, MAP_PRIVATE};
    write_named_record(PERF_RECORD_MMAP2, &fields, sizeof fields, path);
    fprintf(script, "PERF_RECORD_MMAP2 %d/%d: [%#" PRIx64 "(%#" PRIx64 ") @ %#" PRIx64 " %x:00 %" PRIu64 " 0]: r-xp %s\n",
            PID, PID, mapping.start, mapping.size, mapping.file_offset, DEVICE_MAJOR, inode, path);
}

static void write_sample_record(const struct sample *sample) {
    struct {
        uint64_t address;
        struct task task;
        uint64_t time, period, chain_length, context;
    } fields = {sample->frames[0], {PID, PID + sample->thread}, tick(), sample_period, sample->frame_count + 1,
                PERF_CONTEXT_USER};
    struct {
        uint64_t count;
        struct perf_branch_entry entries[BRANCHES_PER_SAMPLE];
    } stack = {.count = BRANCHES_PER_SAMPLE};
    for (size_t i = 0; i < BRANCHES_PER_SAMPLE; i++) {
        struct branch branch = sample->branches[i];
        stack.entries[i] = (struct perf_branch_entry){.from = branch.source, .to = branch.target, .predicted = 1};
    }
    size_t frames_size = sample->frame_count * sizeof *sample->frames;
    write_record_header(PERF_RECORD_SAMPLE, sizeof fields + frames_size + sizeof stack);
    fwrite(&fields, sizeof fields, 1, data);
    fwrite(sample->frames, frames_size, 1, data);
    fwrite(&stack, sizeof stack, 1, data);
}

static void print_sample(const struct sample *sample) {
    fputc('\n', script);
    for (size_t i = 0; i < sample->frame_count; i++) fprintf(script, "\t%16" PRIx64 "\n", sample->frames[i]);
    for (size_t i = 0; i < BRANCHES_PER_SAMPLE; i++)
        fprintf(script, " 0x%" PRIx64 "/0x%" PRIx64 "/P/-/-/0/ ", sample->branches[i].source, sample->branches[i].target);
    fputc('\n', script);
}

void recording_add_sample(const struct sample *sample) {
    write_sample_record(sample);
    print_sample(sample);
    // Rounds let a reader sort records by time in bounded memory.
    if (++sample_count % SAMPLES_PER_ROUND == 0) write_record_header(RECORD_FINISHED_ROUND, 0);
}

void recording_finish(void) {
    write_file_header();
    if (fflush(data) || fflush(script) || ferror(data) || ferror(script)) {
        perror("branch-sampler: cannot write the recording");
        _exit(1);
    }
}
