/*
 * libgpuacct: timers, traced events and statistics from inside a job's ranks.
 * Build with `pkg-config --cflags --libs gpuacct`. The manual is docs/instrumenting.md.
 *
 * There is nothing to initialise or finalise, and no call is collective. Any thread may call any function.
 * None aborts, changes errno or prints unasked; what goes wrong is told in the job's report. Outside a job
 * and `gpuacct run`, and with tracing off, they do nothing.
 *
 * Any pointer may be NULL. Strings are copied, and cut to 255 bytes.
 */
#ifndef GPUACCT_H
#define GPUACCT_H

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The process ---- */

/* 1 if there is somewhere to record, else 0. */
int gpuacct_is_recording(void);

/* Names the part of a coupled program that this process belongs to, and its rank and size within that part.
 * A negative rank keeps the launcher's. Call it before the first traced event: the stride uses this rank. */
void gpuacct_set_component(const char *name, int rank, int size);

/* The library's clock: nanoseconds of CLOCK_MONOTONIC. */
uint64_t gpuacct_now(void);

/* ---- Timers ---- */

/* Valid in every thread, and in forked children. 0 is a timer that does nothing. */
typedef uint32_t gpuacct_timer_t;

/* The timer of this name. Ranks may name timers in any order, since they are matched by name. */
gpuacct_timer_t gpuacct_timer(const char *name);

/* Timers nest within each thread. They may recurse, and may stop in any order. Stopping one that this
 * thread has not started does nothing. */
void gpuacct_timer_start(gpuacct_timer_t timer);
void gpuacct_timer_stop(gpuacct_timer_t timer);

/* Adds to the bytes that are reported with a timer. */
void gpuacct_timer_add_bytes(gpuacct_timer_t timer, uint64_t bytes);

/* The same timers, looked up by name in each call. */
void gpuacct_region_begin(const char *name);
void gpuacct_region_end(const char *name);

/* Prints this process's timers, with the time so far of open ones. NULL stands for stdout. */
void gpuacct_print_timers(FILE *stream);

/* ---- Traced events ---- */

typedef enum {
    GPUACCT_TRACE_OFF = 0,
    GPUACCT_TRACE_COUPLING = 1,
    GPUACCT_TRACE_REGIONS = 2
} gpuacct_trace_level_t;

typedef enum {
    /* Set-up events, switched by GPUACCT_TRACE_SETUP. */
    GPUACCT_INIT = 1,
    GPUACCT_DEFINE_COMPONENT = 2,
    GPUACCT_SYNC_DEFINITIONS = 3,
    GPUACCT_END_DEFINITIONS = 4,
    GPUACCT_FINALIZE = 5,
    /* Traced from GPUACCT_TRACE=coupling. */
    GPUACCT_GET = 6,
    GPUACCT_ASYNC_GET = 7,
    GPUACCT_PUT = 8,
    GPUACCT_UPDATE = 10,
    GPUACCT_WAIT = 11,
    /* Traced at GPUACCT_TRACE=regions, as is every call of a timer. `field` is the region's name. */
    GPUACCT_REGION = 9
} gpuacct_event_kind_t;

/* Every member is optional. */
typedef struct {
    const char *field;
    const char *component;
    const char *grid;
    const char *date; /* the model's date, in any notation */
    const char *action;
    int put_index; /* negative for none; so is 0, except in a GPUACCT_PUT */
} gpuacct_details_t;

/* 0 is an event that was not traced. A handle means nothing in a forked child. */
typedef uint64_t gpuacct_event_t;

/* Events may overlap, and any thread may stop one. Stopping it again does nothing. */
gpuacct_event_t gpuacct_event_start(gpuacct_event_kind_t kind, const gpuacct_details_t *details);
void gpuacct_event_stop(gpuacct_event_t event);

/* Records an event afterwards, with times from gpuacct_now. */
void gpuacct_event_record(gpuacct_event_kind_t kind, const gpuacct_details_t *details, uint64_t start,
                          uint64_t end);

