/* Clock rates, and the reasons for throttling. */
#include "standin.h"

enum clock_id { CURRENT, APPLICATION, DEFAULT_APPLICATION, CUSTOMER_BOOST };

struct violation {
    uint64_t unix_microseconds, nanoseconds;
};

static int read_clock(subject_t device, unsigned domain, unsigned id, unsigned *mhz)
{
    static const char *const current_keys[] = {"graphics_clock", "sm_clock", "mem_clock",
                                               "video_clock"};
    static const char *const target_keys[] = {[APPLICATION] = "app_clock",
                                              [DEFAULT_APPLICATION] = "default_app_clock",
                                              [CUSTOMER_BOOST] = "boost_clock"};
    if (domain >= LENGTH(current_keys) || id >= LENGTH(target_keys))
        return INVALID_ARGUMENT;
    if (id == CURRENT)
        return READ(device, current_keys[domain], mhz);
    return READ_ITEM(device, target_keys[id], domain, mhz);
}

static int read_violation(subject_t device, unsigned policy, struct violation *violation)
{
    REQUIRE(violation);
    violation->unix_microseconds = unix_microseconds();
    return read_counter(device, "violation", policy, &violation->nanoseconds);
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetClock(subject_t device, unsigned domain, unsigned id,
                                               unsigned *mhz)
{
    return DEVICE_CALL(device, read_clock(device, domain, id, mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetClockInfo(subject_t device, unsigned domain, unsigned *mhz)
{
    return DEVICE_CALL(device, read_clock(device, domain, CURRENT, mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetApplicationsClock(subject_t device, unsigned domain,
                                                           unsigned *mhz)
{
    return DEVICE_CALL(device, read_clock(device, domain, APPLICATION, mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetDefaultApplicationsClock(subject_t device, unsigned domain,
                                                                  unsigned *mhz)
{
    return DEVICE_CALL(device, read_clock(device, domain, DEFAULT_APPLICATION, mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMaxCustomerBoostClock(subject_t device, unsigned domain,
                                                               unsigned *mhz)
{
    return DEVICE_CALL(device, read_clock(device, domain, CUSTOMER_BOOST, mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMaxClockInfo(subject_t device, unsigned domain,
                                                      unsigned *mhz)
{
    return DEVICE_CALL(device, READ_ITEM(device, "max_clock", domain, mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMinMaxClockOfPState(subject_t device, unsigned domain,
                                                             unsigned pstate, unsigned *min_mhz,
                                                             unsigned *max_mhz)
{
    (void)pstate;
    return DEVICE_CALL(device, READ_ITEM(device, "pstate_clocks", domain, min_mhz, max_mhz));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetCurrentClocksEventReasons(subject_t device, uint64_t *mask)
{
    return DEVICE_CALL(device, read_counter(device, "reasons", NO_ITEM, mask));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetCurrentClocksThrottleReasons(subject_t device,
                                                                      uint64_t *mask)
{
    return DEVICE_CALL(device, read_counter(device, "reasons", NO_ITEM, mask));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetSupportedClocksEventReasons(subject_t device,
                                                                     uint64_t *mask)
{
    return DEVICE_CALL(device, read_counter(device, "supported_reasons", NO_ITEM, mask));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetSupportedClocksThrottleReasons(subject_t device,
                                                                        uint64_t *mask)
{
    return DEVICE_CALL(device, read_counter(device, "supported_reasons", NO_ITEM, mask));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetViolationStatus(subject_t device, unsigned policy,
                                                         struct violation *violation)
{
    return DEVICE_CALL(device, read_violation(device, policy, violation));
}
