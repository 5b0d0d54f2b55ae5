// forks MODE: a parent and eight workers, with MIB (a macro) mebibytes between them. Each adds its pid
// to the file "pids" once its memory is in place, and all end when the file "go" exists.
//
//   inherit  the workers share the parent's memory, and never write to it
//   map      the workers read shared memory, whose pages they map one by one
//   copy     the workers overwrite an eighth of the parent's memory each, which doubles it
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 8, BYTES = MIB << 20, PAGE = 4096 };

static int stay(void) {
    FILE *pids = fopen("pids", "a");
    if (pids == NULL)
        return 1;
    fprintf(pids, "%d\n", getpid());
    fclose(pids);
    while (access("go", F_OK) != 0)
        usleep(50000);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    int sharing = strcmp(argv[1], "map") == 0 ? MAP_SHARED : MAP_PRIVATE;
    char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return 1;
    memset(memory, 1, BYTES);
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork() != 0)
            continue;
        for (int at = 0; at < BYTES; at += PAGE)
            if (memory[at] != 1)
                return 1;
        if (strcmp(argv[1], "copy") == 0)
            memset(memory + worker * (BYTES / WORKERS), 2, BYTES / WORKERS);
        return stay();
    }
    int status = stay();
    while (wait(NULL) > 0) {
    }
    return status;
}
