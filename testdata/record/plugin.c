// A library for the dlopen scenario.

unsigned long plugin_work(unsigned long rounds) {
    volatile unsigned long sum = 0;
    while (rounds--) sum += rounds;
    return sum;
}
