/* Finding GPUs, and what identifies them. */
#include "standin.h"

#include <stdio.h>
#include <string.h>

struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};
_Static_assert(sizeof(struct pci_info) == 68, "nvmlPciInfo_t");

int device_status(subject_t device)
{
    REQUIRE(kind_of(device) == GPU || kind_of(device) == SLICE);
    TRY(script_fault(gpu_of(device), "all"));
    if (!script_find(gpu_of(device), "uuid", NO_ITEM))
        return UNKNOWN;
    if (kind_of(device) == GPU)
        return SUCCESS;
    REQUIRE(script_find(device, "uuid", NO_ITEM));
    return script_fault(device, "all");
}

static int hand_out(subject_t device, subject_t *handle)
{
    REQUIRE(handle);
    TRY(device_status(device));
    *handle = device;
    return SUCCESS;
}

static int find_by_index(unsigned index, subject_t *handle)
{
    unsigned count;
    TRY(count_subjects(GPU, "uuid", &count));
    REQUIRE(index < count);
    return hand_out(make_subject(GPU, index, 0), handle);
}

static int find_by_text(const char *key, const char *text, subject_t *handle)
{
    REQUIRE(text);
    FOR_EACH_LINE(line, key)
        if (kind_of(line->subject) != UNIT && line->count && strcmp(line->values[0], text) == 0)
            return hand_out(line->subject, handle);
    return NOT_FOUND;
}

static bool parse_bus_id(const char *text, struct pci_info *pci)
{
    return sscanf(text, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device) == 3;
}

static int read_pci(subject_t device, struct pci_info *pci)
{
    const struct line *line;
    REQUIRE(pci);
    TRY(script_get(device, "pci", NO_ITEM, &line));
    *pci = (struct pci_info){.device_id = line_integer(line, 1),
                             .subsystem_id = line_integer(line, 2)};
    REQUIRE(parse_bus_id(line->values[0], pci));
    snprintf(pci->bus_id, sizeof pci->bus_id, "%s", line->values[0]);
    snprintf(pci->legacy_bus_id, sizeof pci->legacy_bus_id, "%04X:%02X:%02X.0",
             pci->domain & 0xffff, pci->bus & 0xff, pci->device & 0xff);
    return SUCCESS;
}

/* Finds a GPU by bus ID. It compares numbers, because a domain may have four digits or eight. */
static int find_by_bus_id(const char *text, subject_t *handle)
{
    struct pci_info wanted, pci;
    REQUIRE(text && parse_bus_id(text, &wanted));
    FOR_EACH_LINE(line, "pci")
        if (read_pci(line->subject, &pci) == SUCCESS && pci.domain == wanted.domain &&
            pci.bus == wanted.bus && pci.device == wanted.device)
            return hand_out(line->subject, handle);
    return NOT_FOUND;
}

static int read_index(subject_t device, unsigned *index)
{
    REQUIRE(index);
    if (kind_of(device) == SLICE)
        return NOT_SUPPORTED;
    *index = index_of(device);
    return SUCCESS;
}

EXPORTED int nvmlDeviceGetCount_v2(unsigned *count)
{
    return SYSTEM_CALL(count_subjects(GPU, "uuid", count));
}

EXPORTED int nvmlDeviceGetHandleByIndex_v2(unsigned index, subject_t *handle)
{
    return SYSTEM_CALL(find_by_index(index, handle));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetHandleByUUID(const char *uuid, subject_t *handle)
{
    return SYSTEM_CALL(find_by_text("uuid", uuid, handle));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetHandleBySerial(const char *serial, subject_t *handle)
{
    return SYSTEM_CALL(find_by_text("serial", serial, handle));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, subject_t *handle)
{
    return SYSTEM_CALL(find_by_bus_id(bus_id, handle));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetIndex(subject_t device, unsigned *index)
{
    return DEVICE_CALL(device, read_index(device, index));
}

EXPORTED int nvmlDeviceGetUUID(subject_t device, char *uuid, unsigned capacity)
{
    return DEVICE_CALL(device, read_text(device, "uuid", uuid, capacity));
}

EXPORTED int nvmlDeviceGetName(subject_t device, char *name, unsigned capacity)
{
    return DEVICE_CALL(device, read_text(device, "name", name, capacity));
}

EXPORTED int nvmlDeviceGetMinorNumber(subject_t device, unsigned *minor)
{
    return DEVICE_CALL(device, READ(device, "minor", minor));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetSerial(subject_t device, char *serial, unsigned capacity)
{
    return DEVICE_CALL(device, read_text(device, "serial", serial, capacity));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetVbiosVersion(subject_t device, char *version,
                                                      unsigned capacity)
{
    return DEVICE_CALL(device, read_text(device, "vbios", version, capacity));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetPciInfo_v3(subject_t device, struct pci_info *pci)
{
    return DEVICE_CALL(device, read_pci(device, pci));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetCudaComputeCapability(subject_t device, unsigned *major,
                                                               unsigned *minor)
{
    return DEVICE_CALL(device, READ(device, "capability", major, minor));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetArchitecture(subject_t device, unsigned *architecture)
{
    return DEVICE_CALL(device, READ(device, "architecture", architecture));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetPersistenceMode(subject_t device, unsigned *mode)
{
    return DEVICE_CALL(device, READ(device, "persistence_mode", mode));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetComputeMode(subject_t device, unsigned *mode)
{
    return DEVICE_CALL(device, READ(device, "compute_mode", mode));
}
