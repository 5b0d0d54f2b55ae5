use std::process::Command;

use gpuacct_format::TimerKind;
use gpuacct_format::rank::RankFile;

use super::program;
use super::recording::Recording;
use crate::support::{GPUACCT, Run};

const IMPLEMENTATIONS: [&str; 2] = ["openmpi", "mpich"];

fn two_ranks(recording: &Recording, implementation: &str, args: &[&str]) -> Vec<RankFile> {
    let mut launcher: Command = recording.command(format!("mpiexec.{implementation}"), &["-n", "2"]);
    if implementation == "openmpi" {
        launcher.args(["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]);
    }
    launcher.args([GPUACCT, "exec", "--mpi", "--"]).args(args).out();
    let files = recording.ranks();
    assert_eq!(files.iter().map(|file| file.process.rank).collect::<Vec<_>>(), [Some(0), Some(1)]);
    files
}

/// Each function, in the order of its first call, with its calls and bytes.
fn outline(file: &RankFile) -> String {
    assert!(file.timers.iter().all(|timer| timer.kind == TimerKind::Mpi && timer.inclusive_ns > 0));
    let each =
        file.timers.iter().map(|timer| format!("{} {} {}", &timer.name[4..], timer.calls, timer.bytes));
    each.collect::<Vec<_>>().join(", ")
}

#[test]
fn c_calls_and_bytes_are_exact() {
    for implementation in IMPLEMENTATIONS {
        let recording = Recording::new();
        recording.command(format!("mpicc.{implementation}"), &[&program("talk.c"), "-o", "talk"]).out();
        let files = two_ranks(&recording, implementation, &["./talk"]);
        for (file, (block, gathered)) in files.iter().zip([(3, 40), (5, 44)]) {
            let expected = format!(
                "Init 1 0, Allreduce 3 2400, Irecv 1 120, Send 2 24, Wait 1 0, Sendrecv 1 16, Allgather 1 16, \
                 Alltoall 1 48, Allgatherv 1 {}, Alltoallv 1 32, Gather 2 {gathered}, Scatterv 1 {}, Comm_split 1 0, \
                 Intercomm_create 1 0, File_open 1 0, File_write_at_all 1 80, File_close 1 0, Ssend 1 0, Finalize 1 0",
                block * 4,
                block * 8
            );
            assert_eq!(outline(file), expected, "{implementation}");
        }
    }
}

#[test]
fn fortran_calls_count_once() {
    let (old, new) = (["-UF08"], ["-DF08"]);
    for (implementation, binding) in IMPLEMENTATIONS.into_iter().flat_map(|name| [(name, old), (name, new)]) {
        let recording = Recording::new();
        recording
            .command(format!("mpif90.{implementation}"), &[&program("talk.F90"), "-o", "talk"])
            .args(binding)
            .out();
        for file in two_ranks(&recording, implementation, &["./talk"]) {
            let expected = "Init 1 0, Allreduce 3 2400, Gather 1 40, Sendrecv 1 32, File_open 1 0, File_close 1 0, \
                            Barrier 1 0, Finalize 1 0";
            assert_eq!(outline(&file), expected, "{implementation} {binding:?}");
        }
        assert!(recording.path("from-fortran").exists());
    }
}

#[test]
fn mpi4py_is_timed() {
    let script = "from mpi4py import MPI\nMPI.COMM_WORLD.Bcast(bytearray(64))\nMPI.COMM_WORLD.Barrier()";
    for file in two_ranks(&Recording::new(), "openmpi", &["/usr/bin/python3", "-c", script]) {
        assert_eq!(outline(&file), "Init_thread 1 0, Bcast 1 64, Barrier 1 0, Finalize 1 0");
    }
}

/// As an extension of Python's loads it. Open MPI lacks the large-count function, and MPICH has it.
#[test]
fn an_mpi_outside_the_global_scope_is_found() {
    let extension = "#include <mpi.h>
        #pragma weak MPI_Bcast_c
        int MPI_Bcast_c(void *, MPI_Count, MPI_Datatype, int, MPI_Comm);
        int talk(void) { int x[5]; return MPI_Init(0, 0) || MPI_Bcast_c(x, 5, MPI_INT, 0, MPI_COMM_WORLD) || MPI_Finalize(); }";
    for implementation in IMPLEMENTATIONS {
        let recording = Recording::new();
        std::fs::write(recording.path("talk.c"), extension).unwrap();
        recording
            .command(format!("mpicc.{implementation}"), &["-shared", "-fPIC", "talk.c", "-o", "talk.so"])
            .out();
        let script = "import ctypes; raise SystemExit(ctypes.CDLL('./talk.so').talk())";
        for file in two_ranks(&recording, implementation, &["/usr/bin/python3", "-c", script]) {
            assert_eq!(outline(&file), "Init 1 0, Bcast 1 20, Finalize 1 0", "{implementation}");
        }
    }
}
