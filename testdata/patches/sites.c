// One function for each way in which Linux rewrites its code, with the kernel's tables, thunks and gates. Most have a
// one-byte nop on line 1, the site on line 2, a nop on line 3, and a return site on line 4. The code is never run.
//
// -DMODULE leaves out what only the kernel's image has. -DOLD gives alternatives the layout of Linux 6.1.

#define FUNCTION __attribute__((naked)) void
#define ENTRY(table, fields) ".pushsection " table ", \"a\"\n" fields "\n.popsection\n"
#define SITE(code, table, fields) __asm__("1: " code "\n2:\n" ENTRY(table, fields))
#define NOP __asm__("nop")
#define RETURN SITE("jmp __x86_return_thunk", ".return_sites", ".long 1b - .")

#ifdef OLD
#define FEATURE ".short 9"
#else
#define FEATURE ".long 9"
#endif
#define ALTERNATIVE(code, replacement) \
    SITE(code "\n.pushsection .altinstr_replacement, \"ax\"\n3: " replacement "\n4:\n.popsection", ".altinstructions", \
         ".long 1b - ., 3b - .\n" FEATURE "\n.byte 2b - 1b, 4b - 3b")

FUNCTION leaf(void) {
    NOP;
    RETURN;
}

FUNCTION caller(void) {
    __asm__("call *%rax");
    NOP;
    NOP;
    __asm__("jmp *%rbx");
}

FUNCTION static_call(void) {
    NOP;
    SITE("call __SCT__hook", ".static_call_sites", ".long 1b - ., 0");
    NOP;
    RETURN;
}

FUNCTION static_tail_call(void) {
    NOP;
    SITE("jmp __SCT__hook", ".static_call_sites", ".long 1b - ., 1");
}

FUNCTION key_with_jump(void) {
    NOP;
    SITE(".byte 0xeb, 1", "__jump_table", ".long 1b - ., 2b + 1 - .\n.quad 0");
    NOP;
    RETURN;
}

FUNCTION key_with_nop(void) {
    NOP;
    SITE(".byte 0x66, 0x90", "__jump_table", ".long 1b - ., 2b + 1 - .\n.quad 0");
    NOP;
    RETURN;
}

FUNCTION traced(void) {
    NOP;
    SITE("call __fentry__", "__mcount_loc", ".quad 1b");
    NOP;
    RETURN;
}

FUNCTION paravirt(void) {
    NOP;
    SITE("call *pv_ops(%rip)", ".parainstructions", ".balign 8\n.quad 1b\n.byte 1, 2b - 1b");
    NOP;
    RETURN;
}

FUNCTION gains_call(void) {
    NOP;
    ALTERNATIVE("movabs $1, %rax", "lfence\ncall leaf");
    NOP;
    RETURN;
}

FUNCTION loses_jump(void) {
    NOP;
    ALTERNATIVE(".byte 0xeb, 3\nlfence", "");
    NOP;
    RETURN;
}

FUNCTION retpoline(void) {
    NOP;
    SITE(".byte 0x2e\ncall __x86_indirect_thunk_r11", ".retpoline_sites", ".long 1b - .");
    NOP;
    RETURN;
}

#define SYMBOL(name, code) ".globl " name "\n" name ": " code "\n.size " name ", . - " name "\n"

// The compiler puts this in front of the first function.
__asm__(".text\n" SYMBOL("__pfx_leaf", ".fill 16, 1, 0x90"));

#ifndef MODULE
__asm__(".section .text.entry, \"ax\"\n"
        SYMBOL("__x86_indirect_thunk_r11", "call 1f\nint3\n1: mov %r11, (%rsp)\njmp __x86_return_thunk")
        SYMBOL("srso_return_thunk", "call srso_safe_ret\nud2")
        SYMBOL("srso_safe_ret", "lea 8(%rsp), %rsp\nret")
        SYMBOL("asm_sysvec_timer", "call leaf\niretq")
        SYMBOL("entry_SYSCALL_64", "call leaf\nnop\nsysretq")
        ".section .text.thunks, \"ax\"\n"
        SYMBOL("__x86_return_thunk", "ret\nint3")
        SYMBOL("__SCT__hook", "jmp leaf")
        SYMBOL("__fentry__", "ret")
        ".data\npv_ops: .quad 0\n.text");
#endif
