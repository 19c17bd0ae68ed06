// Tells x86-64 control transfers apart.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum transfer { NO_TRANSFER, CONDITIONAL_JUMP, JUMP, CALL, RETURN };

enum transfer classify_instruction(const uint8_t *code, size_t size);
