// As much of HIP as check.py calls, on the imitation of /sys at MOCK_SYS. MOCK_BUSES has each card's two
// hex digits, in HIP's order, which is that of the KFD nodes from 1 on. A batch of fills is a sleep,
// during which the program MOCK_FIRMWARE and the card's plain file report a busy GPU.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE };

// Wider than 32 bits, so that a truncated handle is noticed.
static const uint64_t HANDLE = 0x7f0012345678;
static size_t held_bytes;

static int require(int holds) { return holds ? SUCCESS : INVALID_VALUE; }

static int first_visible(void) { return atoi(getenv("ROCR_VISIBLE_DEVICES")); }

static int set_busy(int percent) {
    char command[256];
    snprintf(command, sizeof command,
             "cd \"$MOCK_SYS/class/pci/0000:%.2s:00.0\" && echo %d >gpu_busy_percent && exec \"$MOCK_FIRMWARE\" . busy=%d",
             getenv("MOCK_BUSES") + 2 * first_visible(), percent, percent);
    return require(system(command) == 0);
}

int hipGetDeviceCount(int *count) {
    *count = (int)strlen(getenv("MOCK_BUSES")) / 2;
    return require(getenv("ROCR_VISIBLE_DEVICES") == NULL);
}

int hipDeviceGetPCIBusId(char *address, int size, int device) {
    return require(snprintf(address, (size_t)size, "0000:%.2s:00.0", getenv("MOCK_BUSES") + 2 * device) < size);
}

int hipMalloc(uint64_t *address, size_t bytes) {
    char command[256];
    *address = HANDLE;
    held_bytes = bytes;
    snprintf(command, sizeof command, "cd \"$MOCK_SYS/class/kfd/kfd/proc\" && mkdir %d && echo %zu >%d/vram_%d",
             getpid(), bytes, getpid(), 1001 + first_visible());
    return require(system(command) == 0);
}

int hipMemsetAsync(uint64_t address, int value, size_t bytes, void *stream) {
    return require(address == HANDLE && value < 256 && bytes == held_bytes && !stream);
}

int hipDeviceSynchronize(void) { return set_busy(100) || usleep(1000000) || set_busy(0); }
