// The part of QEMU's plugin interface that the sampler calls. Debian ships no header for it.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { QEMU_7_PLUGIN_VERSION = 1, QEMU_CALLBACK_READS_NO_REGISTERS = 0 };

typedef uint64_t qemu_plugin_id;
struct qemu_block;
struct qemu_instruction;

void qemu_plugin_register_vcpu_tb_trans_cb(qemu_plugin_id, void (*)(qemu_plugin_id, struct qemu_block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_block *, void (*)(unsigned cpu, void *), int flags, void *);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_instruction *, void (*)(unsigned cpu, void *), int flags, void *);
void qemu_plugin_register_atexit_cb(qemu_plugin_id, void (*)(qemu_plugin_id, void *), void *);

uint64_t qemu_plugin_start_code(void);

uint64_t qemu_plugin_tb_vaddr(const struct qemu_block *);
size_t qemu_plugin_tb_n_insns(const struct qemu_block *);
struct qemu_instruction *qemu_plugin_tb_get_insn(const struct qemu_block *, size_t index);

uint64_t qemu_plugin_insn_vaddr(const struct qemu_instruction *);
size_t qemu_plugin_insn_size(const struct qemu_instruction *);
const uint8_t *qemu_plugin_insn_data(const struct qemu_instruction *);
