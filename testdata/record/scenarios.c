// Programs for tests/record. Usage: scenarios NAME [ARGUMENT...]
// Each checks what it can observe of itself, and aborts if the recorder shows. Work is measured in CPU time, so a
// loaded machine gets the same number of stops.

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <pty.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char **arguments;

static long cpu_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define FOR_CPU_MILLISECONDS(count) for (long end = cpu_milliseconds() + (count); cpu_milliseconds() < end;)

// Enough work that reading the clock is a small part of it.
enum { STEPS = 10000000 };

// The tests tell these apart by address.
#define DEFINE_WORK(name)                                                                                              \
    __attribute__((noinline)) void *name(void *unused) {                                                               \
        FOR_CPU_MILLISECONDS(200) for (volatile int i = 0; i < STEPS; i++) {}                                          \
        return #name;                                                                                                  \
    }
DEFINE_WORK(work_a)
DEFINE_WORK(work_b)
DEFINE_WORK(work_c)

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, function, NULL) == 0);
    return thread;
}

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

static void work(void) {
    for (int rounds = atoi(arguments[0]); rounds--;) work_a(NULL);
    say("done");
}

// Tasks

static void threads(void) {
    pthread_t a = start(work_a), b = start(work_b);
    pthread_join(a, NULL);
    pthread_join(b, NULL);
    start(work_c);
    pthread_exit(NULL); // the last thread outlives the leader
}

static void forks(void) {
    int done[2], status;
    assert(pipe(done) == 0);
    work_a(NULL);
    if (fork() == 0) {
        work_b(NULL);
        if (fork() == 0) work_c(NULL); // an orphan
        _exit(7);
    }
    assert(wait(&status) > 0 && WEXITSTATUS(status) == 7);
    close(done[1]);
    assert(read(done[0], &status, 1) == 0);
}

static void *spin_forever(void *unused) {
    for (;;) work_c(NULL);
}

static void *work_then_exec(void *unused) {
    work_b(NULL);
    execv(arguments[0], arguments);
    abort();
}

static void exec_from_thread(void) {
    start(spin_forever);
    start(work_then_exec);
    spin_forever(NULL);
}

static void *sleep_forever(void *unused) {
    for (;;) pause();
}

static void *exec_next_in_chain(void *unused) {
    char remaining[16];
    sprintf(remaining, "%d", atoi(arguments[0]) - 1);
    FOR_CPU_MILLISECONDS(2) {}
    execl("./scenarios", "scenarios", "exec_chain", remaining, arguments[1], NULL);
    abort();
}

// Arguments: how often to exec before working, and which of two threads does it, "leader" or "other".
static void exec_chain(void) {
    if (atoi(arguments[0]) == 0) return (void)work_a(NULL);
    int by_leader = strcmp(arguments[1], "leader") == 0;
    start(by_leader ? sleep_forever : exec_next_in_chain);
    (by_leader ? exec_next_in_chain : sleep_forever)(NULL);
}

// A child traces this process during work_b. It lets go by exiting, which does not interrupt the work.
static void traced_for_a_while(void) {
    int channel[2];
    char byte = 0;
    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    // The child resumes no stop, so a stray signal would hang both.
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (fork() == 0) {
        close(channel[0]);
        // The recorder may be attached just now.
        for (int tries = 0; ptrace(PTRACE_SEIZE, getppid(), 0, 0) != 0; tries++) assert(tries < 5000), usleep(1000);
        _exit(write(channel[1], &byte, 1) != 1 || read(channel[1], &byte, 1) != 0);
    }
    close(channel[1]);
    assert(read(channel[0], &byte, 1) == 1);
    work_b(NULL);
    close(channel[0]);
    work_a(NULL);
}

static void plugins(void) {
    for (char **path = arguments; *path; path++) {
        void *library = dlopen(*path, RTLD_NOW);
        assert(library);
        unsigned long (*plugin_work)(unsigned long) = dlsym(library, "plugin_work");
        FOR_CPU_MILLISECONDS(200) plugin_work(STEPS);
        dlclose(library);
    }
}

// Signals

