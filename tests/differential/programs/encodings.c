// Unusual x86-64 encodings, one on each line so that each has its own count in a profile. The program is never run.

__attribute__((naked)) void prefixes(void) {
    __asm__("lock incl (%rdi)");
    __asm__("lock cmpxchgq %rsi, 8(%rdi)");
    __asm__(".byte 0x66, 0xf0, 0xff, 0x07"); // lock after another prefix
    __asm__(".byte 0x64, 0xf0, 0xff, 0x07");
    __asm__(".byte 0xf2, 0xf0, 0xff, 0x07"); // xacquire lock
    __asm__(".byte 0xf3, 0xf0, 0xff, 0x07"); // xrelease lock
    __asm__(".byte 0xf2, 0x87, 0x07"); // xacquire xchg
    __asm__(".byte 0xf3, 0x89, 0x07"); // xrelease mov
    __asm__(".byte 0xf3, 0xc7, 0x07, 1, 0, 0, 0");
    __asm__(".byte 0x9b, 0xdf, 0xe0"); // wait, fnstsw
    __asm__("rep movsb");
    __asm__("pause");
    __asm__("endbr64");
    __asm__(".byte 0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0"); // a long nop
    __asm__(".byte 0x48, 0x48, 0x89, 0xc7"); // doubled REX
    __asm__("ret");
}

__attribute__((naked)) void apx(void) {
    __asm__("movq %r16, %r17");
    __asm__("addl $100000, 8(%r20, %r21, 4)");
    __asm__("addw $1000, %r18w");
    __asm__("movabsq $0x1122334455667788, %r31");
    __asm__("imulq %r16, %r17");
    __asm__("movzbl (%r25), %r26d");
    __asm__("testl $70000, %r19d");
    __asm__("notl %r19d");
    __asm__("shlq $3, %r22");
    __asm__("pushp %rbx");
    __asm__("push2 %r16, %r17");
    __asm__("pop2 %r17, %r16");
    __asm__("addq %rax, %rbx, %rcx");
    __asm__("subl $100000, 400(%r16), %r17d");
    __asm__("addw $1000, %ax, %bx");
    __asm__("{nf} andq $7, %r18");
    __asm__("ccmpeq {dfv=of} $100000, %rax");
    __asm__("ctestnel {dfv=zf} $100000, %eax");
    __asm__("cfcmovbq (%rdi), %rax");
    __asm__("setzune %al");
    __asm__("shldq $5, %rax, %rbx, %rcx");
    __asm__("andnq %r16, %r17, %r18");
    __asm__("rorxq $9, %r16, %r17");
    __asm__("vaddps (%r16), %zmm1, %zmm2");
    __asm__("ret");
}

__attribute__((naked)) void vectors(void) {
    __asm__("pshufb %xmm1, %xmm2");
    __asm__("palignr $3, 16(%rdi), %xmm2");
    __asm__("vpaddd 1000(%rdi), %ymm1, %ymm2");
    __asm__("vzeroupper");
    __asm__("vpternlogd $0x96, 64(%rdi), %zmm1, %zmm2 {%k1}");
    __asm__("vaddph %zmm1, %zmm2, %zmm3");
    __asm__("kmovq %k1, %rax");
    __asm__("tdpbssd %tmm1, %tmm2, %tmm3");
    __asm__("vminmaxps $1, %zmm1, %zmm2, %zmm3");
    __asm__("vaddbf16 %zmm1, %zmm2, %zmm3");
    __asm__("movrsq (%rdi), %rax");
    __asm__("ret");
}

void _start(void) {}
