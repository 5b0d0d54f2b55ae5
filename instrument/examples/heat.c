/* Timers and a statistics group.
 *
 *   cc heat.c $(pkg-config --cflags --libs gpuacct) -o heat
 *   gpuacct run -- ./heat
 */
#include <gpuacct.h>

enum { CELLS = 100000, STEPS = 200 };
static double rod[CELLS], next[CELLS];
static int step;

static void fill_statistics(gpuacct_stats_request_t *request)
{
    request->values[0] = step;
    request->values[1] = gpuacct_stats_double(rod[1]);
}

int main(void)
{
    const char *names[] = {"steps", "temperature beside the source"};
    const uint16_t flags[] = {GPUACCT_STATS_MAX, GPUACCT_STATS_ALL | GPUACCT_STATS_DOUBLE};
    gpuacct_stats_group_t group = {GPUACCT_STATS_VERSION, 2, "Solver", names, flags, fill_statistics, NULL};
    gpuacct_stats_add(&group);

    gpuacct_timer_t diffuse = gpuacct_timer("diffuse");
    next[0] = 100;
    gpuacct_region_begin("solve");
    for (step = 0; step < STEPS; step++) {
        gpuacct_timer_start(diffuse);
        for (int i = 1; i < CELLS - 1; i++)
            next[i] = (rod[i - 1] + rod[i] + rod[i + 1]) / 3;
        gpuacct_timer_stop(diffuse);
        memcpy(rod, next, sizeof rod);
    }
    gpuacct_region_end("solve");
    gpuacct_print_timers(stdout);
    return 0;
}
