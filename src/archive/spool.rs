//! The spool: a directory on a shared file system, through which nodes hand over records.
//!
//! ```text
//! finished/2026-03-10/0910/JOB,CLUSTER,NODE,START.json.zst   by UTC time of delivery; never changed
//! running/CLUSTER,NODE.json.zst                              a node's running jobs; overwritten
//! damaged/...                                                set aside by a collector
//! collectors/NAME                                            each collector's watermark
//! ```
//!
//! A record file is a zstd-compressed JSON array of records, and appears by rename.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, Gid, Uid, User, faccessat, setfsgid, setfsuid};
use serde::Deserialize;

use crate::database::{Fault, decompress, pack};
use crate::files;
use crate::summary::{RECORD_VERSION, Record};

const ENDING: &str = ".json.zst";
/// Keeps a folder to some thousands of files at a million jobs a day.
pub const FOLDER_SECONDS: i64 = 600;

#[derive(Clone)]
pub struct Spool {
    root: PathBuf,
    /// Whom to act as, where the file server does not trust root.
    user: Option<String>,
    mode: u32,
}

/// While this lives, the calling thread, and no other, reaches files as another user.
struct Disguise(Uid, Gid);

impl Drop for Disguise {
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

/// The entries of a directory that may not exist yet, without hidden ones, in order.
fn entries(dir: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let listing = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing?,
    };
    let named = listing
        .map(|entry| entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())));
    let mut entries: Vec<_> = named.collect::<io::Result<_>>()?;
    entries.retain(|(name, _)| !name.starts_with('.'));
    entries.sort();
    Ok(entries)
}

impl Spool {
    pub fn new(root: &Path, user: Option<&str>, mode: u32) -> Self {
        Self { root: root.to_owned(), user: user.map(str::to_owned), mode }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The spool's own directory must exist. Where a mount has gone, making it would hide
    /// records on the node's disk.
    fn within<T>(&self, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let user = self.user.as_deref().filter(|_| Uid::effective().is_root()).map(|name| {
            User::from_name(name)?
                .ok_or(io::Error::other(format!("`cluster.deliver_as` names no user: {name}")))
        });
        let _disguise = user.transpose()?.map(|user| {
            let gid = setfsgid(user.gid);
            Disguise(setfsuid(user.uid), gid)
        });
        self.root.metadata()?;
        act()
    }

    /// Whether records could be delivered, found without writing anything.
    pub fn check_writable(&self) -> io::Result<()> {
        let dirs = ["", "finished", "running"].map(|name| self.root.join(name));
        // Unlike access(2), this goes by the user that `within` acts as.
        let check =
            |dir| faccessat(AT_FDCWD, dir, AccessFlags::W_OK | AccessFlags::X_OK, AtFlags::AT_EACCESS);
        self.within(|| Ok(dirs.iter().filter(|dir| dir.exists()).try_for_each(check)?))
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
            for (day, dir) in entries(&self.root.join("finished"))?
                .into_iter()
                .filter(|(day, dir)| *day >= first_day && dir.is_dir())
            {
                let time = |name| Timestamp::strptime("%Y-%m-%d %H%M %z", format!("{day} {name} +0000")).ok();
                folders.extend(entries(&dir)?.into_iter().filter_map(|(name, dir)| Some((time(name)?, dir))));
            }
            folders.retain(|(time, _)| *time >= since);
            Ok(folders)
        })
    }

    pub fn running_folder(&self) -> PathBuf {
        self.root.join("running")
    }

    /// The names of a folder's record files.
    pub fn files(&self, folder: &Path) -> io::Result<Vec<String>> {
        let names = self.within(|| entries(folder))?.into_iter().map(|(name, _)| name);
        Ok(names.filter(|name| name.ends_with(ENDING)).collect())
    }

    /// Whether a folder from this time on holds a record of the job.
    pub fn holds(&self, job_id: &str, since: Timestamp) -> io::Result<bool> {
        let start = format!("{},", part(job_id));
        let holds = |(_, folder): &(_, PathBuf)| {
            self.files(folder).is_ok_and(|names| names.iter().any(|name| name.starts_with(&start)))
        };
        Ok(self.folders(since)?.iter().any(holds))
    }

    pub fn read(&self, file: &Path) -> Result<Vec<Record>, Fault> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let json = decompress(&self.within(|| fs::read(file))?)?;
        let records = serde_json::from_slice::<Vec<Record>>(&json);
        let newest = match &records {
            Ok(records) => records.iter().map(|record| record.version).max(),
            Err(_) => {
                serde_json::from_slice::<Vec<Versioned>>(&json)?.iter().map(|record| record.version).max()
            }
        };
        match newest.filter(|found| *found > RECORD_VERSION) {
            Some(found) => Err(Fault::Newer { found, known: RECORD_VERSION }),
            None => Ok(records?),
        }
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
            let read = |(_, path): (_, PathBuf)| {
                Ok((fs::read_to_string(&path)?.trim().parse().unwrap_or_default(), path))
            };
            let marks: Vec<_> =
                entries(&self.root.join("collectors"))?.into_iter().map(read).collect::<io::Result<_>>()?;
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
