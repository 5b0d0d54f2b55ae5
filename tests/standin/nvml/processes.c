/* The processes on a GPU or slice, and their shares of it. */
#include "standin.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BYTES_UNAVAILABLE UINT64_MAX

struct process {
    unsigned pid;
    uint64_t bytes;
    unsigned gpu_instance, compute_instance;
};
_Static_assert(sizeof(struct process) == 24, "nvmlProcessInfo_v2_t");

enum { V2_RECORD_BYTES = sizeof(struct process) };
#ifdef STANDIN_WIDE_PROCESSES
enum { V3_RECORD_BYTES = 32 };
#else
enum { V3_RECORD_BYTES = sizeof(struct process) };
#endif

struct process_sample {
    unsigned pid;
    uint64_t unix_microseconds;
    unsigned sm_percent, memory_percent, encoder_percent, decoder_percent;
};
_Static_assert(sizeof(struct process_sample) == 32, "nvmlProcessUtilizationSample_t");

static const char *const process_keys[] = {"process", "mps_process", "graphics_process"};

/* Set after a fetch overflows. The next sizing call is then accurate, so a retry can succeed. */
static _Thread_local bool last_fetch_overflowed;

static bool runs_on(const struct line *process, subject_t device)
{
    char path[32];
    if (!is_within(process->subject, device) || process->item == NO_ITEM)
        return false;
    snprintf(path, sizeof path, "/proc/%u", (unsigned)process->item);
    return script_integer_or(THE_SYSTEM, "ghosts", 0) || access(path, F_OK) == 0;
}

bool has_processes(subject_t device, uint64_t *bytes)
{
    bool found = false;
    *bytes = 0;
    for (size_t i = 0; i < LENGTH(process_keys); i++) {
        FOR_EACH_LINE(line, process_keys[i]) {
            if (runs_on(line, device)) {
                found = true;
                *bytes += line_is_absent(line, 0) ? 0 : line_integer(line, 0);
            }
        }
    }
    return found;
}

static void write_record(const struct line *line, char *record, size_t record_bytes)
{
    struct process process = {
        .pid = line->item,
        .bytes = line_is_absent(line, 0) ? BYTES_UNAVAILABLE : line_integer(line, 0),
        .gpu_instance = script_integer_or(line->subject, "gi", NO_INSTANCE),
        .compute_instance = script_integer_or(line->subject, "ci", NO_INSTANCE),
    };
    memset(record, 0, record_bytes);
    memcpy(record, &process, sizeof process);
}

/* Applies `process_list_grows` to a count. It stays above zero, or the caller would not fetch at all. */
static unsigned understate(subject_t device, unsigned count)
{
    if (last_fetch_overflowed)
        return count;
    uint64_t growth = script_integer_or(device, "process_list_grows", 0);
    return count > growth ? count - growth : count > 0;
}

static int list_processes(subject_t device, const char *key, size_t record_bytes, unsigned *count,
                          char *records)
{
    REQUIRE(count && (records || *count == 0));
    TRY(script_fault(device, "processes"));
    TRY(script_fault(device, key));
    unsigned capacity = *count, found = 0;
    FOR_EACH_LINE(line, key) {
        if (!runs_on(line, device))
            continue;
        TRY(line->status);
        if (found < capacity)
            write_record(line, records + found * record_bytes, record_bytes);
        found++;
    }
    *count = capacity == 0 ? understate(device, found) : found;
    if (capacity > 0)
        last_fetch_overflowed = found > capacity;
    return found > capacity ? INSUFFICIENT_SIZE : SUCCESS;
}

static int sample_processes(subject_t device, struct process_sample *samples, unsigned *count,
                            uint64_t cursor)
{
    REQUIRE(count);
    TRY(script_fault(device, "process_util"));
    if (kind_of(device) == SLICE || is_in_mig_mode(device))
        return NOT_SUPPORTED;
    uint64_t now = unix_microseconds();
    unsigned capacity = samples ? *count : 0, found = 0;
    unsigned pid_offset = script_integer_or(THE_SYSTEM, "host_pid_offset", 0);
    for (size_t i = 0; i < LENGTH(process_keys) && now > cursor; i++) {
        FOR_EACH_LINE(line, process_keys[i]) {
            if (line_integer(line, 1) == 0 || !runs_on(line, device))
                continue;
            if (samples && found < capacity)
                samples[found] = (struct process_sample){.pid = line->item + pid_offset,
                                                         .unix_microseconds = now,
                                                         .sm_percent = line_integer(line, 1)};
            found++;
        }
    }
    *count = found;
    if (found == 0)
        return NOT_FOUND;
    return found > capacity ? INSUFFICIENT_SIZE : SUCCESS;
}

EXPORTED int nvmlDeviceGetComputeRunningProcesses_v2(subject_t device, unsigned *count,
                                                     void *records)
{
    return DEVICE_CALL(device, list_processes(device, "process", V2_RECORD_BYTES, count, records));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetComputeRunningProcesses_v3(subject_t device,
                                                                    unsigned *count, void *records)
{
    return DEVICE_CALL(device, list_processes(device, "process", V3_RECORD_BYTES, count, records));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMPSComputeRunningProcesses_v2(subject_t device,
                                                                       unsigned *count,
                                                                       void *records)
{
    return DEVICE_CALL(device,
                       list_processes(device, "mps_process", V2_RECORD_BYTES, count, records));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMPSComputeRunningProcesses_v3(subject_t device,
                                                                       unsigned *count,
                                                                       void *records)
{
    return DEVICE_CALL(device,
                       list_processes(device, "mps_process", V3_RECORD_BYTES, count, records));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetGraphicsRunningProcesses_v2(subject_t device,
                                                                     unsigned *count, void *records)
{
    return DEVICE_CALL(device,
                       list_processes(device, "graphics_process", V2_RECORD_BYTES, count, records));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetGraphicsRunningProcesses_v3(subject_t device,
                                                                     unsigned *count, void *records)
{
    return DEVICE_CALL(device,
                       list_processes(device, "graphics_process", V3_RECORD_BYTES, count, records));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetProcessUtilization(subject_t device,
                                                            struct process_sample *samples,
                                                            unsigned *count, uint64_t cursor)
{
    return DEVICE_CALL(device, sample_processes(device, samples, count, cursor));
}
