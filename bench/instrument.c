/* Prints the CPU nanoseconds that a pair of calls takes: one line for each scenario named, each the median
 * of its rounds. The scenarios take turns, so that a change in the machine's speed meets them all. */
#include <gpuacct.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 15, MAX_SCENARIOS = 8, BURST = 4000 };

static void clocks(int pairs)
{
    struct timespec start, end;
    for (int i = 0; i < pairs; i++) {
        clock_gettime(CLOCK_MONOTONIC, &start);
        clock_gettime(CLOCK_MONOTONIC, &end);
    }
}

static void timer(int pairs)
{
    gpuacct_timer_t inner = gpuacct_timer("inner");
    gpuacct_region_begin("outer");
    for (int i = 0; i < pairs; i++) {
        gpuacct_timer_start(inner);
        gpuacct_timer_stop(inner);
    }
    gpuacct_region_end("outer");
}

static void region(int pairs)
{
    for (int i = 0; i < pairs; i++) {
        gpuacct_region_begin("halo exchange");
        gpuacct_region_end("halo exchange");
    }
}

/* Four fields take turns, and the date changes after every 64 events. */
static void event(int pairs)
{
    static const char *const fields[] = {"sea_surface_temperature", "wind_stress", "sea_ice", "runoff"};
    char date[] = "2026-01-01T00:00:00";
    gpuacct_details_t details = {NULL, "atmosphere", "icon_r2b7", date, "coupling", 0};
    for (int i = 0; i < pairs; i++) {
        if (i % 64 == 0)
            date[15] = '0' + i / 64 % 10, date[14] = '0' + i / 640 % 6;
        details.field = fields[i % 4];
        details.put_index = i;
        gpuacct_event_stop(gpuacct_event_start(GPUACCT_PUT, &details));
    }
}

static double cpu_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double untimed_ns;

/* The same events, with the buffer flushed off the clock before it is full. */
static void buffered(int pairs)
{
    for (int left = pairs; left > 0; left -= BURST) {
        event(left < BURST ? left : BURST);
        double start = cpu_ns();
        gpuacct_trace_flush();
        untimed_ns += cpu_ns() - start;
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The arguments are the pairs in a round, and then the scenarios. */
int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(int);
    } known[] = {{"clocks", clocks}, {"timer", timer}, {"region", region}, {"event", event}, {"buffered", buffered}};
    static double costs[MAX_SCENARIOS][ROUNDS];
    int scenarios = argc - 2;
    if (scenarios < 1 || scenarios > MAX_SCENARIOS)
        return 2;
    int pairs = atoi(argv[1]);

    for (int round = 0; round < ROUNDS; round++)
        for (int scenario = 0; scenario < scenarios; scenario++)
            for (size_t i = 0; i < sizeof known / sizeof *known; i++)
                if (strcmp(known[i].name, argv[2 + scenario]) == 0) {
                    untimed_ns = 0;
                    double start = cpu_ns();
                    known[i].run(pairs);
                    costs[scenario][round] = (cpu_ns() - start - untimed_ns) / pairs;
                }
    for (int scenario = 0; scenario < scenarios; scenario++) {
        qsort(costs[scenario], ROUNDS, sizeof(double), ascending);
        printf("%f\n", costs[scenario][ROUNDS / 2]);
    }
    return 0;
}
