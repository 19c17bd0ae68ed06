// A program whose call stacks are hard to print: they have inlined frames, templates and recursion.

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

extern "C" void descend(unsigned long depth);

inline __attribute__((always_inline)) void go_down(unsigned long depth) {
    descend(depth > 2 ? depth - 2 : 0);
    sink = sink + 3;
}

extern "C" __attribute__((noinline)) void descend(unsigned long depth) {
    inlined(depth);
    if (depth % 2 != 0)
        go_down(depth);
    else if (depth != 0)
        descend(depth - 2 + (sink == 0));
    sink = sink + 2;
}

} // namespace tree

int main() {
    for (unsigned long i = 0; i < 300000; i++) {
        tree::descend(i % 9);
        tree::inlined(i);
    }
}