static volatile sig_atomic_t received;
static char *guarded_page;

static void count_signal(int signal) { received++; }

static void unguard_page(int signal) {
    received++;
    mprotect(guarded_page, 4096, PROT_READ | PROT_WRITE);
}

static void signals(void) {
    guarded_page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGRTMIN + 3, count_signal);
    signal(SIGTRAP, count_signal);
    signal(SIGSEGV, unguard_page);
    FOR_CPU_MILLISECONDS(400) {
        received = 0;
        raise(SIGRTMIN + 3);
        __asm__ volatile("int3");
        mprotect(guarded_page, 4096, PROT_READ);
        *(volatile char *)guarded_page = 1;
        assert(received == 3);
        for (volatile int i = 0; i < 5000; i++) {}
    }
}

static void job_control(void) {
    volatile long *progress = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;) ++*progress;
    }
    for (int round = 0, status; round < 100; round++) {
        usleep(2000);
        kill(child, SIGSTOP);
        assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        long stopped_at = *progress;
        usleep(2000);
        assert(*progress == stopped_at);
        kill(child, SIGCONT);
        while (*progress == stopped_at) usleep(100);
    }
}

static void die_of_signal(void) { raise(atoi(arguments[0])); }

// Works until its standard input ends.
static void serve(void) {
    work_a(NULL);
    say("ready");
    char byte;
    fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
    while (read(STDIN_FILENO, &byte, 1) != 0)
        for (volatile int i = 0; i < 100000; i++) {}
    say("done");
}

// Exits with the number of SIGINTs that it got.
static void count_interrupts(void) {
    signal(SIGINT, count_signal);
    say("ready");
    while (!received) {}
    work_a(NULL);
    exit(received);
}

// Answers each line of its input. With an argument, it first makes a process group of its own, as `timeout` does.
static void answer(void) {
    if (arguments[0]) setpgid(0, 0);
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) printf("got %s", line);
}

// Exits with the number of real-time signals that it got, which the kernel never merges, before SIGRTMIN + 2.
static void count_real_time_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN + 1);
    sigaddset(&signals, SIGRTMIN + 2);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    say("ready");
    int count = 0;
    while (sigwaitinfo(&signals, NULL) == SIGRTMIN + 1) count++;
    exit(count);
}

// System calls

static void blocking_calls(void) {
    int poller = epoll_create1(0);
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    prctl(PR_SET_TIMERSLACK, 1);
    FOR_CPU_MILLISECONDS(400) {
        struct timespec moment = {0, 20000};
        assert(sigtimedwait(&none, NULL, &moment) == -1 && errno == EAGAIN);
        assert(nanosleep(&moment, NULL) == 0);
        if (rand() % 64 == 0) assert(epoll_wait(poller, &event, 1, 1) == 0);
    }
}

enum { BLOCK = 1 << 20, PART = 300000 };
static char pattern[BLOCK], block[BLOCK];

