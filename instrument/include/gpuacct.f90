! libgpuacct for Fortran 2003. Compile this file with the program, and link with -lgpuacct.
! The names and meanings are those of gpuacct.h. Trailing blanks of strings are dropped.
module gpuacct
  use, intrinsic :: iso_c_binding, only: c_associated, c_char, c_double, c_f_pointer, c_funloc, c_funptr, c_int, &
    c_int16_t, c_int32_t, c_int64_t, c_loc, c_null_char, c_null_ptr, c_ptr, c_size_t
  implicit none
  private

  public :: gpuacct_is_recording, gpuacct_set_component, gpuacct_now
  public :: gpuacct_timer, gpuacct_timer_start, gpuacct_timer_stop, gpuacct_timer_add_bytes
  public :: gpuacct_region_begin, gpuacct_region_end, gpuacct_print_timers
  public :: gpuacct_event_start, gpuacct_event_stop, gpuacct_event_record
  public :: gpuacct_trace_level, gpuacct_trace_enabled, gpuacct_trace_path, gpuacct_trace_flush
  public :: gpuacct_stats_add, gpuacct_stats_selected, gpuacct_stats_update, gpuacct_stats_close
  public :: gpuacct_stats_double, gpuacct_stats_callback

  ! The kinds of the handles, and of times.
  integer, parameter, public :: gpuacct_timer_t = c_int32_t, gpuacct_event_t = c_int64_t
  integer, parameter, public :: gpuacct_time_t = c_int64_t

  integer(c_int), parameter, public :: GPUACCT_TRACE_OFF = 0, GPUACCT_TRACE_COUPLING = 1
  integer(c_int), parameter, public :: GPUACCT_TRACE_REGIONS = 2

  integer(c_int), parameter, public :: GPUACCT_INIT = 1, GPUACCT_DEFINE_COMPONENT = 2
  integer(c_int), parameter, public :: GPUACCT_SYNC_DEFINITIONS = 3, GPUACCT_END_DEFINITIONS = 4
  integer(c_int), parameter, public :: GPUACCT_FINALIZE = 5, GPUACCT_GET = 6, GPUACCT_ASYNC_GET = 7
  integer(c_int), parameter, public :: GPUACCT_PUT = 8, GPUACCT_REGION = 9, GPUACCT_UPDATE = 10
  integer(c_int), parameter, public :: GPUACCT_WAIT = 11

  ! Fortran ignores case, so C's GPUACCT_STATS_DOUBLE is GPUACCT_STATS_REAL here.
  integer, parameter, public :: GPUACCT_STATS_REAL = 1, GPUACCT_STATS_HEADER = 2
  integer, parameter, public :: GPUACCT_STATS_MAX = 4096, GPUACCT_STATS_MIN = 8192
  integer, parameter, public :: GPUACCT_STATS_MEDIAN = 16384, GPUACCT_STATS_ALL = 28672
  integer, parameter, public :: GPUACCT_STATS_SKIP_IF_ZERO = 32768
  integer(c_int64_t), parameter, public :: GPUACCT_STATS_MISSING = -1

  ! The library keeps 255 bytes of a string, and needs one more to cut between characters.
  integer, parameter :: text_bytes = 257

  type, bind(c) :: details_t
    type(c_ptr) :: texts(5)
    integer(c_int) :: put_index
  end type details_t

  type, bind(c) :: request_t
    integer(c_int) :: version, count
    type(c_ptr) :: values, flags, context
  end type request_t

  type, bind(c) :: group_t
    integer(c_int) :: version, count
    type(c_ptr) :: heading, names, flags
    type(c_funptr) :: callback
    type(c_ptr) :: context
  end type group_t

  abstract interface
    ! Fills in a group's values. It may run after the caller of gpuacct_stats_add has returned, so it must be
    ! a module procedure or an external one.
    subroutine gpuacct_stats_callback(values)
      import :: c_int64_t
      implicit none
      integer(c_int64_t), intent(inout) :: values(:)
    end subroutine gpuacct_stats_callback
  end interface

  type :: callback_t
    procedure(gpuacct_stats_callback), pointer, nopass :: callback
  end type callback_t

  interface
    integer(c_int64_t) function gpuacct_now() bind(c)
      import :: c_int64_t
      implicit none
    end function gpuacct_now
    subroutine gpuacct_timer_start(timer) bind(c)
      import :: c_int32_t
      implicit none
      integer(c_int32_t), value :: timer
    end subroutine gpuacct_timer_start
    subroutine gpuacct_timer_stop(timer) bind(c)
      import :: c_int32_t
      implicit none
      integer(c_int32_t), value :: timer
    end subroutine gpuacct_timer_stop
    subroutine gpuacct_timer_add_bytes(timer, bytes) bind(c)
      import :: c_int32_t, c_int64_t
      implicit none
      integer(c_int32_t), value :: timer
      integer(c_int64_t), value :: bytes
    end subroutine gpuacct_timer_add_bytes
    subroutine gpuacct_event_stop(event) bind(c)
      import :: c_int64_t
      implicit none
      integer(c_int64_t), value :: event
    end subroutine gpuacct_event_stop
    integer(c_int) function gpuacct_trace_level() bind(c)
      import :: c_int
      implicit none
    end function gpuacct_trace_level
    subroutine gpuacct_stats_update() bind(c)
      implicit none
    end subroutine gpuacct_stats_update
    subroutine gpuacct_stats_close() bind(c)
      implicit none
    end subroutine gpuacct_stats_close
  end interface

  ! These need their arguments or results converted, and are wrapped below.
  interface
    integer(c_int) function c_is_recording() bind(c, name="gpuacct_is_recording")
      import :: c_int
      implicit none
    end function c_is_recording
    subroutine c_set_component(name, rank, size) bind(c, name="gpuacct_set_component")
      import :: c_char, c_int
      implicit none
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: rank, size
    end subroutine c_set_component
    integer(c_int32_t) function c_timer(name) bind(c, name="gpuacct_timer")
      import :: c_char, c_int32_t
      implicit none
      character(kind=c_char), intent(in) :: name(*)
    end function c_timer
    subroutine c_region_begin(name) bind(c, name="gpuacct_region_begin")
      import :: c_char
      implicit none
      character(kind=c_char), intent(in) :: name(*)
    end subroutine c_region_begin
    subroutine c_region_end(name) bind(c, name="gpuacct_region_end")
      import :: c_char
      implicit none
      character(kind=c_char), intent(in) :: name(*)
    end subroutine c_region_end
    subroutine c_print_timers(stream) bind(c, name="gpuacct_print_timers")
      import :: c_ptr
      implicit none
      type(c_ptr), value :: stream
    end subroutine c_print_timers
    integer(c_int64_t) function c_event_start(kind, details) bind(c, name="gpuacct_event_start")
      import :: c_int, c_int64_t, details_t
      implicit none
      integer(c_int), value :: kind
      type(details_t), intent(in) :: details
    end function c_event_start
    subroutine c_event_record(kind, details, start, end) bind(c, name="gpuacct_event_record")
      import :: c_int, c_int64_t, details_t
      implicit none
      integer(c_int), value :: kind
      type(details_t), intent(in) :: details
      integer(c_int64_t), value :: start, end
    end subroutine c_event_record
    integer(c_int) function c_trace_enabled(kind) bind(c, name="gpuacct_trace_enabled")
      import :: c_int
      implicit none
      integer(c_int), value :: kind
    end function c_trace_enabled
    type(c_ptr) function c_trace_path() bind(c, name="gpuacct_trace_path")
      import :: c_ptr
      implicit none
    end function c_trace_path
    integer(c_int) function c_trace_flush() bind(c, name="gpuacct_trace_flush")
      import :: c_int
      implicit none
    end function c_trace_flush
    integer(c_int) function c_stats_add(group) bind(c, name="gpuacct_stats_add")
      import :: c_int, group_t
      implicit none
      type(group_t), intent(in) :: group
    end function c_stats_add
    integer(c_int) function c_stats_selected(heading) bind(c, name="gpuacct_stats_selected")
      import :: c_char, c_int
      implicit none
      character(kind=c_char), intent(in) :: heading(*)
    end function c_stats_selected
    integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import :: c_ptr, c_size_t
      implicit none
      type(c_ptr), value :: text
    end function c_strlen
  end interface

