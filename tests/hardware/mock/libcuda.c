// As much of libcuda as check.py calls. A kernel is a sleep, during which the NVML stand-in,
// whose script MOCK_SCRIPT names, reports a busy GPU. So is a copy, during which it reports traffic.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE };

// Wider than 32 bits, so that a truncated handle is noticed.
static const uint64_t HANDLE = 0x7f0012345678;
static const double COPIED_BYTES_PER_SECOND = 8.0 * (1 << 30);
static uint64_t kernel_nanoseconds;

static int say(const char *line) {
    FILE *script = fopen(getenv("MOCK_SCRIPT"), "a");
    if (!script) return INVALID_VALUE;
    fprintf(script, "gpu0 %s\n", line);
    return fclose(script) ? INVALID_VALUE : SUCCESS;
}

static int require(int holds) { return holds ? SUCCESS : INVALID_VALUE; }

int cuInit(unsigned flags) { return require(flags == 0); }

int cuDeviceGet(int *device, int ordinal) {
    *device = 0;
    return require(ordinal == 0);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = 108;
    return require(attribute == 16 && device == 0);
}

int cuDevicePrimaryCtxRetain(uint64_t *context, int device) {
    *context = HANDLE;
    return require(device == 0);
}

int cuCtxSetCurrent(uint64_t context) { return require(context == HANDLE); }

int cuModuleLoadData(uint64_t *module, const char *image) {
    *module = HANDLE;
    return require(strstr(image, ".entry spin") != NULL);
}

int cuModuleGetFunction(uint64_t *function, uint64_t module, const char *name) {
    *function = HANDLE;
    return require(module == HANDLE && strcmp(name, "spin") == 0);
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    char line[80];
    *address = HANDLE;
    snprintf(line, sizeof line, "process %d %zu", getpid(), bytes);
    return say(line);
}

int cuLaunchKernel(uint64_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                   uint64_t **parameters, void **extra) {
    int has_shape = grid_x * grid_y * grid_z > 0 && block_x * block_y * block_z <= 1024;
    if (function != HANDLE || !has_shape || shared_bytes || stream || extra || *parameters[0] != HANDLE)
        return INVALID_VALUE;
    kernel_nanoseconds = *parameters[1];
    return say("util 100\ngpu0 gpm 1 100\ngpu0 gpm 2 100\ngpu0 gpm 12 40");
}

int cuCtxSynchronize(void) {
    usleep(kernel_nanoseconds / 1000);
    return say("util 0\ngpu0 gpm 1 0\ngpu0 gpm 2 0\ngpu0 gpm 12 0");
}

// Copies keep to a steady rate from the first one on, however late each call comes.
int cuMemcpyHtoD_v2(uint64_t address, const void *source, size_t bytes) {
    static double done_at;
    struct timespec clock;
    clock_gettime(CLOCK_REALTIME, &clock);
    double now = clock.tv_sec + clock.tv_nsec / 1e9;
    if (done_at == 0) {
        char lines[120];
        snprintf(lines, sizeof lines, "gpm 21 %f\ngpu0 field 198 0 %f %f", COPIED_BYTES_PER_SECOND / (1 << 20),
                 COPIED_BYTES_PER_SECOND, now);
        if (say(lines)) return INVALID_VALUE;
        done_at = now;
    }
    done_at += bytes / COPIED_BYTES_PER_SECOND;
    if (done_at > now) usleep((done_at - now) * 1e6);
    return require(address == HANDLE && source);
}
