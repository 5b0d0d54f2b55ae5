/* Two ranks. Arguments that MPI ignores hold handles that it would refuse. */
#include <mpi.h>

int main(int argc, char **argv)
{
    static double data[1000], more[1000];
    int rank, counts[] = {3, 5}, places[] = {0, 3};
    MPI_Comm world = MPI_COMM_WORLD, own, bridge;
    MPI_Datatype none = MPI_DATATYPE_NULL, triple;
    MPI_Request request;
    MPI_File file;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    data[0] = rank + 1;
    for (int i = 0; i < 3; i++)
        MPI_Allreduce(data, more, 100, MPI_DOUBLE, MPI_SUM, world);
    if (more[0] != 3)
        return 1;

    MPI_Type_vector(3, 1, 2, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Irecv(more, 10, triple, MPI_ANY_SOURCE, 0, world, &request);
    MPI_Send(data, 2, triple, 1 - rank, 0, world);
    MPI_Send(data, 2, triple, MPI_PROC_NULL, 0, world);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Sendrecv(data, 4, MPI_INT, 1 - rank, 0, more, 9, MPI_INT, 1 - rank, 0, world, MPI_STATUS_IGNORE);

    MPI_Allgather(MPI_IN_PLACE, 7, none, more, 2, MPI_DOUBLE, world);
    MPI_Alltoall(MPI_IN_PLACE, 7, none, more, 3, MPI_DOUBLE, world);
    MPI_Allgatherv(MPI_IN_PLACE, 7, none, more, counts, places, MPI_INT, world);
    MPI_Alltoallv(data, (int[]){counts[rank], counts[rank]}, places, MPI_INT, more, counts, places, MPI_INT, world);
    if (rank == 0) {
        MPI_Gather(MPI_IN_PLACE, 7, none, more, 5, MPI_DOUBLE, 0, world);
        MPI_Scatterv(data, counts, places, MPI_DOUBLE, MPI_IN_PLACE, 7, none, 0, world);
    } else {
        MPI_Gather(data, 5, MPI_DOUBLE, 0, 7, none, 0, world);
        MPI_Scatterv(0, 0, 0, none, more, 5, MPI_DOUBLE, 0, world);
    }

    MPI_Comm_split(world, rank, 0, &own);
    MPI_Intercomm_create(own, 0, world, 1 - rank, 0, &bridge);
    if (rank == 0)
        MPI_Gather(0, 7, none, more, 1, MPI_INT, MPI_ROOT, bridge);
    else
        MPI_Gather(data, 1, MPI_INT, 0, 7, none, 0, bridge);

    MPI_File_open(world, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 80, data, 10, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);

    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    if (MPI_Ssend(data, 1, none, 0, 0, world) == MPI_SUCCESS)
        return 1;
    return MPI_Finalize();
}
