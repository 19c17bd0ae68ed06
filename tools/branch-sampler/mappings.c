#include "mappings.h"

#include "recording.h"

#include <elf.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { PAGE = 4096, MAX_MAPPINGS = 512, MAX_LINE = 8192 };

static struct mapping recorded[MAX_MAPPINGS];
static size_t recorded_count;

static bool is_recorded(uint64_t address) {
    for (size_t i = 0; i < recorded_count; i++)
        if (address - recorded[i].start < recorded[i].size) return true;
    return false;
}

// The guest shares QEMU's address space, so QEMU's own maps name the file behind a guest address.
static bool find_file(uint64_t address, char path[MAX_LINE], uint64_t *file_offset) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) return false;
    char line[MAX_LINE];
    uint64_t start, end, offset;
    bool found = false;
    while (!found && fgets(line, sizeof line, maps)) {
        int fields = sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %*s %[^\n]", &start, &end, &offset, path);
        found = fields == 4 && start <= address && address < end;
    }
    fclose(maps);
    if (found) *file_offset = address - start + offset;
    return found;
}

// QEMU maps guest code without execute permission, so the extent has to come from the program headers.
static bool find_segment(const char *path, uint64_t address, uint64_t file_offset, struct mapping *mapping) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    Elf64_Ehdr elf;
    Elf64_Phdr segment;
    int remaining = fread(&elf, sizeof elf, 1, file) && !fseek(file, elf.e_phoff, SEEK_SET) ? elf.e_phnum : 0;
    bool found = false;
    while (!found && remaining-- && fread(&segment, sizeof segment, 1, file)) {
        uint64_t first = segment.p_offset / PAGE * PAGE;
        uint64_t end = (segment.p_offset + segment.p_filesz + PAGE - 1) / PAGE * PAGE;
        found = segment.p_type == PT_LOAD && segment.p_flags & PF_X && first <= file_offset && file_offset < end;
        *mapping = (struct mapping){.start = address - (file_offset - first), .size = end - first, .file_offset = first};
    }
    fclose(file);
    return found;
}

void record_mapping_of(uint64_t address, const char *root) {
    char path[MAX_LINE];
    uint64_t file_offset;
    struct mapping mapping;
    if (recorded_count == MAX_MAPPINGS || is_recorded(address)) return;
    if (!find_file(address, path, &file_offset) || !find_segment(path, address, file_offset, &mapping)) return;
    recorded[recorded_count++] = mapping;
    size_t root_length = strlen(root);
    recording_add_mapping(mapping, strncmp(path, root, root_length) ? path : path + root_length);
}
