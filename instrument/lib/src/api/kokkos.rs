//! Kokkos's tool hooks. Kokkos finds them through `KOKKOS_TOOLS_LIBS` or `KOKKOS_PROFILE_LIBRARY`.

use gpuacct_format::TimerKind;

use crate::current::{recorder, with_existing_thread, with_thread};
use crate::names::TimerId;
use crate::system::{CText, guarded};

/// The push/pop scope of Kokkos's regions. No NVTX domain has this handle.
const SCOPE: usize = usize::MAX;

/// Asks Kokkos not to wait for the device around every kernel, which would change what is measured.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_: u32, requires_global_fencing: Option<&mut bool>) {
    if let Some(requires_global_fencing) = requires_global_fencing {
        *requires_global_fencing = false;
    }
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_push_profile_region(name: CText) {
    with_thread(|thread| {
        let timer = thread.timer(TimerKind::Kokkos, name.bytes());
        thread.push(SCOPE, timer)
    });
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_pop_profile_region() {
    with_existing_thread(|thread| thread.pop(SCOPE));
}

macro_rules! kernels {
    ($($begin:ident $end:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $begin(name: CText, _device: u32, kernel: Option<&mut u64>) {
            let Some(kernel) = kernel else { return };
            *kernel = with_thread(|thread| {
                let timer = thread.timer(TimerKind::Kokkos, name.bytes());
                thread.start(timer);
                timer.0.into()
            });
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end(kernel: u64) {
            with_existing_thread(|thread| thread.stop(TimerId(kernel as u32)));
        }
    )*};
}

kernels! {
    kokkosp_begin_parallel_for kokkosp_end_parallel_for
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_create_profile_section(name: CText, section: Option<&mut TimerId>) {
    if let Some(section) = section {
        *section = guarded(|| recorder().timer(TimerKind::Kokkos, name.bytes()));
    }
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_start_profile_section(section: TimerId) {
    with_thread(|thread| thread.start(section));
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_stop_profile_section(section: TimerId) {
    with_existing_thread(|thread| thread.stop(section));
}