// Each call must move its whole block.
static void transfers(void) {
    int pipe_ends[2], sockets[2], zero = open("/dev/zero", O_RDONLY);
    assert(pipe(pipe_ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    for (int i = 0; i < BLOCK; i++) pattern[i] = rand();
    if (fork() == 0) {
        close(pipe_ends[1]);
        FILE *reader = fdopen(pipe_ends[0], "r");
        while (fread(block, BLOCK, 1, reader)) {
            assert(memcmp(block, pattern, BLOCK) == 0);
            assert(recv(sockets[0], block, BLOCK, MSG_WAITALL) == BLOCK && memcmp(block, pattern, BLOCK) == 0);
        }
        exit(0);
    }
    close(pipe_ends[0]);
    close(sockets[0]);
    struct iovec parts[] = {{pattern, PART}, {NULL, 0}, {pattern + PART, BLOCK - PART}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    FOR_CPU_MILLISECONDS(400) {
        assert(write(pipe_ends[1], pattern, BLOCK) == BLOCK);
        assert(send(sockets[1], pattern, BLOCK, 0) == BLOCK);
        assert(writev(pipe_ends[1], parts, 3) == BLOCK);
        assert(sendmsg(sockets[1], &message, 0) == BLOCK);
        assert(getrandom(block, PART, 0) == PART);
        assert(read(zero, block, BLOCK) == BLOCK);
    }
    close(pipe_ends[1]);
    int status;
    assert(wait(&status) > 0 && status == 0);
}

// As `transfers`, for the calls that take their data from a file or put it in several places.
static void other_transfers(void) {
    int sockets[2], file = memfd_create("pattern", 0), zero = open("/dev/zero", O_RDONLY);
    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    for (int i = 0; i < BLOCK; i++) pattern[i] = rand();
    assert(write(file, pattern, BLOCK) == BLOCK);
    struct iovec parts[] = {{block, PART}, {block + PART, BLOCK - PART}};
    if (fork() == 0) {
        close(sockets[1]);
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
        for (long count; (count = recvmsg(sockets[0], &message, MSG_WAITALL)) != 0;)
            assert(count == BLOCK && memcmp(block, pattern, BLOCK) == 0);
        exit(0);
    }
    close(sockets[0]);
    FOR_CPU_MILLISECONDS(400) {
        off_t offset = 0;
        assert(sendfile(sockets[1], file, &offset, BLOCK) == BLOCK && offset == BLOCK);
        assert(readv(zero, parts, 2) == BLOCK);
    }
    close(sockets[1]);
    int status;
    assert(wait(&status) > 0 && status == 0);
}

// Each call must move its whole batch of datagrams.
static void batches(void) {
    enum { BATCH = 600 };
    static struct mmsghdr messages[BATCH];
    static struct iovec parts[BATCH];
    static int numbers[BATCH];
    int sockets[2];
    assert(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets) == 0);
    for (int i = 0; i < BATCH; i++) {
        numbers[i] = i;
        parts[i] = (struct iovec){&numbers[i], sizeof *numbers};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    }
    int is_receiver = fork() == 0;
    if (is_receiver) prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int round = 0; round < 500; round++) {
        if (is_receiver) assert(recvmmsg(sockets[0], messages, BATCH, 0, NULL) == BATCH);
        else assert(sendmmsg(sockets[1], messages, BATCH, 0) == BATCH);
        for (int i = 0; i < BATCH; i++) assert(numbers[i] == i);
    }
    int status;
    if (!is_receiver) assert(wait(&status) > 0 && status == 0);
}

// A signal that is ignored wakes a thread only if that is traced.
static void ignored_signals(void) {
    int poller = epoll_create1(0);
    struct epoll_event event;
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;; usleep(300)) kill(getppid(), SIGWINCH);
    }
    for (int round = 0; round < 400; round++) {
        for (volatile int i = 0; i < 2000; i++) {}
        assert(epoll_wait(poller, &event, 1, 1) == 0);
    }
}

// Instructions

__attribute__((noinline)) void long_rep_loops(void) {
    char value = 0;
    FOR_CPU_MILLISECONDS(400) {
        char *to = pattern, *from = pattern;
        size_t count = BLOCK;
        __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(++value) : "memory");
        to = block, count = BLOCK;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
        for (int i = 0; i < BLOCK; i += 16) assert(block[i] == value);
    }
}

// Two loops take equally many branches, but one needs fifteen times as long.
#define DEFINE_LOOP(name, multiplications)                                                                             \
    __attribute__((noinline)) void name(void) {                                                                        \
        long count = 20000, product = 1;                                                                               \
        __asm__ volatile("1: .rept " #multiplications "; imul %1, %1; .endr; dec %0; jnz 1b"                           \
                         : "+r"(count), "+r"(product));                                                                \
    }
DEFINE_LOOP(short_loop, 4)
DEFINE_LOOP(long_loop, 60)

static void unequal_loops(void) {
    FOR_CPU_MILLISECONDS(1000) for (int i = 0; i < 20; i++) short_loop(), long_loop();
}

// Surroundings for the command in the arguments

static void without_ptrace(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    execvp(arguments[0], arguments);
    abort();
}

static void with_unusual_signals(void) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGCHLD, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGFPE, SIG_IGN);
    execvp(arguments[0], arguments);
    abort();
}

