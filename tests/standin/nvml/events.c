/* Event sets, which deliver XID errors. */
#include "standin.h"

#include <stdlib.h>

enum {
    EVENT_SINGLE_BIT_ECC = 0x1,
    EVENT_DOUBLE_BIT_ECC = 0x2,
    EVENT_PSTATE = 0x4,
    EVENT_XID = 0x8,
    EVENT_CLOCK = 0x10,
    SUPPORTED_EVENTS =
        EVENT_SINGLE_BIT_ECC | EVENT_DOUBLE_BIT_ECC | EVENT_PSTATE | EVENT_XID | EVENT_CLOCK,
};

struct event {
    subject_t device;
    uint64_t type, data;
    unsigned gpu_instance, compute_instance;
};
_Static_assert(sizeof(struct event) == 32, "nvmlEventData_t");

/* An `xid` line that was delivered, or that predates the GPU's registration. */
struct seen_xid {
    struct seen_xid *next;
    subject_t gpu;
    item_t sequence;
};

struct event_set {
    bool listens_to[SUBJECT_INDEX_LIMIT];
    struct seen_xid *seen;
};

/* Marks an `xid` line as seen by this set. Returns false if it already was. */
static bool mark_seen(struct event_set *set, const struct line *xid)
{
    for (const struct seen_xid *seen = set->seen; seen; seen = seen->next)
        if (seen->gpu == xid->subject && seen->sequence == xid->item)
            return false;
    struct seen_xid *seen = allocate_zeroed(sizeof *seen);
    *seen = (struct seen_xid){set->seen, xid->subject, xid->item};
    set->seen = seen;
    return true;
}

static int create_set(struct event_set **set)
{
    REQUIRE(set);
    *set = allocate_zeroed(sizeof **set);
    return SUCCESS;
}

static int free_set(struct event_set *set)
{
    REQUIRE(set);
    while (set->seen) {
        struct seen_xid *next = set->seen->next;
        free(set->seen);
        set->seen = next;
    }
    free(set);
    return SUCCESS;
}

static int read_supported(subject_t device, uint64_t *types)
{
    REQUIRE(types);
    TRY(script_fault(device, "events"));
    *types = SUPPORTED_EVENTS;
    return kind_of(device) == GPU ? SUCCESS : NOT_SUPPORTED;
}

static int register_gpu(subject_t device, uint64_t types, struct event_set *set)
{
    uint64_t supported;
    REQUIRE(set);
    TRY(read_supported(device, &supported));
    if (types & ~supported)
        return NOT_SUPPORTED;
    if (!(types & EVENT_XID) || set->listens_to[index_of(device)])
        return SUCCESS;
    set->listens_to[index_of(device)] = true;
    FOR_EACH_LINE(xid, "xid")
        if (xid->subject == device)
            mark_seen(set, xid);
    return SUCCESS;
}

/* Whether real drivers report this XID only in the kernel's log, and never as an event. */
static bool is_only_logged(uint64_t code)
{
    const struct line *driver;
    bool is_550 = script_get(THE_SYSTEM, "driver", NO_ITEM, &driver) == SUCCESS &&
                  atoi(driver->values[0]) == 550;
    return code == 79 || code == 119 || code == 120 || (code == 62 && is_550);
}

static unsigned instance_at(const struct line *xid, unsigned position)
{
    return position < xid->count ? line_integer(xid, position) : NO_INSTANCE;
}

/* Delivers the next XID. It waits by hanging until the deadline, which lets other threads run. */
static int next_event(struct event_set *set, struct event *event, uint64_t deadline)
{
    REQUIRE(set && event);
    FOR_EACH_LINE(xid, "xid") {
        if (!set->listens_to[index_of(xid->subject)])
            continue;
        if (xid->status == STATUS_HANG)
            return STATUS_HANG;
        if (mark_seen(set, xid) && !is_only_logged(line_integer(xid, 0))) {
            *event = (struct event){xid->subject, EVENT_XID, line_integer(xid, 0),
                                    instance_at(xid, 1), instance_at(xid, 2)};
            return xid->status;
        }
    }
    return monotonic_microseconds() < deadline ? STATUS_HANG : TIMEOUT;
}

EXPORTED_UNLESS_MINIMAL int nvmlEventSetCreate(struct event_set **set)
{
    return SYSTEM_CALL(create_set(set));
}

EXPORTED_UNLESS_MINIMAL int nvmlEventSetFree(struct event_set *set)
{
    return SYSTEM_CALL(free_set(set));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetSupportedEventTypes(subject_t device, uint64_t *types)
{
    return DEVICE_CALL(device, read_supported(device, types));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceRegisterEvents(subject_t device, uint64_t types,
                                                     struct event_set *set)
{
    return DEVICE_CALL(device, register_gpu(device, types, set));
}

EXPORTED_UNLESS_MINIMAL int nvmlEventSetWait_v2(struct event_set *set, struct event *event,
                                                unsigned timeout_ms)
{
    uint64_t deadline = monotonic_microseconds() + timeout_ms * UINT64_C(1000);
    return SYSTEM_CALL(next_event(set, event, deadline));
}
