/* The steps of SCRIPTED_CALL: the lock, and the delays, failures and hangs that a script asks for. */
#include "script_internal.h"

#include <errno.h>
#include <pthread.h>
#include <time.h>

enum { HANG_POLL_MICROSECONDS = 5000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_current_script(void)
{
    pthread_mutex_lock(&lock);
    reload_if_changed();
}

static void sleep_unlocked(uint64_t microseconds)
{
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    pthread_mutex_unlock(&lock);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    lock_current_script();
}

void script_begin(const char *symbol)
{
    lock_current_script();
    if (script_integer_or(THE_SYSTEM, "calls", 0))
        log_call(symbol, NULL);
    const struct line *delay = find_for_symbol("delay", symbol);
    if (delay)
        sleep_unlocked(line_integer(delay, 0));
}

int script_failure_of(const char *symbol)
{
    const struct line *failure = find_for_symbol("fail", symbol);
    if (!failure)
        return 0;
    return failure->status ? failure->status : (int)line_number(failure, 0);
}

bool script_wait_if_hung(int status)
{
    if (status == STATUS_HANG)
        sleep_unlocked(HANG_POLL_MICROSECONDS);
    return status == STATUS_HANG;
}

void script_end(void) { pthread_mutex_unlock(&lock); }

/* Frees the script, so that a client that loads the library repeatedly does not appear to leak. */
__attribute__((destructor)) static void release_script(void)
{
    if (pthread_mutex_trylock(&lock) == 0) {
        unload_script();
        pthread_mutex_unlock(&lock);
    }
}
