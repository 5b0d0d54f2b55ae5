/* slow-region SLOW_RANK STOP_FILE: an instrumented MPI program with a GPU for each rank.
 *
 * One rank takes twenty times as long in "solve". The program goes on until STOP_FILE exists,
 * and while STOP_FILE.hang does, the slow rank never leaves "solve". */
#include <gpuacct.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

#define STEP_MICROSECONDS 20000

int main(int argc, char **argv)
{
    int rank, stop = 0;
    char hang_file[256];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc != 3 || system("take-gpu $PPID") != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    snprintf(hang_file, sizeof hang_file, "%s.hang", argv[2]);

    int is_slow = rank == atoi(argv[1]);
    gpuacct_timer_t step = gpuacct_timer("step"), solve = gpuacct_timer("solve");
    while (!stop) {
        gpuacct_timer_start(step);
        gpuacct_timer_start(solve);
        do
            usleep(is_slow ? 20 * STEP_MICROSECONDS : STEP_MICROSECONDS);
        while (is_slow && access(hang_file, F_OK) == 0);
        gpuacct_timer_stop(solve);

        stop = access(argv[2], F_OK) == 0;
        gpuacct_event_t put = gpuacct_event_start(GPUACCT_PUT, &(gpuacct_details_t){.field = "sst", .put_index = 1});
        gpuacct_event_t get = gpuacct_event_start(GPUACCT_ASYNC_GET, &(gpuacct_details_t){.field = "wind"});
        gpuacct_event_stop(put);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        gpuacct_event_stop(get);
        gpuacct_timer_stop(step);
    }
    return MPI_Finalize();
}
