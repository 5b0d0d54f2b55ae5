//! NVTX, Kokkos, PSM2 and Fortran.

use std::fs;

use gpuacct_format::rank::Value;
use gpuacct_format::{EventKind, TimerKind};

use super::recording::{Recording, calls, quietly, statistic, timer};
use super::{program, source};
use crate::python;
use crate::support::{Run, assert_has, instrument};

#[test]
fn the_python_example_gets_its_nvtx_ranges() {
    let recording = Recording::new();
    python::install(&["nvtx==0.2.17"], &recording.path("python"));
    let train = || {
        let mut command = recording.exec(&["/usr/bin/python3", &source("instrument/examples/train.py")]);
        command.env("PYTHONPATH", "python");
        command
    };
    quietly(train().env_remove("GPUACCT_RANK_DIR"));
    quietly(&mut train());
    let file = recording.rank();
    assert_eq!(calls(&file), [("data:load", 3), ("epoch", 3), ("step", 3)]);
    let [epoch, load, step] = ["epoch", "data:load", "step"].map(|name| timer(&file.timers, name));
    assert!(epoch.kind == TimerKind::Nvtx && step.inclusive_ns >= 150_000_000);
    assert_eq!(epoch.inclusive_ns, epoch.exclusive_ns + load.inclusive_ns + step.inclusive_ns);
}

#[test]
fn nvtx_from_c_has_domains_wide_strings_and_free_ranges() {
    let recording = Recording::new();
    python::install(&["nvidia-nvtx-cu12==12.9.79"], &recording.path("python"));
    let flags = ["-Ipython/nvidia/nvtx/include", "-o", "ranges", "-pthread", "-ldl"];
    recording.command("cc", &[&program("ranges.c")]).args(flags).out();
    quietly(&mut recording.exec(&["--trace", "./ranges"]));
    let file = recording.rank();
    let expected = [
        ("NCCL:ncclAllReduce", 1),
        ("aten::add", 2),
        ("größe", 1),
        ("never ended", 1),
        ("prefetch", 1),
        ("step", 1),
    ];
    assert_eq!(calls(&file), expected);
    assert!(timer(&file.timers, "prefetch").inclusive_ns > 0);
    let stack: Vec<_> = file.threads[0].stack.iter().map(|open| &file.timers[open.timer].name).collect();
    assert_eq!(stack, ["NCCL:ncclAllReduce"]);
    assert_eq!(file.open_events.iter().map(|event| &event.field).collect::<Vec<_>>(), ["never ended"]);
    let (finished, open): (Vec<_>, Vec<_>) =
        recording.trace().1.into_iter().partition(|event| event.end_ns.is_some());
    assert_eq!((finished.len(), open.len()), (5, 2));
}

#[test]
fn kokkos_regions_sections_and_kernels_nest() {
    let recording = Recording::new();
    let flags = ["-I/usr/include/trilinos", "-o", "kernels", "-ltrilinos_kokkoscore"];
    recording.command("g++", &[&program("kernels.cpp")]).args(flags).out();
    // Debian's Kokkos is 3.4, which knows only the variable's old name.
    recording.exec(&["sh", "-c", "KOKKOS_PROFILE_LIBRARY=$KOKKOS_TOOLS_LIBS exec ./kernels"]).out();
    let file = recording.rank();
    assert_eq!(calls(&file), [("fill", 3), ("prefix", 1), ("section", 1), ("solve", 1), ("sum", 1)]);
    assert!(file.timers.iter().all(|timer| timer.kind == TimerKind::Kokkos));
    let exclusive: u64 = file.timers.iter().map(|timer| timer.exclusive_ns).sum();
    assert_eq!(timer(&file.timers, "section").inclusive_ns, exclusive);
}

#[test]
fn psm2_takes_the_library_for_its_launcher() {
    let recording = Recording::new();
    let flags =
        ["-o", "psm2", "-rdynamic", "-Wl,-u,psmi_stats_register", "-l:libpsm2.a", "-lnuma", "-pthread"];
    recording.command("cc", &[&program("psm2.c")]).args(flags).args(instrument::link_flags()).out();
    quietly(recording.command("./psm2", &[]).env("GPUACCT_STATS", "mq+memory"));
    let file = recording.rank();
    assert_eq!(file.groups.len(), 2, "{file:#?}");
    assert_eq!(statistic(&file, "Eager count sent"), Value::Integer(10));
    assert_eq!(statistic(&file, "Eager bytes sent"), Value::Integer(1000));
    assert_eq!(statistic(&file, "Rendezvous count sent"), Value::Integer(0));
}

/// As the example's own comment builds it, through the pkg-config file.
fn build_fortran(recording: &Recording, file: &str) {
    let template = fs::read_to_string(source("instrument/gpuacct.pc.in")).unwrap();
    let filled = template.replace("@LIBDIR@", instrument::library_dir().to_str().unwrap());
    let filled = filled.replace("@INCLUDEDIR@", instrument::include_dir().to_str().unwrap());
    fs::write(recording.path("gpuacct.pc"), filled.replace("@VERSION@", "1")).unwrap();
    let script = r#"gfortran -std=f2003 -O2 -Wall -Werror $(pkg-config --variable=fortran_module gpuacct) "$0" \
        $(pkg-config --libs gpuacct) -o fortran"#;
    recording.command("sh", &["-c", script, file]).env("PKG_CONFIG_PATH", ".").out();
}

#[test]
fn the_fortran_example_traces() {
    let recording = Recording::new();
    build_fortran(&recording, &source("instrument/examples/coupled.f90"));
    let output = quietly(recording.command("./fortran", &[]).env("GPUACCT_TRACE", "regions"));
    assert_eq!(
        output,
        format!("The events are in {}\n", recording.files_in("gpuacct-trace/no-job")[0].display())
    );
    let (process, events) = recording.trace();
    assert_eq!((process.component.as_deref(), process.rank, process.size), (Some("ocean"), Some(0), Some(1)));
    let kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
    assert_eq!(
        kinds,
        [vec![EventKind::Init], [EventKind::AsyncGet, EventKind::Region, EventKind::Put].repeat(3)].concat()
    );
    let (get, put) = (&events[7], &events[9]);
    assert_eq!((&*get.field, &*get.component, get.put_index), ("wind", "atmosphere", None));
    assert_eq!(
        (&*put.grid, &*put.date, &*put.action, put.put_index),
        ("tripolar", "2026-01-03", "coupling", Some(3))
    );
}

#[test]
fn fortran_has_timers_and_statistics() {
    let recording = Recording::new();
    build_fortran(&recording, &program("module.f90"));
    let output = quietly(recording.command("./fortran", &[]).env("PMI_RANK", "2"));
    assert!(output.starts_with("0\nTimers of ice rank 2\n"), "{output}");
    assert_has(&output, " 12  padded\n");
    let file = recording.rank();
    let rows: Vec<_> =
        file.groups[0].statistics.iter().map(|row| (&*row.name, row.flags, row.value)).collect();
    assert_eq!(
        rows,
        [
            ("rows", 0xf000, Value::Integer(3)),
            ("residual", 1, Value::Double(0.5)),
            ("untold", 0, Value::Missing)
        ]
    );
}
