/* How busy a GPU is: the current rates and the driver's buffer of recent samples. */
#include "standin.h"

enum { GPU_UTILIZATION_SAMPLES = 1, SAMPLES_PER_SECOND = 5, BUFFER_DEPTH = 71 };

struct utilization {
    unsigned gpu, memory;
};

struct sample {
    uint64_t unix_microseconds;
    union value value;
};

static int read_rates(subject_t device, struct utilization *rates)
{
    const struct line *busy = script_find(device, "busy_with_processes", NO_ITEM);
    uint64_t bytes;
    REQUIRE(rates);
    TRY(script_fault(device, "util"));
    TRY(script_fault(device, "mem_util"));
    if (is_in_mig_mode(device))
        return NOT_SUPPORTED;
    rates->memory = script_integer_or(device, "mem_util", 0);
    bool is_busy = busy && has_processes(device, &bytes);
    return READ(device, is_busy ? "busy_with_processes" : "util", &rates->gpu);
}

static uint64_t time_of_tick(uint64_t tick) { return tick * 1000000 / SAMPLES_PER_SECOND; }

static int read_samples(subject_t device, unsigned sampling_type, uint64_t cursor,
                        unsigned *value_type, unsigned *count, struct sample *samples)
{
    const struct line *cycle;
    REQUIRE(value_type && count);
    if (sampling_type != GPU_UTILIZATION_SAMPLES || is_in_mig_mode(device))
        return NOT_SUPPORTED;
    TRY(script_get(device, "util_buffer", NO_ITEM, &cycle));

    uint64_t newest = unix_microseconds() * SAMPLES_PER_SECOND / 1000000;
    if (time_of_tick(newest) <= cursor)
        return NOT_FOUND;
    *value_type = TYPE_UNSIGNED_INT;
    if (!samples) {
        *count = BUFFER_DEPTH;
        return SUCCESS;
    }
    unsigned capacity = *count;
    REQUIRE(capacity > 0);
    *count = 0;
    for (uint64_t tick = newest - BUFFER_DEPTH + 1; tick <= newest && *count < capacity; tick++) {
        if (time_of_tick(tick) <= cursor)
            continue;
        struct sample *sample = &samples[(*count)++];
        sample->unix_microseconds = time_of_tick(tick);
        sample->value.as_u32 = line_integer(cycle, tick % cycle->count);
    }
    return SUCCESS;
}

EXPORTED int nvmlDeviceGetUtilizationRates(subject_t device, struct utilization *rates)
{
    return DEVICE_CALL(device, read_rates(device, rates));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetSamples(subject_t device, unsigned sampling_type,
                                                 uint64_t cursor, unsigned *value_type,
                                                 unsigned *count, struct sample *samples)
{
    return DEVICE_CALL(device,
                       read_samples(device, sampling_type, cursor, value_type, count, samples));
}
