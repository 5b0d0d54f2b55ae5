//! The directories that the sampler writes to.

use std::path::{Path, PathBuf};

use model::metrics::human;
use nix::sys::statvfs::statvfs;
use storage::{sqlite, store};

use super::CheckContext;
use super::access::{self, check_private, check_trusted, check_writable, nearest_existing};
use super::context::Age;
use super::finding::{fault, note, ok, warning};

/// SQLite's shared memory does not work on these.
const SHARED_FILE_SYSTEMS: [&str; 9] =
    ["nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "wekafs"];
/// Below this, the next save may fail.
const LEAST_ROOM: u64 = 1 << 20;
/// Below this, some days of raw readings may not fit.
const COMFORTABLE_ROOM: u64 = 128 << 20;

pub fn check(context: &CheckContext) {
    check_state(context);
    check_runtime(context);
    let config = &context.config;
    let outputs = [
        ("reports.dir", &config.reports.dir),
        ("prometheus.dcgm_mapping_dir", &config.prometheus.dcgm_mapping_dir),
    ];
    for (key, dir) in outputs.into_iter().filter(|_| context.may_run_jobs()) {
        if let Some(dir) = dir.as_ref().filter(|dir| check_output(context, key, dir)) {
            describe(context, key, dir);
        }
    }
    if let Some(file) = &config.cluster.password_file {
        check_private(file);
    }
}

fn describe(context: &CheckContext, key: &str, dir: &Path) {
    let state = match (dir.exists(), context.is_admin()) {
        (true, true) => "can be written",
        (true, false) => "exists",
        (false, _) => "will be made when it is needed",
    };
    ok(format!("`{key}` {} {state}", dir.display()));
}

fn check_state(context: &CheckContext) {
    let dir = &context.config.state_dir;
    if !check_writable(context, "state_dir", dir) {
        return;
    }
    let mut is_sound = check_trusted(dir) & check_room(dir, COMFORTABLE_ROOM);
    for file in sqlite::files(&store::path(dir)).into_iter().chain([dir.join("gpuacct.log")]) {
        is_sound &= check_private(&file);
    }
    match mount_of(context, dir) {
        Some((_, kind)) if SHARED_FILE_SYSTEMS.contains(&kind.as_str()) => fault(
            format!("{} is on {kind}, where SQLite is not safe", dir.display()),
            "Set `state_dir` to a local disk or a tmpfs, and share records through `cluster.deliver_to`",
        ),
        _ if is_sound => describe(context, "state_dir", dir),
        _ => {}
    }
}

fn check_runtime(context: &CheckContext) {
    let dir = &context.config.runtime_dir;
    if !context.may_run_jobs() || !check_writable(context, "runtime_dir", dir) {
        return;
    }
    let ranks = dir.join("ranks");
    let is_private = check_private(&dir.join("inbox")) & check_private(&dir.join("sampler.sock"));
    if is_private & check_trusted(dir) & check_trusted(&ranks) & check_room(dir, LEAST_ROOM) {
        describe(context, "runtime_dir", dir);
    }
    if context.config.instrumentation
        && mount_of(context, &ranks).is_none_or(|(point, _)| !point.ends_with("ranks"))
    {
        note(format!(
            "jobs can write under {}, on the runtime directory's file system. For untrusted users, mount a \
             tmpfs of limited size there, or set `instrumentation = false`",
            ranks.display()
        ));
    }
}

fn check_output(context: &CheckContext, key: &str, dir: &Path) -> bool {
    let is_writable = check_writable(context, key, dir);
    let is_open = is_writable && access::mode(dir).is_some_and(|mode| mode & 0o002 != 0);
    if is_open {
        let name = dir.display();
        warning(format!("any user can put files of their own in {name}"), format!("chmod o-w {name}"));
    }
    is_writable && check_room(dir, LEAST_ROOM) && !is_open
}

fn check_room(dir: &Path, wanted: u64) -> bool {
    let Ok(disk) = statvfs(nearest_existing(dir)) else {
        return true;
    };
    let has_inodes = disk.files() == 0 || disk.files_free() > 0;
    let room = if has_inodes { disk.blocks_free().saturating_mul(disk.fragment_size()) } else { 0 };
    if room < wanted {
        let message = format!("{} has room for {}", dir.display(), human::bytes(room as f64));
        let say = if room < LEAST_ROOM { fault } else { warning };
        say(message, "Free some of its file system");
    }
    room >= wanted
}

/// The mount point and the type of the file system that a path is on, or would be made on.
fn mount_of(context: &CheckContext, path: &Path) -> Option<(PathBuf, String)> {
    let path = nearest_existing(path).canonicalize().ok()?;
    let table = std::fs::read(context.config.host.proc_root.join("mounts")).ok()?;
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((PathBuf::from(fields.next()?.replace(r"\040", " ")), fields.next()?.to_owned()))
    });
    mounts.filter(|(point, _)| path.starts_with(point)).max_by_key(|(point, _)| point.components().count())
}

pub fn check_textfile(context: &CheckContext) {
    let Some(dir) = &context.config.prometheus.textfile_dir else {
        return note("`prometheus.textfile_dir` is not set, so no textfile is written");
    };
    if !context.may_run_jobs() {
        return note("only compute nodes write a textfile");
    }
    if !check_output(context, "prometheus.textfile_dir", dir) {
        return;
    }
    let (name, file) = (dir.display(), dir.join("gpuacct.prom"));
    match (access::mode(&file), Age::of_file(&file)) {
        _ if !dir.exists() => warning(
            format!("{name} does not exist, so node_exporter is unlikely to be reading it"),
            "Set `prometheus.textfile_dir` to node_exporter's --collector.textfile.directory",
        ),
        (Some(mode), _) if mode & 0o004 == 0 => warning(
            format!("{} has mode {mode:04o}, so node_exporter may not read it", file.display()),
            format!("Remove the file, and see what else changes modes in {name}"),
        ),
        (_, Some(age)) => ok(format!("{} was written {age} ago", file.display())),
        (_, None) => describe(context, "prometheus.textfile_dir", dir),
    }
}
