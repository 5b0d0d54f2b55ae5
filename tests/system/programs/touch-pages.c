/* touch-pages PAGES: rank R makes R * PAGES more page faults than rank 0. It knows nothing of gpuacct. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    const char *rank = getenv("SLURM_PROCID");
    if (argc != 2 || !rank)
        return 2;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = page * (size_t)(atoi(argv[1]) * atoi(rank));
    volatile char *memory = mmap(NULL, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return 1;
    madvise((void *)memory, bytes + page, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < bytes; at += page)
        memory[at] = 1;
    return 0;
}