contains

  ! Copies a string and a NUL into the caller's buffer, and gives the buffer's address.
  subroutine to_c(text, buffer, address)
    character(*), intent(in), optional :: text
    character(kind=c_char), intent(out), target :: buffer(text_bytes)
    type(c_ptr), intent(out) :: address
    integer :: length, i
    length = 0
    if (present(text)) length = min(len_trim(text), text_bytes - 1)
    do i = 1, length
      buffer(i) = text(i:i)
    end do
    buffer(length + 1) = c_null_char
    address = c_loc(buffer)
  end subroutine to_c

  logical function gpuacct_is_recording()
    gpuacct_is_recording = c_is_recording() /= 0
  end function gpuacct_is_recording

  subroutine gpuacct_set_component(name, rank, size)
    character(*), intent(in) :: name
    integer, intent(in), optional :: rank, size
    call c_set_component(trim(name)//c_null_char, or_minus_one(rank), or_minus_one(size))
  end subroutine gpuacct_set_component

  integer(c_int) function or_minus_one(number)
    integer, intent(in), optional :: number
    or_minus_one = -1
    if (present(number)) or_minus_one = int(number, c_int)
  end function or_minus_one

  integer(gpuacct_timer_t) function gpuacct_timer(name)
    character(*), intent(in) :: name
    gpuacct_timer = c_timer(trim(name)//c_null_char)
  end function gpuacct_timer

  subroutine gpuacct_region_begin(name)
    character(*), intent(in) :: name
    call c_region_begin(trim(name)//c_null_char)
  end subroutine gpuacct_region_begin

  subroutine gpuacct_region_end(name)
    character(*), intent(in) :: name
    call c_region_end(trim(name)//c_null_char)
  end subroutine gpuacct_region_end

  subroutine gpuacct_print_timers()
    use, intrinsic :: iso_fortran_env, only: output_unit
    flush (output_unit)
    call c_print_timers(c_null_ptr)
  end subroutine gpuacct_print_timers

  subroutine fill_details(details, buffer, field, component, grid, date, action, put_index)
    type(details_t), intent(out) :: details
    character(kind=c_char), intent(out), target :: buffer(text_bytes, 5)
    character(*), intent(in), optional :: field, component, grid, date, action
    integer, intent(in), optional :: put_index
    call to_c(field, buffer(:, 1), details%texts(1))
    call to_c(component, buffer(:, 2), details%texts(2))
    call to_c(grid, buffer(:, 3), details%texts(3))
    call to_c(date, buffer(:, 4), details%texts(4))
    call to_c(action, buffer(:, 5), details%texts(5))
    details%put_index = or_minus_one(put_index)
  end subroutine fill_details

  integer(gpuacct_event_t) function gpuacct_event_start(kind, field, component, grid, date, action, put_index)
    integer(c_int), intent(in) :: kind
    character(*), intent(in), optional :: field, component, grid, date, action
    integer, intent(in), optional :: put_index
    character(kind=c_char), target :: buffer(text_bytes, 5)
    type(details_t) :: details
    gpuacct_event_start = 0
    if (.not. gpuacct_trace_enabled(kind)) return
    call fill_details(details, buffer, field, component, grid, date, action, put_index)
    gpuacct_event_start = c_event_start(kind, details)
  end function gpuacct_event_start

  subroutine gpuacct_event_record(kind, start, end, field, component, grid, date, action, put_index)
    integer(c_int), intent(in) :: kind
    integer(gpuacct_time_t), intent(in) :: start, end
    character(*), intent(in), optional :: field, component, grid, date, action
    integer, intent(in), optional :: put_index
    character(kind=c_char), target :: buffer(text_bytes, 5)
    type(details_t) :: details
    call fill_details(details, buffer, field, component, grid, date, action, put_index)
    call c_event_record(kind, details, start, end)
  end subroutine gpuacct_event_record

  logical function gpuacct_trace_enabled(kind)
    integer(c_int), intent(in) :: kind
    gpuacct_trace_enabled = c_trace_enabled(kind) /= 0
  end function gpuacct_trace_enabled

  ! Returns the path of this process's trace file, or an empty string if it has none.
  function gpuacct_trace_path() result(path)
    character(:), allocatable :: path
    character(kind=c_char), pointer :: bytes(:)
    type(c_ptr) :: address
    address = c_trace_path()
    path = ""
    if (.not. c_associated(address)) return
    call c_f_pointer(address, bytes, [c_strlen(address)])
    path = transfer(bytes, repeat(" ", size(bytes)))
  end function gpuacct_trace_path

  subroutine gpuacct_trace_flush(status)
    integer, intent(out), optional :: status
    integer :: outcome
    outcome = c_trace_flush()
    if (present(status)) status = outcome
  end subroutine gpuacct_trace_flush

  elemental integer(c_int64_t) function gpuacct_stats_double(value)
    real(c_double), intent(in) :: value
    gpuacct_stats_double = transfer(value, 0_c_int64_t)
  end function gpuacct_stats_double

  logical function gpuacct_stats_selected(heading)
    character(*), intent(in) :: heading
    gpuacct_stats_selected = c_stats_selected(trim(heading)//c_null_char) /= 0
  end function gpuacct_stats_selected

  ! Adds a statistics group. If `flags` is shorter than `names`, the remaining names have no flags.
  subroutine gpuacct_stats_add(heading, names, flags, callback, status)
    character(*), intent(in) :: heading, names(:)
    integer, intent(in) :: flags(:)
    procedure(gpuacct_stats_callback) :: callback
    integer, intent(out), optional :: status
    character(kind=c_char), target :: buffer(text_bytes, 0:size(names))
    type(c_ptr), target :: texts(0:size(names))
    integer(c_int16_t), target :: bits(size(names) + 1)
    type(callback_t), pointer :: holder
    integer :: i, outcome
    call to_c(heading, buffer(:, 0), texts(size(names)))
    bits = 0
    do i = 1, size(names)
      call to_c(names(i), buffer(:, i), texts(i - 1))
      ! Fortran has no unsigned integers, so the highest of the sixteen flags becomes the sign bit.
      if (i <= size(flags)) bits(i) = int(iand(flags(i), 32767) - iand(flags(i), 32768), c_int16_t)
    end do
    allocate (holder)
    holder%callback => callback
    outcome = c_stats_add(group_t(1, size(names), texts(size(names)), c_loc(texts), c_loc(bits), &
                                  c_funloc(run_callback), c_loc(holder)))
    if (outcome /= 1) deallocate (holder)
    if (present(status)) status = outcome
  end subroutine gpuacct_stats_add

  subroutine run_callback(request) bind(c, name="")
    type(request_t), intent(in) :: request
    type(callback_t), pointer :: holder
    integer(c_int64_t), pointer :: values(:)
    call c_f_pointer(request%context, holder)
    call c_f_pointer(request%values, values, [request%count])
    call holder%callback(values)
  end subroutine run_callback

end module gpuacct
