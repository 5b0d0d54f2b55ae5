#define OWN_CLOCK
#include "scenario.h"

#define BEGIN(name, ns) (gpuacct_region_begin(name), pass(ns))
#define END(name, ns) (gpuacct_region_end(name), pass(ns))

static void nested(void)
{
    gpuacct_timer_t inner = gpuacct_timer("inner");
    CHECK(inner == gpuacct_timer("inner") && inner != gpuacct_timer("never started"));
    BEGIN("outer", 1000000);
    for (int i = 0; i < 3; i++) {
        gpuacct_timer_start(inner);
        pass(2000000);
        gpuacct_timer_add_bytes(inner, 5);
        gpuacct_timer_stop(inner);
    }
    BEGIN("inner", 4000000), END("inner", 0);
    gpuacct_print_timers(NULL);
    END("outer", 7);
}

static void tangled(void)
{
    BEGIN("a", 1), BEGIN("b", 10), END("a", 100), END("b", 1000);
    BEGIN("x", 1), BEGIN("y", 10), BEGIN("x", 100), END("x", 1000), END("y", 10000), END("x", 5);
    END("a", 1), END("mistyped", 1);
    for (int i = 0; i < 1000; i++)
        BEGIN("deep", 1);
    BEGIN("too deep", 1), END("too deep", 0);
    for (int i = 0; i < 1000; i++)
        END("deep", 1);
}

static void *work(void *unused)
{
    for (int i = 0; i < 5000; i++)
        gpuacct_region_begin("work"), gpuacct_region_end("work");
    gpuacct_region_begin("left open");
    return unused;
}

static void *visit(void *unused)
{
    BEGIN("visit", 2);
    pthread_exit(unused);
}

static void threads(void)
{
    in_threads(8, work, NULL);
    for (int i = 0; i < 600; i++)
        in_threads(1, visit, NULL);
}

static void hangs(void)
{
    gpuacct_set_component("ocean", 1, 4);
    BEGIN("step", 100), BEGIN("done", 10), END("done", 0), BEGIN("exchange", 0);
    wait_to_be_killed();
}

static void forks(void)
{
    gpuacct_timer_t shared = gpuacct_timer("shared");
    gpuacct_timer_start(shared);
    if (fork() == 0) {
        gpuacct_timer_stop(shared);
        exit(0);
    }
    wait(NULL);
    pass(5);
    if (fork() == 0) {
        CHECK(gpuacct_timer("shared") == shared);
        gpuacct_timer_start(shared), gpuacct_timer_stop(shared), gpuacct_timer_start(shared);
        wait_to_be_killed();
    }
    wait(NULL);
}

static void names(void)
{
    char accents[401] = "";
    for (int i = 0; i < 200; i++)
        strcat(accents, "\xc3\xa9");
    BEGIN(accents, 1), END(accents, 0), BEGIN("\xff\x1b[2J", 0), END("\xff\x1b[2J", 0);
    gpuacct_print_timers(stdout);
    for (int i = 0; i < 5000; i++)
        BEGIN(numbered("name", i), 1), END(numbered("name", i), 0);
}

static void once(void)
{
    BEGIN("once", 1), END("once", 0);
    printf("%d\n", gpuacct_is_recording());
}

int main(int argc, char **argv)
{
    SCENARIO(nested);
    SCENARIO(tangled);
    SCENARIO(threads);
    SCENARIO(hangs);
    SCENARIO(forks);
    SCENARIO(names);
    SCENARIO(once);
    return 0;
}
