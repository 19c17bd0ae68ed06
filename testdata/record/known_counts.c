// A program whose equal functions run equally often, so that their true counts are known.
// Usage: known_counts after OBSTACLE     eight functions follow the obstacle, again and again
//        known_counts threads COUNT      one function runs on the main thread, then another on COUNT threads
//        known_counts relay COUNT        the same, but each thread starts when the one before has ended

#define _GNU_SOURCE
#include <assert.h>
#include <cpuid.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// The chain of multiplications makes each copy equally fast, wherever it lies.
#define DEFINE_STEP(name)                                                                                              \
    __attribute__((noinline)) void name(long rounds) {                                                                 \
        long product = 1;                                                                                              \
        __asm__ volatile("1: imul %1, %1; imul %1, %1; dec %0; jnz 1b" : "+r"(rounds), "+r"(product));                 \
    }
DEFINE_STEP(step_0)
DEFINE_STEP(step_1)
DEFINE_STEP(step_2)
DEFINE_STEP(step_3)
DEFINE_STEP(step_4)
DEFINE_STEP(step_5)
DEFINE_STEP(step_6)
DEFINE_STEP(step_7)

static void nothing(void) {}

static void system_call(void) { getppid(); }

static void blocking_call(void) { nanosleep(&(struct timespec){0, 1000}, NULL); }

static void clock_read(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static void special_instructions(void) {
    unsigned a, b, c, d;
    __cpuid(0, a, b, c, d);
    __asm__ volatile("pause; rdtsc" : "=a"(a), "=d"(d));
}

static void cache_miss(void) {
    static volatile char line;
    __asm__ volatile("clflush %0; mfence" : : "m"(line));
    line++;
    __asm__ volatile("mfence");
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void run_after(void (*obstacle)(void)) {
    // Sleeping takes so much time in the kernel that short steps would get too few samples.
    long rounds = obstacle == blocking_call ? 400 : 24;
    void (*steps[])(long) = {step_0, step_1, step_2, step_3, step_4, step_5, step_6, step_7};
    while (cpu_seconds() < 1.5) {
        for (int round = 0; round < 1000; round++) {
            obstacle();
            for (int i = 0; i < 8; i++) steps[i](rounds);
        }
    }
}

enum { TOTAL_ROUNDS = 400000000 };
static long thread_count;
static pthread_barrier_t barrier;

static void *run_share(void *unused) {
    pthread_barrier_wait(&barrier);
    step_1(TOTAL_ROUNDS / thread_count);
    return NULL;
}

static void run_on_threads(void) {
    pthread_t threads[thread_count];
    step_0(TOTAL_ROUNDS);
    pthread_barrier_init(&barrier, NULL, thread_count);
    for (int i = 0; i < thread_count; i++) assert(pthread_create(&threads[i], NULL, run_share, NULL) == 0);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
}

static void run_in_relay(void) {
    step_0(TOTAL_ROUNDS);
    pthread_barrier_init(&barrier, NULL, 1);
    for (int i = 0; i < thread_count; i++) {
        pthread_t thread;
        assert(pthread_create(&thread, NULL, run_share, NULL) == 0);
        pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv) {
#define OBSTACLE(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } obstacles[] = {OBSTACLE(nothing),    OBSTACLE(system_call), OBSTACLE(blocking_call),
                     OBSTACLE(clock_read), OBSTACLE(cache_miss),  OBSTACLE(special_instructions)};
    if (strcmp(argv[1], "threads") == 0) {
        thread_count = atoi(argv[2]);
        run_on_threads();
        return 0;
    }
    if (strcmp(argv[1], "relay") == 0) {
        thread_count = atoi(argv[2]);
        run_in_relay();
        return 0;
    }
    for (size_t i = 0; i < sizeof obstacles / sizeof *obstacles; i++) {
        if (strcmp(argv[2], obstacles[i].name) == 0) {
            run_after(obstacles[i].run);
            return 0;
        }
    }
    abort();
}
