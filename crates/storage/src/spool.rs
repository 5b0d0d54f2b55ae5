//! The spool: a directory on a shared file system, through which nodes hand over records.
//!
//! ```text
//! finished/2026-03-10/0910/JOB,CLUSTER,NODE,START.json.zst   by UTC time of delivery; never changed
//! running/CLUSTER,NODE.json.zst                              a node's running jobs; overwritten
//! damaged/...                                                set aside by a collector
//! collectors/NAME                                            each collector's watermark
//! ```
//!
//! A record file is a zstd-compressed JSON array of records, and appears by rename. That holds
//! for every release, so that an older collector can tell a newer record from a damaged one.

use std::fs::{self, DirEntry, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;
use model::Record;
use nix::unistd::{Gid, Uid, User, setfsgid, setfsuid};
use serde_json::value::RawValue;
use sys::files;

use crate::archive::Delivery;
use crate::sqlite::{StorageError, decompress, pack};

const ENDING: &str = ".json.zst";
/// Keeps a folder to some thousands of files at a million jobs a day.
pub const FOLDER_SECONDS: i64 = 600;

#[derive(Clone)]
pub struct Spool {
    root: PathBuf,
    /// Whom to act as, where the file server does not trust root.
    user: Option<String>,
    ids: OnceLock<(Uid, Gid)>,
    mode: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    /// A record can name any job and any owner, so only a node's word counts.
    #[error("it belongs to uid {0}, who is not root, the spool's owner or `cluster.deliver_as`")]
    Foreign(u32),
    #[error(transparent)]
    StorageError(#[from] StorageError),
}

/// While this lives, the calling thread, and no other, reaches files as another user.
struct FsUidGuard(Uid, Gid);

impl Drop for FsUidGuard {
    fn drop(&mut self) {
        setfsuid(self.0);
        setfsgid(self.1);
    }
}

/// Makes a part of a file's name out of any text.
fn part(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "._-+@[]".contains(c) { c } else { '_' };
    text.chars().take(64).map(safe).collect()
}

/// The entries of a directory that may not exist yet, without hidden ones. Links and pipes are
/// nothing of ours, and are never followed or opened.
fn entries(
    dir: &Path,
    wants_dirs: bool,
) -> io::Result<impl Iterator<Item = io::Result<(String, DirEntry)>> + use<>> {
    let listing = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        listing => Some(listing?),
    };
    let named = move |entry: DirEntry| {
        let is_wanted =
            entry.file_type().is_ok_and(|kind| if wants_dirs { kind.is_dir() } else { kind.is_file() });
        let name = entry.file_name().into_string().ok().filter(|name| is_wanted && !name.starts_with('.'))?;
        Some((name, entry))
    };
    Ok(listing.into_iter().flatten().filter_map(move |entry| entry.map(named).transpose()))
}

impl Spool {
    pub fn new(root: &Path, user: Option<&str>, mode: u32) -> Self {
        Self {
            root: root.to_owned(),
            user: user.map(str::to_owned),
            ids: OnceLock::new(),
            mode: mode & !0o022,
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Looked up once, because a name service can be slow.
    fn deliverer(&self) -> io::Result<Option<(Uid, Gid)>> {
        if let (Some(name), None) = (&self.user, self.ids.get()) {
            let user = User::from_name(name)?
                .ok_or(io::Error::other(format!("`cluster.deliver_as` names no user: {name}")))?;
            self.ids.get_or_init(|| (user.uid, user.gid));
        }
        Ok(self.ids.get().copied())
    }

    /// The spool's own directory must exist. Where a mount has gone, making it would hide
    /// records on the node's disk.
    fn within<T>(&self, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let ids = if Uid::effective().is_root() { self.deliverer()? } else { None };
        let _disguise = ids.map(|(uid, gid)| {
            let gid = setfsgid(gid);
            FsUidGuard(setfsuid(uid), gid)
        });
        self.root.metadata()?;
        act()
    }

    /// Whether records could be delivered, found without leaving anything.
    pub fn check_writable(&self) -> io::Result<()> {
        let dirs = ["", "finished", "running"].map(|name| self.root.join(name));
        // Before Linux 5.8, no access check goes by the user that `within` acts as; only a write does.
        let check = |dir| tempfile::tempfile_in(dir).map(drop);
        self.within(|| dirs.iter().filter(|dir| dir.exists()).try_for_each(check))
    }

    fn write(&self, path: &Path, records: &[Record]) -> io::Result<()> {
        files::replace_durably(path, &pack(&records).map_err(io::Error::other)?, self.mode)
    }

    /// A write that hung may land in a folder that collectors have left behind, so it is repeated.
    pub fn deliver(&self, record: &Record) -> io::Result<()> {
        let (job, start_ms) = (&record.job, record.start.as_millisecond());
        let name =
            format!("{},{},{},{start_ms}{ENDING}", part(&job.job_id), part(&job.cluster), part(&record.node));
        let current = || Timestamp::now().as_second() / FOLDER_SECONDS * FOLDER_SECONDS;
        loop {
            let folder = Timestamp::from_second(current()).map_err(io::Error::other)?;
            let path = self.root.join(folder.strftime("finished/%Y-%m-%d/%H%M").to_string()).join(&name);
            self.within(|| self.write(&path, std::slice::from_ref(record)))?;
            if current() == folder.as_second() {
                return Ok(());
            }
            // Still ours to remove, and a collector may just as well have read it.
            let _ = self.within(|| fs::remove_file(&path));
        }
    }

    /// Replaces what one recorder has running. `writer` tells it from all others.
    pub fn show_running(&self, writer: &[String], records: &[Record]) -> io::Result<()> {
        let name = writer.iter().map(|text| part(text)).collect::<Vec<_>>().join(",");
        let path = self.root.join("running").join(name + ENDING);
        self.within(|| match records {
            [] if path.exists() => fs::remove_file(&path),
            [] => Ok(()),
            _ => self.write(&path, records),
        })
    }

    /// The folders of finished records from a time on, oldest first.
    pub fn folders(&self, since: Timestamp) -> io::Result<Vec<(Timestamp, PathBuf)>> {
        let first_day = since.strftime("%Y-%m-%d").to_string();
        self.within(|| {
            let mut folders = Vec::new();
            for day in entries(&self.root.join("finished"), true)? {
                let (day, dir) = day?;
                for folder in
                    (day >= first_day).then(|| entries(&dir.path(), true)).transpose()?.into_iter().flatten()
                {
                    let (name, dir) = folder?;
                    let time = Timestamp::strptime("%Y-%m-%d %H%M %z", format!("{day} {name} +0000"));
                    folders.extend(time.ok().map(|time| (time, dir.path())));
                }
            }
            folders.sort();
            folders.retain(|(time, _)| *time >= since);
            Ok(folders)
        })
    }

    pub fn running_folder(&self) -> PathBuf {
        self.root.join("running")
    }

    /// The names of a folder's record files, in no order.
    pub fn listing(&self, folder: &Path) -> io::Result<impl Iterator<Item = io::Result<String>> + use<>> {
        let names = self.within(|| entries(folder, false))?.map(|entry| entry.map(|(name, _)| name));
        Ok(names.filter(|name| !name.as_ref().is_ok_and(|name| !name.ends_with(ENDING))))
    }

    pub fn files(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.listing(folder)?.collect()
    }

    pub fn written(&self, file: &Path) -> io::Result<Timestamp> {
        self.within(|| file.symlink_metadata()?.modified()?.try_into().map_err(io::Error::other))
    }

    /// Whether a folder from this time on holds a record of the job.
    pub fn holds(&self, job_id: &str, since: Timestamp) -> io::Result<bool> {
        let start = format!("{},", part(job_id));
        let holds = |(_, folder): &(_, PathBuf)| {
            self.listing(folder)
                .is_ok_and(|names| names.map_while(Result::ok).any(|name| name.starts_with(&start)))
        };
        Ok(self.folders(since)?.iter().any(holds))
    }

    pub fn read(&self, path: &Path) -> Result<Vec<Delivery>, Unread> {
        let read = self.within(|| {
            // The listing's file may have been swapped since.
            let mut file =
                OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
            let owner = file.metadata()?.uid();
            let is_trusted = owner == 0
                || owner == self.root.metadata()?.uid()
                || self.deliverer()?.is_some_and(|(uid, _)| uid.as_raw() == owner);
            if !is_trusted {
                return Ok(Err(Unread::Foreign(owner)));
            }
            let mut packed = Vec::new();
            file.read_to_end(&mut packed)?;
            Ok(Ok(packed))
        });
        let json = decompress(&read.map_err(StorageError::Io)??)?;
        let records: Vec<&RawValue> = serde_json::from_slice(&json).map_err(StorageError::from)?;
        Ok(records.into_iter().map(|record| Delivery::of_json(record.get())).collect::<Result<_, _>>()?)
    }

    /// Returns where the file now is.
    pub fn set_aside(&self, file: &Path) -> io::Result<PathBuf> {
        let relative = file.strip_prefix(&self.root).unwrap_or(file).to_string_lossy().replace('/', "-");
        let aside = self.root.join("damaged").join(relative);
        self.within(|| {
            files::create_dirs(&self.root.join("damaged"))?;
            fs::rename(file, &aside)
        })?;
        Ok(aside)
    }

    /// Says that this collector needs no folder from before the time.
    pub fn publish_watermark(&self, collector: &str, time: Timestamp) -> io::Result<()> {
        let path = self.root.join("collectors").join(part(collector));
        self.within(|| files::replace(&path, format!("{time}\n").as_bytes(), 0o644))
    }

    /// The collector that is furthest behind, and how far it has come.
    pub fn lowest_watermark(&self) -> io::Result<Option<(Timestamp, PathBuf)>> {
        self.within(|| {
            let read = |entry: io::Result<(String, DirEntry)>| {
                let path = entry?.1.path();
                Ok((fs::read_to_string(&path)?.trim().parse().unwrap_or_default(), path))
            };
            let marks: Vec<_> =
                entries(&self.root.join("collectors"), false)?.map(read).collect::<io::Result<_>>()?;
            Ok(marks.into_iter().min())
        })
    }

    pub fn remove(&self, folder: &Path) -> io::Result<()> {
        self.within(|| {
            fs::remove_dir_all(folder)?;
            // The day's directory goes with its last folder.
            let _ = folder.parent().map(fs::remove_dir);
            Ok(())
        })
    }
}