/* What this rank traces. A rank that the stride leaves out traces nothing. */
gpuacct_trace_level_t gpuacct_trace_level(void);
int gpuacct_trace_enabled(gpuacct_event_kind_t kind);

/* This process's trace file, or NULL if it has none. The string lasts as long as the process. */
const char *gpuacct_trace_path(void);

/* Appends every thread's finished events to the file, which makes room for more. Returns 0, or -1 if they
 * had to stay in their buffers. Buffered events outlive a killed process without this. */
int gpuacct_trace_flush(void);

/* ---- Statistics groups. The layouts and flags are those of PSM2's mpspawn_stats.h, version 1. ---- */

#define GPUACCT_STATS_VERSION 1

#define GPUACCT_STATS_DOUBLE 0x1 /* the value is from gpuacct_stats_double */
#define GPUACCT_STATS_HEADER 0x2 /* a row with a name and no value */
#define GPUACCT_STATS_MAX 0x1000
#define GPUACCT_STATS_MIN 0x2000
#define GPUACCT_STATS_MEDIAN 0x4000
#define GPUACCT_STATS_ALL (GPUACCT_STATS_MIN | GPUACCT_STATS_MEDIAN | GPUACCT_STATS_MAX)
#define GPUACCT_STATS_SKIP_IF_ZERO 0x8000 /* hide the row if it is zero in every rank */

/* For integers and doubles alike. A value that the callback leaves alone is missing. */
#define GPUACCT_STATS_MISSING UINT64_MAX

static inline uint64_t gpuacct_stats_double(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

typedef struct {
    int version;
    int count;
    uint64_t *values; /* for the callback to fill */
    uint16_t *flags;
    void *context;
} gpuacct_stats_request_t;

typedef struct {
    int version;
    int count;
    const char *heading;
    const char *const *names;
    const uint16_t *flags;
    void (*callback)(gpuacct_stats_request_t *request);
    void *context;
} gpuacct_stats_group_t;

/* Returns 1 if the group was added, 0 if it is not selected or nothing is recorded, and -1 if it was refused.
 * The arrays are copied.
 *
 * The callback runs in gpuacct_stats_update, in gpuacct_stats_close and at exit. So that a killed job has
 * values too, it also runs now and then within the adding thread's timer and event calls. It must therefore
 * not wait for a lock that is held around those, and calls that it makes to timers or events do nothing. */
int gpuacct_stats_add(const gpuacct_stats_group_t *group);

/* 1 if a group with this heading would be recorded, under GPUACCT_STATS. */
int gpuacct_stats_selected(const char *heading);

/* Takes every group's values now. */
void gpuacct_stats_update(void);

/* Takes every group's last values, and forgets the callbacks. Call it before what they read goes away:
 * before main returns, if a context lies on its stack. */
void gpuacct_stats_close(void);

typedef struct {
    int version;
    void *queue;
    int endpoints;
    void (*add)(const gpuacct_stats_group_t *group);
    void *(*endpoint_of)(int rank);
    const char *selection;
} gpuacct_stats_launch_t;

/* Acts as the launcher of a PSM2 client: calls `client`, or for NULL the psmi_stats_register that the program
 * exports, which adds its groups. `queue` is the psm2_mq_t, and `endpoint_of` gives a rank's psm2_epaddr_t.
 * Returns as gpuacct_stats_add does. These groups are not read at exit: call gpuacct_stats_close before
 * psm2_mq_finalize. */
int gpuacct_stats_launch(void *(*client)(gpuacct_stats_launch_t *launch), void *queue, int endpoints,
                         void *(*endpoint_of)(int rank));

/* ---- PAPI. GPUACCT_PAPI_EVENTS needs none of these calls. ---- */

/* The first open loads PAPI, and the last close unloads it. Both return how many opens remain, or -1. */
int gpuacct_papi_open(void);
int gpuacct_papi_close(void);

/* 1 if this thread can really count the event, else 0. PAPI must be open. */
int gpuacct_papi_can_count(const char *event);

/* Why the last of these calls failed. The string lasts until another one fails. */
const char *gpuacct_papi_error(void);

#ifdef __cplusplus
}
#endif

#endif
