/* Bad arguments, exhausted resources, signals and forks, which the library must survive. */
#include "scenario.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

static void use(int names)
{
    for (int i = 0; i < names; i++) {
        const char *name = numbered("name", i);
        errno = 1234;
        gpuacct_region_begin(name), gpuacct_region_end(name);
        gpuacct_trace_flush();
        CHECK(errno == 1234);
    }
}

static void bad_arguments(void)
{
    CHECK(gpuacct_timer(NULL) == 0 && gpuacct_timer("") == 0 && gpuacct_event_start(99, NULL) == 0);
    gpuacct_region_begin(NULL), gpuacct_region_end(NULL), gpuacct_set_component(NULL, -1, -1);
    for (gpuacct_timer_t timer = 1; timer; timer <<= 1)
        gpuacct_timer_start(timer), gpuacct_timer_add_bytes(timer, 1), gpuacct_timer_stop(timer);
    gpuacct_event_start(GPUACCT_GET, NULL);
    for (gpuacct_event_t event = 3; event; event <<= 2)
        gpuacct_event_stop(event);
    gpuacct_event_record(GPUACCT_PUT, NULL, 9, 0);
    CHECK(gpuacct_stats_add(NULL) == -1 && gpuacct_papi_close() == -1 && !gpuacct_papi_can_count(NULL));
    gpuacct_stats_update(), gpuacct_stats_close();
}

static void limits_files(void)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192, 8192}) == 0);
    use(500);
}

static void closes_descriptors(void)
{
    use(1);
    for (int descriptor = 3; descriptor < 64; descriptor++)
        close(descriptor);
    for (int i = 0; i < 20; i++)
        CHECK(open("own", O_RDWR | O_CREAT, 0600) >= 0);
    CHECK(chdir("/") == 0);
    use(500);
    wait_to_be_killed();
}

static void loses_directories(void)
{
    use(1);
    CHECK(system("rm -r ranks gpuacct-trace") == 0);
    use(500);
    CHECK(gpuacct_trace_flush() == -1);
}

static void runs_out_of_memory(void)
{
    use(1);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){0, 0}) == 0);
    static void *volatile last;
    for (size_t size = 1024; size >= 8; size -= 8)
        do
            last = malloc(size);
        while (last);
    use(500);
}

static gpuacct_timer_t shared;
static volatile sig_atomic_t signals;

static void on_alarm(int signal)
{
    (void)signal;
    gpuacct_timer_start(shared), gpuacct_timer_stop(shared);
    signals++;
}

static void takes_signals(void)
{
    shared = gpuacct_timer("shared");
    on_alarm(0);
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (signals < 500)
        gpuacct_timer_start(shared), gpuacct_timer_stop(shared);
    signal(SIGALRM, SIG_IGN);
}

static void *keep_busy(void *unused)
{
    for (;;)
        use(300), pthread_testcancel();
    return unused;
}

static void forks_and_cancels(void)
{
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, keep_busy, NULL);
    for (int i = 0, status; i < 30; i++) {
        if (fork() == 0)
            use(400), exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    for (int i = 0; i < 2; i++)
        pthread_cancel(threads[i]), pthread_join(threads[i], NULL);
}

static pthread_barrier_t together;

static void *meet(void *unused)
{
    use(1);
    pthread_barrier_wait(&together);
    return unused;
}

static void many_threads(void)
{
    pthread_barrier_init(&together, NULL, 520);
    in_threads(520, meet, NULL);
}

int main(int argc, char **argv)
{
    SCENARIO(bad_arguments);
    SCENARIO(limits_files);
    SCENARIO(closes_descriptors);
    SCENARIO(loses_directories);
    SCENARIO(runs_out_of_memory);
    SCENARIO(takes_signals);
    SCENARIO(forks_and_cancels);
    SCENARIO(many_threads);
    return 0;
}
