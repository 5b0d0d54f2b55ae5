#define OWN_CLOCK
#include "scenario.h"

static gpuacct_event_t start(gpuacct_event_kind_t kind, const char *field)
{
    pass(1);
    return gpuacct_event_start(kind, &(gpuacct_details_t){.field = field});
}

static void every_kind(void)
{
    const char *rank = getenv("COMPONENT_RANK");
    gpuacct_set_component("ocean", rank ? atoi(rank) : -1, 8);
    for (gpuacct_event_kind_t kind = GPUACCT_INIT; kind <= GPUACCT_WAIT; kind++) {
        gpuacct_event_t event = start(kind, NULL);
        CHECK((event != 0) == gpuacct_trace_enabled(kind));
        gpuacct_event_stop(event);
    }
    pass(1);
    gpuacct_region_begin("timer"), gpuacct_region_end("timer");
    const char *path = gpuacct_trace_path();
    printf("%d %s\n", gpuacct_trace_level(), path ? path : "none");
}

static void *stop(void *event)
{
    gpuacct_event_stop(*(gpuacct_event_t *)event);
    return NULL;
}

static void overlapping(void)
{
    gpuacct_event_t get = start(GPUACCT_ASYNC_GET, "wind");
    pass(10);
    gpuacct_event_t put =
        gpuacct_event_start(GPUACCT_PUT, &(gpuacct_details_t){"sst", "ice", "icon", "2026-01-01T06:00", "restart", 0});
    pass(100);
    gpuacct_event_stop(get);
    CHECK(gpuacct_trace_flush() == 0);
    pass(1000);
    gpuacct_event_t wait = start(GPUACCT_WAIT, "later");
    gpuacct_event_stop(get);
    in_threads(1, stop, &put);
    pass(5);
    gpuacct_event_stop(put), gpuacct_event_stop(wait);
    gpuacct_event_record(GPUACCT_UPDATE, &(gpuacct_details_t){.put_index = 3}, 20, 70);
    CHECK(gpuacct_trace_flush() == 0);
}

static void *put_many(void *unused)
{
    for (int i = 0; i < 1000; i++) {
        pass(1);
        gpuacct_details_t details = {.field = "sst", .date = numbered("step ", i), .put_index = i};
        gpuacct_event_stop(gpuacct_event_start(GPUACCT_PUT, &details));
        if (unused && i % 100 == 0)
            gpuacct_trace_flush();
    }
    return NULL;
}

static void hangs(void)
{
    gpuacct_region_begin("step");
    char grid[300] = {0};
    memset(grid, 'g', sizeof grid - 1);
    pass(1);
    /* The later dates come through the same address. */
    gpuacct_details_t details = {.field = "never comes", .grid = grid, .date = numbered("step ", -1)};
    gpuacct_event_start(GPUACCT_GET, &details);
    put_many(NULL);
    wait_to_be_killed();
}

static void overflows(void)
{
    put_many(NULL);
    printf("%d\n", gpuacct_trace_flush());
    gpuacct_event_stop(start(GPUACCT_GET, "after the flush"));
}

static void threads(void)
{
    in_threads(6, put_many, "flushing");
}

static void floods(void)
{
    for (int i = 0; i < 40; i++)
        put_many(NULL);
    printf("%d\n", gpuacct_trace_flush());
}

int main(int argc, char **argv)
{
    SCENARIO(every_kind);
    SCENARIO(overlapping);
    SCENARIO(hangs);
    SCENARIO(overflows);
    SCENARIO(threads);
    SCENARIO(floods);
    return 0;
}
