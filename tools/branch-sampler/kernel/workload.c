// The guest's only program. It loads the modules that its arguments name, prints where the kernel and they are, and
// then loops over system calls: on files in an overlay, on a pipe and a socket, on memory and on processes.

#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define TRY(call) checked((long)(call), #call)

enum { PAGE = 4096, FILES = 16, MAX_LINE = 1024 };

static char buffer[PAGE];

static long checked(long result, const char *call) {
    if (result >= 0) return result;
    perror(call);
    exit(1);
}

static void mount_new(const char *type, const char *folder, const char *options) {
    TRY(mkdir(folder, 0755));
    TRY(mount(type, folder, type, 0, options));
}

static void mount_overlay(void) {
    mount_new("tmpfs", "/layers", NULL);
    const char *folders[] = {"/layers/lower", "/layers/lower/d", "/layers/upper", "/layers/work"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) TRY(mkdir(folders[i], 0755));
    mount_new("overlay", "/m", "lowerdir=/layers/lower,upperdir=/layers/upper,workdir=/layers/work");
}

// Prints the lines of a file that hold `wanted`, each after the file's path.
static void show(const char *path, const char *wanted) {
    FILE *file = fdopen(TRY(open(path, O_RDONLY)), "r");
    char line[MAX_LINE];
    while (fgets(line, sizeof line, file))
        if (strstr(line, wanted)) printf("%s %s", path, line);
    fclose(file);
}

static void describe_kernel(void) {
    show("/proc/kallsyms", " _text\n");
    show("/proc/kallsyms", " _etext\n");
    show("/proc/modules", "");
    show("/sys/devices/system/cpu/vulnerabilities/spectre_v2", "");
    show("/sys/devices/system/cpu/vulnerabilities/retbleed", "");
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
}

static void use_files(unsigned round) {
    char path[MAX_LINE];
    struct stat status;
    sprintf(path, "/m/d/f%u", round % FILES);
    int file = TRY(open(path, O_RDWR | O_CREAT, 0644));
    TRY(write(file, buffer, 1 + round * 37 % sizeof buffer));
    TRY(pread(file, buffer, 512, 0));
    close(file);
    TRY(stat(path, &status));
    if (round % 3 == 0) TRY(unlink(path));
    if (round % 4 == 0) {
        DIR *folder = fdopendir(TRY(open("/m/d", O_RDONLY)));
        while (readdir(folder)) {}
        closedir(folder);
    }
}

static void pass_bytes(int in, int out, size_t size) {
    TRY(write(in, buffer, size));
    TRY(read(out, buffer, size));
}

static void fault_in_a_page(void) {
    char *memory = (char *)TRY(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    *(volatile char *)memory = 1;
    munmap(memory, 2 * PAGE);
}

static void use_processes(unsigned round) {
    if (round % 16 == 0) {
        int file = TRY(open("/proc/self/stat", O_RDONLY));
        TRY(read(file, buffer, sizeof buffer));
        close(file);
    }
    if (round % 64 == 0) {
        if (TRY(fork()) == 0) _exit(0);
        wait(NULL);
    }
}

static void echo_forever(int socket) {
    for (;;) TRY(write(socket, buffer, TRY(read(socket, buffer, sizeof buffer))));
}

int main(int argc, char **argv) {
    mount_new("proc", "/proc", NULL);
    mount_new("sysfs", "/sys", NULL);
    for (int i = 1; i < argc; i++) TRY(syscall(SYS_finit_module, TRY(open(argv[i], O_RDONLY)), "", 0));
    mount_overlay();
    describe_kernel();

    int pipe_ends[2], sockets[2];
    TRY(pipe(pipe_ends));
    TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    if (TRY(fork()) == 0) echo_forever(sockets[1]);

    __asm__ volatile("nopl 0x50524f46(%rax)"); // The plugin starts here.
    for (unsigned round = 0;; round++) {
        use_files(round);
        pass_bytes(pipe_ends[1], pipe_ends[0], 100);
        pass_bytes(sockets[0], sockets[0], 200);
        fault_in_a_page();
        use_processes(round);
    }
}