// Runs the command on a terminal and types Ctrl-C after its first output. Prints how it ended.
static void with_ctrl_c(void) {
    int terminal, status;
    char text[256];
    if (forkpty(&terminal, NULL, NULL, NULL) == 0) {
        signal(SIGINT, SIG_DFL);
        execvp(arguments[0], arguments);
        abort();
    }
    assert(read(terminal, text, sizeof text) > 0 && write(terminal, "\3", 1) == 1);
    assert(wait(&status) > 0);
    WIFEXITED(status) ? printf("exit %d\n", WEXITSTATUS(status)) : printf("signal %d\n", WTERMSIG(status));
}

// Runs the command as a shell runs a job, and prints what the shell sees. Once the command has written a line, this
// types Ctrl-Z, continues the job, types a line, and after the answer types Ctrl-C.
static void as_job(void) {
    int terminal, status, out = dup(STDOUT_FILENO), stopped[2];
    assert(pipe(stopped) == 0);
    if (forkpty(&terminal, NULL, NULL, NULL) == 0) {
        signal(SIGTTOU, SIG_IGN);
        pid_t job = fork();
        if (job == 0) {
            setpgid(0, 0);
            tcsetpgrp(STDIN_FILENO, getpid());
            int reset[] = {SIGINT, SIGTSTP, SIGTTIN, SIGTTOU};
            for (int i = 0; i < 4; i++) signal(reset[i], SIG_DFL);
            execvp(arguments[0], arguments);
            abort();
        }
        assert(waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status));
        dprintf(out, "stopped\n");
        tcsetpgrp(STDIN_FILENO, job);
        kill(-job, SIGCONT);
        assert(write(stopped[1], "", 1) == 1);
        assert(waitpid(job, &status, 0) == job && WIFSIGNALED(status));
        dprintf(out, "signal %d\n", WTERMSIG(status));
        _exit(0);
    }
    alarm(60);
    FILE *screen = fdopen(terminal, "r");
    char line[256];
    assert(write(terminal, "first\n", 6) == 6);
    while (!strstr(fgets(line, sizeof line, screen), "got first")) {}
    assert(write(terminal, "\32", 1) == 1 && read(stopped[0], line, 1) == 1 && write(terminal, "second\n", 7) == 7);
    while (!strstr(fgets(line, sizeof line, screen), "got second")) {}
    assert(write(terminal, "\3", 1) == 1);
    assert(wait(&status) > 0 && status == 0);
}

// Runs the command on a terminal, and copies what it shows.
static void on_terminal(void) {
    int terminal;
    char text[256];
    if (forkpty(&terminal, NULL, NULL, &(struct winsize){24, 80}) == 0) {
        setenv("TERM", "xterm", 1);
        execvp(arguments[0], arguments);
        abort();
    }
    for (long count; (count = read(terminal, text, sizeof text)) > 0;) fwrite(text, 1, count, stdout);
}

int main(int argc, char **argv) {
#define SCENARIO(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(work),
        SCENARIO(threads),
        SCENARIO(forks),
        SCENARIO(exec_from_thread),
        SCENARIO(exec_chain),
        SCENARIO(traced_for_a_while),
        SCENARIO(plugins),
        SCENARIO(signals),
        SCENARIO(job_control),
        SCENARIO(die_of_signal),
        SCENARIO(serve),
        SCENARIO(count_interrupts),
        SCENARIO(blocking_calls),
        SCENARIO(transfers),
        SCENARIO(other_transfers),
        SCENARIO(batches),
        SCENARIO(ignored_signals),
        SCENARIO(answer),
        SCENARIO(count_real_time_signals),
        SCENARIO(as_job),
        SCENARIO(on_terminal),
        SCENARIO(long_rep_loops),
        SCENARIO(unequal_loops),
        SCENARIO(without_ptrace),
        SCENARIO(with_unusual_signals),
        SCENARIO(with_ctrl_c),
    };
    arguments = argv + 2;
    for (size_t i = 0; argc > 1 && i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[1], scenarios[i].name) == 0) return scenarios[i].run(), 0;
    abort();
}
