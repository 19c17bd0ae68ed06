// Finds the executable segments that the guest runs, as the kernel would report them to perf.
#pragma once

#include <stdint.h>

// Adds the segment that holds `address` to the recording, unless it is there already. A path that begins with `root`
// is recorded without it. Callers serialize their calls.
void record_mapping_of(uint64_t address, const char *root);
