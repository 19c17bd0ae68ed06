// A call stack with a frame that has no debug info: _start calls bare, bare calls outer, and outer calls inner.
// Every instruction is spelled out, so that a profile can be worked out on paper. The program is never run.

__attribute__((naked)) void inner(void) {
    __asm__("nop");
    __asm__("nop");
    __asm__("nop");
    __asm__("ret");
}

__attribute__((naked)) void outer(void) {
    __asm__("nop");
    __asm__("nop");
    __asm__("call inner");
    __asm__("nop");
    __asm__("jmp outer");
}

__attribute__((naked, nodebug)) void bare(void) {
    __asm__("call outer");
    __asm__("ret");
}

__attribute__((naked)) void _start(void) {
    __asm__("call bare");
    __asm__("ret");
}
