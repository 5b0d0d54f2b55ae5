/* Times many short waits, and prints the real clock's sums: from inside the timer, and from outside it. */
#include <gpuacct.h>
#include <inttypes.h>

int main(void)
{
    gpuacct_timer_t timer = gpuacct_timer("wait");
    uint64_t inside = 0, outside = 0;

    for (int call = 0; call < 5000; call++) {
        uint64_t before = gpuacct_now(), ended;
        gpuacct_timer_start(timer);
        uint64_t began = gpuacct_now();
        do
            ended = gpuacct_now();
        while (ended - began < 20000);
        gpuacct_timer_stop(timer);
        inside += ended - began;
        outside += gpuacct_now() - before;
    }
    printf("%" PRIu64 " %" PRIu64 "\n", inside, outside);
    return 0;
}
