#include "x86.h"

#include <stdbool.h>

// The prefixes that compilers put on branches: hints, notrack, size overrides, bnd, rep and REX.
static bool is_prefix(uint8_t byte) {
    return byte == 0x2e || byte == 0x3e || byte == 0x66 || byte == 0x67 || byte == 0xf2 || byte == 0xf3 ||
           (byte & 0xf0) == 0x40;
}

enum transfer classify_instruction(const uint8_t *code, size_t size) {
    while (size > 1 && is_prefix(*code)) code++, size--;
    if (size == 0) return NO_TRANSFER;
    uint8_t second = size > 1 ? code[1] : 0;
    uint8_t modrm_operation = second >> 3 & 7;
    switch (code[0]) {
    case 0x70 ... 0x7f: // jcc rel8
    case 0xe0 ... 0xe3: // loop, jrcxz
        return CONDITIONAL_JUMP;
    case 0x0f: // jcc rel32
        return (second & 0xf0) == 0x80 ? CONDITIONAL_JUMP : NO_TRANSFER;
    case 0xe9:
    case 0xeb:
        return JUMP;
    case 0xe8:
        return CALL;
    case 0xc2:
    case 0xc3:
        return RETURN;
    case 0xff: // through a register or memory
        return modrm_operation == 2 ? CALL : modrm_operation == 4 ? JUMP : NO_TRANSFER;
    default:
        return NO_TRANSFER;
    }
}
