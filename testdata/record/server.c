// A threaded server on standard input and output. It answers each byte with the same byte, after its workers have each
// done a piece of work. It aborts if any of its waits is interrupted, or if a worker's result is wrong.

#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { WORKERS = 4, LAST_START = 3000, LONGEST_SEQUENCE = 216 };

static int requests[WORKERS][2], replies[2];

__attribute__((noinline)) int collatz_steps(long number) {
    int steps = 0;
    for (; number > 1; steps++) number = number % 2 ? 3 * number + 1 : number / 2;
    return steps;
}

// Unlike `read`, `epoll_wait` fails after a stop unless the recorder restarts it.
static int receive(int poller, int descriptor, char *byte) {
    struct epoll_event event;
    assert(epoll_wait(poller, &event, 1, -1) == 1);
    return read(descriptor, byte, 1);
}

static int poller_for(int descriptor) {
    int poller = epoll_create1(0);
    assert(epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}) == 0);
    return poller;
}

static void *work(void *queue) {
    int descriptor = *(int *)queue, poller = poller_for(descriptor);
    for (char byte; receive(poller, descriptor, &byte) == 1;) {
        int longest = 0;
        for (long start = 1; start <= LAST_START; start++) {
            int steps = collatz_steps(start);
            if (steps > longest) longest = steps;
        }
        assert(longest == LONGEST_SEQUENCE);
        assert(write(replies[1], &byte, 1) == 1);
    }
    return NULL;
}

int main(void) {
    // Under Yama, the recorder may otherwise attach only to its own descendants.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    assert(pipe(replies) == 0);
    for (int i = 0; i < WORKERS; i++) {
        pthread_t thread;
        assert(pipe(requests[i]) == 0 && pthread_create(&thread, NULL, work, requests[i]) == 0);
    }
    int poller = poller_for(STDIN_FILENO);
    for (char byte; receive(poller, STDIN_FILENO, &byte) == 1;) {
        for (int i = 0; i < WORKERS; i++) assert(write(requests[i][1], &byte, 1) == 1);
        for (int i = 0; i < WORKERS; i++) assert(read(replies[0], &byte, 1) == 1);
        assert(write(STDOUT_FILENO, &byte, 1) == 1);
    }
}
