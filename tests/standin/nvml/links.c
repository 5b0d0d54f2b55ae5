/* PCIe and NVLink. NVLink's traffic and errors are in fields.c. */
#include "standin.h"

enum pcie_direction { TRANSMIT, RECEIVE };

static int read_throughput(subject_t device, unsigned direction, unsigned *kb_per_second)
{
    REQUIRE(direction <= RECEIVE);
    return READ(device, direction == TRANSMIT ? "pcie_tx" : "pcie_rx", kb_per_second);
}

static int read_replays(subject_t device, unsigned *replays)
{
    uint64_t count;
    REQUIRE(replays);
    TRY(read_counter(device, "pcie_replays", NO_ITEM, &count));
    *replays = count;
    return SUCCESS;
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetPcieThroughput(subject_t device, unsigned direction,
                                                        unsigned *kb_per_second)
{
    return DEVICE_CALL(device, read_throughput(device, direction, kb_per_second));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetPcieReplayCounter(subject_t device, unsigned *replays)
{
    return DEVICE_CALL(device, read_replays(device, replays));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetCurrPcieLinkGeneration(subject_t device,
                                                                unsigned *generation)
{
    return DEVICE_CALL(device, READ(device, "pcie_gen", generation));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMaxPcieLinkGeneration(subject_t device,
                                                               unsigned *generation)
{
    return DEVICE_CALL(device, READ(device, "pcie_gen_max", generation));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetGpuMaxPcieLinkGeneration(subject_t device,
                                                                  unsigned *generation)
{
    return DEVICE_CALL(device, READ(device, "pcie_gen_max", generation));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetCurrPcieLinkWidth(subject_t device, unsigned *lanes)
{
    return DEVICE_CALL(device, READ(device, "pcie_width", lanes));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetMaxPcieLinkWidth(subject_t device, unsigned *lanes)
{
    return DEVICE_CALL(device, READ(device, "pcie_width_max", lanes));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetNvLinkState(subject_t device, unsigned link,
                                                     unsigned *is_active)
{
    return DEVICE_CALL(device, READ_ITEM(device, "nvlink", link, is_active));
}
