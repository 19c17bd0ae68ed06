// Submits a timeout and waits for it in one call, again and again. Usage: io_uring ROUNDS
// Aborts if a call returns before the completion. Prints why if the system has no io_uring.

#include <assert.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, READ_WRITE = PROT_READ | PROT_WRITE };

int main(int argc, char **argv) {
    struct io_uring_params parameters = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &parameters);
    if (ring < 0) {
        printf("io_uring_setup: %m\n");
        return 0;
    }
    char *queues = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    volatile unsigned *submitted = (unsigned *)(queues + parameters.sq_off.tail);
    volatile unsigned *completed = (unsigned *)(queues + parameters.cq_off.tail);
    volatile unsigned *consumed = (unsigned *)(queues + parameters.cq_off.head);
    struct __kernel_timespec moment = {0, 100000};

    for (int rounds = atoi(argv[1]); rounds > 0; rounds--) {
        for (volatile int i = 0; i < 20000; i++) {}
        *request = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (long)&moment, .len = 1};
        ++*submitted;
        assert(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
        assert(*completed == *consumed + 1);
        ++*consumed;
    }
}
