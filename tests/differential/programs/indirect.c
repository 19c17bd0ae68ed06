// An indirect call that goes to one function three times as often as to the other.

volatile unsigned sink;

#define SEPARATE __attribute__((noinline))

SEPARATE void often(void) {
    for (unsigned i = 0; i < sink % 4 + 2; i++) sink += i;
}

SEPARATE void seldom(void) {
    for (unsigned i = 0; i < sink % 4 + 2; i++) sink ^= i;
}

void (*volatile table[])(void) = {often, often, seldom, often};

SEPARATE void dispatch(unsigned round) {
    table[round % 4]();
    sink++;
}

int main(void) {
    for (unsigned round = 0;; round++) dispatch(round);
}
