//! Kokkos's tool hooks. It finds them through `KOKKOS_TOOLS_LIBS` or `KOKKOS_PROFILE_LIBRARY`.

use gpuacct_format::TimerKind;

use crate::names::TimerId;
use crate::system::{Text, guarded, recorder, with_known_thread, with_thread};

/// No NVTX domain has this handle.
const SCOPE: usize = usize::MAX;

/// Kokkos would otherwise wait for the device around every kernel, and change what is measured.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_: u32, requires_global_fencing: Option<&mut bool>) {
    if let Some(requires_global_fencing) = requires_global_fencing {
        *requires_global_fencing = false;
    }
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_push_profile_region(name: Text) {
    with_thread(|thread| {
        let timer = thread.timer(TimerKind::Kokkos, name.bytes());
        thread.push(SCOPE, timer)
    });
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_pop_profile_region() {
    with_known_thread(|thread| thread.pop(SCOPE));
}

macro_rules! kernels {
    ($($begin:ident $end:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $begin(name: Text, _device: u32, kernel: Option<&mut u64>) {
            let Some(kernel) = kernel else { return };
            *kernel = with_thread(|thread| {
                let timer = thread.timer(TimerKind::Kokkos, name.bytes());
                thread.start(timer);
                timer.0.into()
            });
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end(kernel: u64) {
            with_known_thread(|thread| thread.stop(TimerId(kernel as u32)));
        }
    )*};
}

kernels! {
    kokkosp_begin_parallel_for kokkosp_end_parallel_for
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_create_profile_section(name: Text, section: Option<&mut TimerId>) {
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
    with_known_thread(|thread| thread.stop(section));
}
