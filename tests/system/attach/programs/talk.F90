program talk
#ifdef F08
  use mpi_f08, only: MPI_File, MPI_Init, MPI_Comm_rank, MPI_Allreduce, MPI_Gather, MPI_Sendrecv, MPI_File_open, &
                     MPI_File_close, MPI_Barrier, MPI_Finalize, MPI_COMM_WORLD, MPI_DOUBLE_PRECISION, MPI_SUM, &
                     MPI_STATUS_IGNORE, MPI_MODE_CREATE, MPI_MODE_WRONLY, MPI_INFO_NULL
#else
  ! MPICH's module leaves out the functions that take a buffer, and Open MPI's has them.
  ! allow(use-all)
  use mpi
#endif
  implicit none
#ifdef F08
  type(MPI_File) :: file
#else
  integer :: file
#endif
  double precision :: data(100), total(100)
  integer :: rank, i, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  data = rank + 1
  do i = 1, 3
#ifdef F08
    call MPI_Allreduce(data, total, 100, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
#else
    call MPI_Allreduce(data, total, 100, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
#endif
  end do
  if (total(100) /= 3) stop 1
  call MPI_Gather(data, 5, MPI_DOUBLE_PRECISION, total, 5, MPI_DOUBLE_PRECISION, 1, MPI_COMM_WORLD, error)
  call MPI_Sendrecv(data, 4, MPI_DOUBLE_PRECISION, 1 - rank, 0, total, 9, MPI_DOUBLE_PRECISION, 1 - rank, 0, &
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_File_open(MPI_COMM_WORLD, "from-fortran", MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file, error)
  call MPI_File_close(file, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program talk
