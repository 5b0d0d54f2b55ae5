/* ECC errors, remapped rows and retired pages. Other counts by location are fields. */
#include "standin.h"

enum error_type { CORRECTED, UNCORRECTED };
enum { PAGE_BYTES = 4096, LOCATION_DRAM = 2 };

static int read_total(subject_t device, unsigned error_type, unsigned period, uint64_t *count)
{
    REQUIRE(error_type <= UNCORRECTED);
    const char *key = error_type == CORRECTED ? "ecc_corrected" : "ecc_uncorrected";
    return read_counter(device, key, period, count);
}

static int read_by_location(subject_t device, unsigned error_type, unsigned period,
                            unsigned location, uint64_t *count)
{
    REQUIRE(error_type <= UNCORRECTED);
    const char *key = error_type == CORRECTED ? "dram_corrected" : "dram_uncorrected";
    return location == LOCATION_DRAM ? read_counter(device, key, period, count) : NOT_SUPPORTED;
}

/* The script gives only the count, so the addresses are invented. `times` may be null. */
static int list_retired(subject_t device, unsigned cause, unsigned *count, uint64_t *addresses,
                        uint64_t *times)
{
    REQUIRE(count);
    unsigned capacity = addresses ? *count : 0;
    TRY(READ_ITEM(device, "retired_pages", cause, count));
    if (*count > capacity)
        return INSUFFICIENT_SIZE;
    for (uint64_t page = 0; addresses && page < *count; page++) {
        addresses[page] = (page + 1) * PAGE_BYTES;
        if (times)
            times[page] = 0;
    }
    return SUCCESS;
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetEccMode(subject_t device, unsigned *current,
                                                 unsigned *pending)
{
    return DEVICE_CALL(device, READ(device, "ecc_mode", current, pending));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetTotalEccErrors(subject_t device, unsigned error_type,
                                                        unsigned period, uint64_t *count)
{
    return DEVICE_CALL(device, read_total(device, error_type, period, count));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMemoryErrorCounter(subject_t device, unsigned error_type,
                                                            unsigned period, unsigned location,
                                                            uint64_t *count)
{
    return DEVICE_CALL(device, read_by_location(device, error_type, period, location, count));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetRemappedRows(subject_t device, unsigned *corrected,
                                                      unsigned *uncorrected, unsigned *pending,
                                                      unsigned *failed)
{
    return DEVICE_CALL(device,
                       READ(device, "remapped_rows", corrected, uncorrected, pending, failed));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetRetiredPages(subject_t device, unsigned cause,
                                                      unsigned *count, uint64_t *addresses)
{
    return DEVICE_CALL(device, list_retired(device, cause, count, addresses, NULL));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetRetiredPages_v2(subject_t device, unsigned cause,
                                                         unsigned *count, uint64_t *addresses,
                                                         uint64_t *times)
{
    return DEVICE_CALL(device, list_retired(device, cause, count, addresses, times));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetRetiredPagesPendingStatus(subject_t device,
                                                                   unsigned *pending)
{
    return DEVICE_CALL(device, READ(device, "retired_pages_pending", pending));
}
