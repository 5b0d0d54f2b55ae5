// When preloaded, imitates the events of /dev/kfd with the files of the directory $KFD_EVENTS.
//
// A node's descriptor is the file that bears its gpu_id. The listener's mask lands in its first eight
// bytes, and the lines that a test appends are its events. Whoever opens the device adds its pid to `users`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// AMDKFD_IOC_SMI_EVENTS, as the kernel's header works it out.
#define SMI_EVENTS 0xc0084b1fu

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/dev/kfd") != 0) return openat(AT_FDCWD, path, flags, mode);
    int dir = openat(AT_FDCWD, getenv("KFD_EVENTS"), O_DIRECTORY);
    int users = openat(dir, "users", O_WRONLY | O_CREAT | O_APPEND, 0644);
    char line[16];
    int failed = write(users, line, (size_t)snprintf(line, sizeof line, "%d\n", getpid())) < 0;
    close(users);
    return failed ? -1 : dir;
}

int ioctl(int fd, unsigned long request, uint32_t *arguments) {
    if ((uint32_t)request != SMI_EVENTS) return (int)syscall(SYS_ioctl, fd, request, arguments);
    char name[16];
    snprintf(name, sizeof name, "%u", arguments[0]);
    int events = openat(fd, name, O_RDWR | O_CREAT | O_TRUNC, 0644);
    arguments[1] = (uint32_t)events;
    return events < 0 ? -1 : 0;
}
