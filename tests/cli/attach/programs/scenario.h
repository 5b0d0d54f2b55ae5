/* Each program runs the scenario that its first argument names. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <gpuacct.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(3)))
#define SCENARIO(name) if (argc > 1 && strcmp(argv[1], #name) == 0) name()

/* With OWN_CLOCK, the library's clock is this program's, and times are exact. */
#ifdef OWN_CLOCK
static _Atomic uint64_t clock_ns = 1000;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = clock_ns / 1000000000, .tv_nsec = clock_ns % 1000000000};
    return 0;
}

static inline void pass(uint64_t ns)
{
    clock_ns += ns;
}
#endif

static inline void wait_to_be_killed(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    _exit(0);
}

static inline void in_threads(int count, void *(*work)(void *), void *argument)
{
    pthread_t threads[count];
    for (int i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, work, argument) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static inline const char *numbered(const char *stem, int number)
{
    static __thread char name[64];
    snprintf(name, sizeof name, "%s%d", stem, number);
    return name;
}
