/* The library's lifetime, versions and error texts. */
#include "standin.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { DEFAULT_START_MICROSECONDS = 1500000 };

static unsigned open_count;
static int control_device = -1;

bool is_initialised(void) { return open_count > 0; }

/* How long initialisation takes. A driver starts the GPUs without persistence mode one by one. */
static uint64_t start_microseconds(void)
{
    uint64_t sum = 0;
    FOR_EACH_LINE(mode, "persistence_mode")
        if (mode->status == SUCCESS && line_integer(mode, 0) == 0)
            sum += script_integer_or(mode->subject, "start_time", DEFAULT_START_MICROSECONDS);
    return sum;
}

static int initialise(uint64_t called_at)
{
    TRY(script_fault(THE_SYSTEM, "init"));
    if (open_count == 0 && monotonic_microseconds() < called_at + start_microseconds())
        return STATUS_HANG;
    if (open_count++ == 0) {
        control_device = open_beside_library("nvidiactl", O_RDONLY);
        /* Driver 580 leaks a descriptor too. */
        eventfd(0, 0);
    }
    return SUCCESS;
}

static int shut_down(void)
{
    TRY(script_fault(THE_SYSTEM, "shutdown"));
    if (--open_count == 0)
        close(control_device);
    return SUCCESS;
}

static int read_cuda_version(int *version)
{
    const struct line *line;
    int major, minor;
    REQUIRE(version);
    TRY(script_get(THE_SYSTEM, "cuda", NO_ITEM, &line));
    bool dotted = sscanf(line->values[0], "%d.%d", &major, &minor) == 2;
    *version = dotted ? 1000 * major + 10 * minor : (int)line_integer(line, 0);
    return SUCCESS;
}

EXPORTED int nvmlInit_v2(void)
{
    uint64_t called_at = monotonic_microseconds();
    return SCRIPTED_CALL(initialise(called_at));
}

EXPORTED int nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    uint64_t called_at = monotonic_microseconds();
    return SCRIPTED_CALL(initialise(called_at));
}

EXPORTED int nvmlShutdown(void) { return SYSTEM_CALL(shut_down()); }

EXPORTED int nvmlSystemGetDriverVersion(char *version, unsigned capacity)
{
    return SYSTEM_CALL(read_text(THE_SYSTEM, "driver", version, capacity));
}

EXPORTED_UNLESS_MINIMAL int nvmlSystemGetNVMLVersion(char *version, unsigned capacity)
{
    return SYSTEM_CALL(read_text(THE_SYSTEM, "nvml", version, capacity));
}

EXPORTED_UNLESS_MINIMAL int nvmlSystemGetCudaDriverVersion(int *version)
{
    return SYSTEM_CALL(read_cuda_version(version));
}

EXPORTED_UNLESS_MINIMAL int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    return SYSTEM_CALL(read_cuda_version(version));
}

EXPORTED const char *nvmlErrorString(int status)
{
    static const char *const texts[] = {
        [0] = "Success",
        [1] = "Uninitialized",
        [2] = "Invalid Argument",
        [3] = "Not Supported",
        [4] = "Insufficient Permissions",
        [6] = "Not Found",
        [7] = "Insufficient Size",
        [9] = "Driver Not Loaded",
        [10] = "Timeout",
        [13] = "Function Not Found",
        [15] = "GPU is lost",
        [16] = "GPU requires reset",
        [18] = "Driver/library version mismatch",
        [25] = "Argument version mismatch",
        [26] = "Deprecated",
        [27] = "Not Ready",
    };
    return (unsigned)status < LENGTH(texts) && texts[status] ? texts[status] : "Unknown Error";
}
