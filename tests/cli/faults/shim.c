/* Preloaded into gpuacct: its clocks jump, its disk fails or hangs, or it is killed between two writes.
 *
 * $FAULT_CONTROL names a file that holds a `struct control`, and may be written to at any time.
 * Only the processes that load this library are affected. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define HANG (-1)
#define SECOND 1000000000L
#define NEXT(name) ({ static __typeof__(name) *next; next ? next : (next = dlsym(RTLD_NEXT, #name)); })

static struct control {
    /* Added to the wall clock alone, and to every clock. */
    _Atomic int64_t stepped_ns, skipped_ns;
    /* The result of a change beneath `dir`: 0, ENOSPC, EROFS or HANG. */
    _Atomic int64_t disk;
    /* The change that counts this down to 0 is not made, and its process is killed. */
    _Atomic int64_t countdown;
    _Atomic int64_t hung_calls;
    char dir[1024];
} idle, *control = &idle;

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("FAULT_CONTROL");
    int fd = path ? NEXT(open64)(path, O_RDWR) : -1;
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED)
        abort();
    close(fd);
}

static struct timespec shifted(const struct timespec *time, int64_t by_ns) {
    __int128 ns = (__int128)time->tv_sec * SECOND + time->tv_nsec + by_ns;
    if (ns < 0)
        ns = 0;
    return (struct timespec){ns / SECOND, ns % SECOND};
}

static int64_t offset_of(clockid_t clock) {
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        return control->stepped_ns + control->skipped_ns;
    return clock == CLOCK_MONOTONIC || clock == CLOCK_BOOTTIME ? control->skipped_ns : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = NEXT(clock_gettime)(clock, time);
    if (!failed)
        *time = shifted(time, offset_of(clock));
    return failed;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    struct timespec real = shifted(time, flags & TIMER_ABSTIME ? -offset_of(clock) : 0);
    return NEXT(clock_nanosleep)(clock, flags, &real, left);
}

/* Rust's timed waits give the kernel a moment on the monotonic clock. */
long syscall(long number, ...) {
    long arg[6];
    struct timespec real;
    va_list args;
    va_start(args, number);
    for (int i = 0; i < 6; i++)
        arg[i] = va_arg(args, long);
    va_end(args);
    if (number == SYS_futex && (arg[1] & 0x7f) == FUTEX_WAIT_BITSET && arg[3]) {
        real = shifted((struct timespec *)arg[3], -control->skipped_ns);
        arg[3] = (long)&real;
    }
    return NEXT(syscall)(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
}

/* Whether a change to this path fails. A full disk refuses only those that need room. */
static int fails(const char *path, int needs_room) {
    if (!control->dir[0] || strncmp(path, control->dir, strlen(control->dir)))
        return 0;
    if (control->countdown > 0 && --control->countdown == 0)
        raise(SIGKILL);
    if (control->disk == HANG) {
        control->hung_calls++;
        while (control->disk == HANG)
            usleep(20000);
    }
    int64_t error = control->disk;
    if (error != EROFS && (error != ENOSPC || !needs_room))
        return 0;
    errno = error;
    return 1;
}

static int fails_at(int fd, int needs_room) {
    char link[32], path[2048] = "";
    if (!control->disk && !control->countdown)
        return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && fails(path, needs_room);
}

int open64(const char *path, int flags, ...) {
    va_list args;
    va_start(args, flags);
    mode_t mode = va_arg(args, mode_t);
    va_end(args);
    return (flags & O_ACCMODE) != O_RDONLY && fails(path, 0) ? -1 : NEXT(open64)(path, flags, mode);
}

ssize_t write(int fd, const void *bytes, size_t count) {
    return fails_at(fd, 1) ? -1 : NEXT(write)(fd, bytes, count);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    return fails_at(fd, 1) ? -1 : NEXT(pwrite64)(fd, bytes, count, offset);
}

int ftruncate64(int fd, off64_t length) { return fails_at(fd, 0) ? -1 : NEXT(ftruncate64)(fd, length); }
int fsync(int fd) { return fails_at(fd, 0) ? -1 : NEXT(fsync)(fd); }
int mkdir(const char *path, mode_t mode) { return fails(path, 1) ? -1 : NEXT(mkdir)(path, mode); }
int rename(const char *from, const char *to) { return fails(to, 0) ? -1 : NEXT(rename)(from, to); }
int unlink(const char *path) { return fails(path, 0) ? -1 : NEXT(unlink)(path); }
