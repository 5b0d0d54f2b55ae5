#define OWN_CLOCK
#include "scenario.h"

static uint64_t steps;

static void tell(gpuacct_stats_request_t *request)
{
    CHECK(request->version == 1 && request->count == 5 && request->flags[2] == GPUACCT_STATS_DOUBLE);
    request->values[1] = *(uint64_t *)request->context;
    request->values[2] = gpuacct_stats_double(0.25);
    request->values[3] = UINT64_MAX - 1;
    gpuacct_region_begin("within a callback");
    gpuacct_stats_update();
    gpuacct_stats_close();
}

static int add(const char *heading, void (*through)(const gpuacct_stats_group_t *))
{
    char changing[] = "steps";
    const char *names[] = {"progress", changing, "residual", "huge", "untold"};
    uint16_t flags[] = {GPUACCT_STATS_HEADER, GPUACCT_STATS_ALL, GPUACCT_STATS_DOUBLE, GPUACCT_STATS_SKIP_IF_ZERO, 0};
    gpuacct_stats_group_t group = {GPUACCT_STATS_VERSION, 5, heading, names, flags, tell, &steps};
    int result = through ? (through(&group), 1) : gpuacct_stats_add(&group);
    memset(changing, 'x', 5), memset(flags, 0, sizeof flags);
    return result;
}

static void exits(void)
{
    printf("%d", add("Ocean solver", NULL));
    printf("%d", add("Memory", NULL));
    steps = 7;
}

static void closes(void)
{
    add("Solver", NULL);
    steps = 3;
    gpuacct_stats_close();
    steps = 4;
    gpuacct_stats_update();
}

static void hangs(void)
{
    add("Solver", NULL);
    for (steps = 1; steps <= 10; steps++) {
        pass(1000000000);
        gpuacct_region_begin("step"), gpuacct_region_end("step");
    }
    wait_to_be_killed();
}

static void refused(void)
{
    CHECK(gpuacct_stats_add(&(gpuacct_stats_group_t){.version = 2}) == -1);
    CHECK(gpuacct_stats_add(&(gpuacct_stats_group_t){.version = 1, .count = -4, .callback = tell}) == -1);
    CHECK(gpuacct_stats_add(&(gpuacct_stats_group_t){.version = 1, .count = 1, .callback = tell}) == -1);
    CHECK(gpuacct_stats_launch(NULL, &steps, 0, NULL) == -1);
}

static void *client(gpuacct_stats_launch_t *launch)
{
    printf("%d %d %s\n", launch->version, launch->endpoints, launch->selection);
    CHECK(launch->queue == &steps);
    add("The client's own heading", launch->add);
    return NULL;
}

static void launches(void)
{
    CHECK(gpuacct_stats_launch(client, &steps, 4, NULL) == 1);
    steps = 5;
    gpuacct_stats_update();
    steps = 6;
}

int main(int argc, char **argv)
{
    SCENARIO(exits);
    SCENARIO(closes);
    SCENARIO(hangs);
    SCENARIO(refused);
    SCENARIO(launches);
    return 0;
}
