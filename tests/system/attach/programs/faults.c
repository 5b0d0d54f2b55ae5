/* Causes 1000 page faults for each rank up to its own, in each of four threads. It knows nothing of gpuacct. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t touched;

static void *touch(void *stays)
{
    const char *rank = getenv("PMI_RANK");
    size_t page = sysconf(_SC_PAGESIZE), bytes = 1000 * (1 + (rank ? atoi(rank) : 0)) * page;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < bytes; at += page)
        memory[at] = 1;
    if (stays) {
        pthread_barrier_wait(&touched);
        pause();
    }
    return NULL;
}

static void *touch_and_exit(void *unused)
{
    pthread_exit(touch(unused));
}

int main(int argc, char **argv)
{
    const char *then = argc > 1 ? argv[1] : "";
    pthread_t thread;
    pthread_barrier_init(&touched, NULL, 2);
    touch(NULL);
    pthread_create(&thread, NULL, touch, NULL), pthread_join(thread, NULL);
    pthread_create(&thread, NULL, touch_and_exit, NULL), pthread_join(thread, NULL);
    if (strcmp(then, "leave") == 0)
        pthread_exit(touch(NULL));
    pthread_create(&thread, NULL, touch, "stays"), pthread_barrier_wait(&touched);
    if (fork() == 0)
        touch(NULL), exit(0);
    wait(NULL);
    if (strcmp(then, "close") == 0) {
        int file = open(argv[0], O_RDONLY);
        for (int descriptor = 3; descriptor < 64; descriptor++)
            dup2(file, descriptor);
    }
    if (*then) {
        puts("ready"), fflush(stdout);
        getchar();
    }
    return strcmp(then, "close") == 0 && lseek(3, 0, SEEK_CUR) != 0;
}
