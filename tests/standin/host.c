/* What a stand-in needs from its host: memory, clocks, and files in the library's directory. */
#define _GNU_SOURCE
#include "script_internal.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

char library_directory[PATH_MAX];

void die(const char *problem, const char *where)
{
    fprintf(stderr, "%s stand-in: %s: %s\n", script_dialect.name, problem, where);
    abort();
}

void *allocate_zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

static uint64_t microseconds_of(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

uint64_t unix_microseconds(void) { return microseconds_of(CLOCK_REALTIME); }
uint64_t monotonic_microseconds(void) { return microseconds_of(CLOCK_MONOTONIC); }

/* Resolves only the directory part of the path, so that a link to the library has its own script. */
__attribute__((constructor)) static void locate_library(void)
{
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr(library_directory, &library))
        die("cannot locate the library", "dladdr");
    snprintf(path, sizeof path, "%s", library.dli_fname);
    if (!realpath(dirname(path), library_directory))
        die(strerror(errno), library.dli_fname);
}

int open_beside_library(const char *name, int flags)
{
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", library_directory, name);
    int descriptor = open(path, flags | O_CLOEXEC);
    if (descriptor < 0)
        descriptor = open(path, flags | O_CLOEXEC | O_CREAT, 0666);
    if (descriptor < 0)
        die(strerror(errno), path);
    return descriptor;
}

void log_call(const char *call, const char *detail)
{
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s.calls", script_dialect.name);
    int log = open_beside_library(name, O_WRONLY | O_APPEND);
    dprintf(log, "%s%s%s\n", call, detail ? " " : "", detail ? detail : "");
    close(log);
}
