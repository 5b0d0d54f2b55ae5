/* An instrumented program that carries out each line of its input, and then answers "ok". */
#include <gpuacct.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_STATISTICS 16

static uint64_t values[MAX_STATISTICS];
static uint16_t flags[MAX_STATISTICS];
static const char *names[MAX_STATISTICS];
static int count;

static void fill(gpuacct_stats_request_t *request)
{
    memcpy(request->values, values, sizeof values[0] * (size_t)request->count);
}

/* FLAGS VALUE NAME, where a value of `-` is missing. */
static void add_statistic(char *words)
{
    flags[count] = (uint16_t)strtoul(strsep(&words, " "), NULL, 16);
    const char *value = strsep(&words, " ");
    if (*value == '-')
        values[count] = GPUACCT_STATS_MISSING;
    else if (flags[count] & GPUACCT_STATS_DOUBLE)
        values[count] = gpuacct_stats_double(atof(value));
    else
        values[count] = strtoull(value, NULL, 10);
    names[count++] = strdup(words);
}

static void call(const char *name)
{
    gpuacct_region_begin(name);
    gpuacct_region_end(name);
}

int main(void)
{
    gpuacct_event_t events[2] = {0};
    char line[1024], name[64];

    while (fgets(line, sizeof line, stdin)) {
        char *rest = line;
        rest[strcspn(rest, "\n")] = 0;
        const char *verb = strsep(&rest, " ");
        gpuacct_details_t details = {.field = rest, .grid = "t63", .date = "1850-01-02", .action = "avg", .put_index = 3};

        if (!strcmp(verb, "begin")) {
            gpuacct_region_begin(rest);
        } else if (!strcmp(verb, "end")) {
            gpuacct_region_end(rest);
        } else if (!strcmp(verb, "sleep")) {
            usleep(1000 * (unsigned)atoi(rest));
        } else if (!strcmp(verb, "name-many")) {
            for (int number = atoi(rest); number > 0; number--) {
                snprintf(name, sizeof name, "region %d", number);
                call(name);
            }
        } else if (!strcmp(verb, "call-in-child")) {
            if (fork() == 0) {
                call(rest);
                _exit(0);
            }
            wait(NULL);
        } else if (!strcmp(verb, "die-in-child")) {
            if (fork() == 0) {
                gpuacct_region_begin(rest);
                raise(SIGKILL);
            }
            wait(NULL);
        } else if (!strcmp(verb, "statistic")) {
            add_statistic(rest);
        } else if (!strcmp(verb, "group")) {
            gpuacct_stats_add(&(gpuacct_stats_group_t){GPUACCT_STATS_VERSION, count, rest, names, flags, fill, NULL});
            gpuacct_stats_update();
        } else if (!strcmp(verb, "component")) {
            gpuacct_set_component(rest, 0, 1);
        } else if (!strcmp(verb, "put") || !strcmp(verb, "get")) {
            events[*verb == 'g'] = gpuacct_event_start(*verb == 'g' ? GPUACCT_GET : GPUACCT_PUT, &details);
        } else if (!strcmp(verb, "stop")) {
            gpuacct_event_stop(events[*rest == 'g']);
        } else if (!strcmp(verb, "flush")) {
            gpuacct_trace_flush();
        } else {
            return 2;
        }
        puts("ok");
        fflush(stdout);
    }
    return 0;
}
