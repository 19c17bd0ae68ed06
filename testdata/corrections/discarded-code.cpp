// Built three times and linked together. The linker keeps one copy of `shared`, and the debug info of the others says
// that they lie at address 0. Every instruction is spelled out, so that a profile can be worked out on paper.

// The copies differ in size, as they do when files are compiled with different flags.
extern "C" __attribute__((naked, used)) inline void shared() {
    __asm__(".fill %c0, 1, 0x90" : : "i"(COPY));
    __asm__("ret");
}

#if COPY == 1
extern "C" __attribute__((naked)) void sampled() {
    __asm__("nop");
    __asm__("nop");
    __asm__("jne sampled");
    __asm__("nop");
    __asm__("ret");
}

extern "C" __attribute__((naked)) void neighbour() {
    __asm__("nop");
    __asm__("ret");
}
#endif
