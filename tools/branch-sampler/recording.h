// Writes one recording twice: as NAME.data, and as the text NAME.script. Callers serialize their calls.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The depth of Intel's branch record since Skylake, and the kernel's default limit on call stacks.
enum { BRANCHES_PER_SAMPLE = 32, MAX_FRAMES = 127 };

struct branch {
    uint64_t source, target;
};

struct sample {
    unsigned thread;
    size_t frame_count;
    uint64_t frames[MAX_FRAMES];                 // The sampled address, then return addresses.
    struct branch branches[BRANCHES_PER_SAMPLE]; // Newest first.
};

struct mapping {
    uint64_t start, size, file_offset;
};

// Returns false, having said why, if a file cannot be created.
bool recording_open(const char *name, uint64_t period);
void recording_add_mapping(struct mapping, const char *path);
void recording_add_sample(const struct sample *);
// Completes both files. Ends the process with a failing status if they could not be written.
void recording_finish(void);
