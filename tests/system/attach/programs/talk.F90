! BINDING is mpi or mpi_f08. STATUS is the last argument of a call, which mpi_f08 lets a program leave out.
program talk
  use BINDING
  implicit none
  double precision :: data(100), total(100)
  integer :: rank, i, error
  FILE_TYPE :: file

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank STATUS)
  data = rank + 1
  do i = 1, 3
    call MPI_Allreduce(data, total, 100, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD STATUS)
  end do
  if (total(100) /= 3) stop 1
  call MPI_Gather(data, 5, MPI_DOUBLE_PRECISION, total, 5, MPI_DOUBLE_PRECISION, 1, MPI_COMM_WORLD STATUS)
  call MPI_Sendrecv(data, 4, MPI_DOUBLE_PRECISION, 1 - rank, 0, total, 9, MPI_DOUBLE_PRECISION, 1 - rank, 0, &
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE STATUS)
  call MPI_File_open(MPI_COMM_WORLD, 'from-fortran', MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file STATUS)
  call MPI_File_close(file STATUS)
  call MPI_Barrier(MPI_COMM_WORLD STATUS)
  call MPI_Finalize(error)
end program
