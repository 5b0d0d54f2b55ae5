! The parts of the module that the example leaves out.
module solver
  use, intrinsic :: iso_c_binding, only: c_int64_t
  use gpuacct, only: gpuacct_stats_double
  implicit none
  private
  public :: tell
contains
  subroutine tell(values)
    integer(c_int64_t), intent(inout) :: values(:)
    values(1) = size(values)
    values(2) = gpuacct_stats_double(0.5d0)
  end subroutine tell
end module solver

program whole
  use, intrinsic :: iso_c_binding, only: c_int64_t
  ! allow(use-all)
  use gpuacct
  use solver, only: tell
  implicit none
  character(40) :: padded = "padded"
  integer(gpuacct_timer_t) :: timer
  integer :: status

  if (.not. (gpuacct_is_recording() .and. gpuacct_stats_selected("Solver"))) stop 1
  if (gpuacct_trace_level() /= GPUACCT_TRACE_OFF .or. gpuacct_trace_path() /= "") stop 2
  call gpuacct_set_component("ice")
  timer = gpuacct_timer(padded)
  call gpuacct_timer_start(timer)
  call gpuacct_timer_add_bytes(timer, 12_c_int64_t)
  call gpuacct_timer_stop(timer)
  call gpuacct_stats_add("Solver", [character(8) :: "rows", "residual", "untold"], &
                         [GPUACCT_STATS_ALL + GPUACCT_STATS_SKIP_IF_ZERO, GPUACCT_STATS_REAL], tell, status)
  if (status /= 1) stop 3
  call gpuacct_trace_flush(status)
  print "(i0)", status
  call gpuacct_print_timers()
end program whole
