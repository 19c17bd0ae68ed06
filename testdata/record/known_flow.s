# A program whose every taken branch follows from a ten-bit state. tests/record/branches.rs has its model.
# Labels name each branch, its target, and the return address of each call.

        .intel_syntax noprefix
        .text
        .globl main
main:
        push rbp
        mov rbp, rsp
        call run
after_run:
        xor eax, eax
        pop rbp
        ret

run:
        push rbp
        mov rbp, rsp
        mov r8d, 15000000
round:
        imul eax, [rip + state], 5
        add eax, 3
        and eax, 1023
        mov [rip + state], eax
        test al, 32
skip_recursion:
        jz after_recursion
        mov edi, eax
        shr edi, 8
call_recursion:
        call recursion
after_recursion:
        cvtsi2sd xmm0, dword ptr [rip + state]
        sqrtsd xmm0, xmm0
        comisd xmm0, [rip + twenty]
skip_fill:
        ja after_fill
        lea rdi, [rip + buffer]
        mov ecx, 24
        rep stosb
after_fill:
        mov eax, [rip + state]
        shr eax, 6
        and eax, 1
call_indirect:
        call [8 * rax + table]
after_indirect:
        dec r8d
repeat:
        jnz round
finished:
        pop rbp
        ret

recursion:
        push rbp
        mov rbp, rsp
        dec edi
skip_self:
        js after_self
call_self:
        call recursion
after_self:
        pop rbp
leave_recursion:
        ret

# Neither of these has a frame.
tail_call:
        jmp leaf
        int3
leaf:
        cmp dword ptr [rip + state], 64
skip_loop:
        jae leave_leaf
        mov ecx, 200            # long enough for a sample to see neither the call nor the return
leaf_loop:
        dec ecx
repeat_leaf:
        jnz leaf_loop
leave_leaf:
        ret
end_of_flow:

        .data
        .balign 8
table:  .quad leaf, tail_call
twenty: .double 20
state:  .long 0
buffer: .zero 24

        .section .note.GNU-stack, "", @progbits
