// A program whose call stacks are hard to print: inlined frames, recursion, and functions whose symbol is not their
// name in the debug info.

volatile unsigned long sink;

namespace tree {

template <int N> struct Leaf {
    __attribute__((noinline)) static void visit(unsigned long n) {
        for (unsigned long i = 0; i < n % N + 1; i++)
            sink = sink + i;
    }
};

inline __attribute__((always_inline)) void inlined(unsigned long n) {
    Leaf<3>::visit(n);
    sink = sink + 1;
}

__attribute__((noinline)) static void descend(unsigned long depth) {
    if (depth != 0)
        descend(depth - 1);
    inlined(depth);
    sink = sink + 2;
}

} // namespace tree

int main() {
    for (unsigned long i = 0; i < 3000000; i++) {
        tree::descend(i % 9);
        tree::inlined(i);
    }
}
