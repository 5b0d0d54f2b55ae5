! The events of one component of a coupled model.
!
!   gfortran $(pkg-config --variable=fortran_module gpuacct) coupled.f90 $(pkg-config --libs gpuacct) -o coupled
!   GPUACCT_TRACE=regions gpuacct run -- ./coupled
program coupled
  use gpuacct, only: gpuacct_event_t, gpuacct_time_t, gpuacct_now, gpuacct_set_component, gpuacct_event_start, &
    gpuacct_event_stop, gpuacct_event_record, gpuacct_region_begin, gpuacct_region_end, gpuacct_trace_enabled, &
    gpuacct_trace_path, GPUACCT_INIT, GPUACCT_ASYNC_GET, GPUACCT_PUT
  implicit none
  integer(gpuacct_event_t) :: wind, put
  integer(gpuacct_time_t) :: started
  character(16) :: date
  real :: sst(100000)
  integer :: day

  started = gpuacct_now()
  sst = 15
  call gpuacct_set_component("ocean", rank=0, size=1)
  call gpuacct_event_record(GPUACCT_INIT, started, gpuacct_now())

  do day = 1, 3
    write (date, "(a, i2.2)") "2026-01-", day
    wind = gpuacct_event_start(GPUACCT_ASYNC_GET, field="wind", component="atmosphere", date=date)
    call gpuacct_region_begin("mix")
    sst = (sst + cshift(sst, 1))/2
    call gpuacct_region_end("mix")
    call gpuacct_event_stop(wind)

    put = gpuacct_event_start(GPUACCT_PUT, field="sst", grid="tripolar", date=date, action="coupling", put_index=day)
    call gpuacct_event_stop(put)
  end do
  if (gpuacct_trace_enabled(GPUACCT_PUT)) print "(2a)", "The events are in ", gpuacct_trace_path()
end program coupled
