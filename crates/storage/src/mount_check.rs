//! Tells a spool from the bare directory that is left in its place while its file system is not mounted.
//!
//! A record written to that directory would be hidden when the mount returns. The directory looks
//! just like a new spool, so a node remembers that it has delivered to the path before, and whether
//! it was a mount point then. A collector's watermark shows that a spool is in use after all.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sys::{dirs, files};

#[derive(Clone)]
pub(crate) struct MountCheck {
    /// Holds the [`LastDelivery`].
    file: PathBuf,
    /// This host's watermark. Its collector writes that into a bare mount point too.
    own_watermark: PathBuf,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct LastDelivery {
    spool: PathBuf,
    was_mount_point: bool,
}

impl MountCheck {
    pub fn new(state_dir: &Path, own_watermark: PathBuf) -> Self {
        Self { file: state_dir.join("last-spool.json"), own_watermark }
    }

    /// What this host knows of the spool at `root`. It is read apart from [`Self::check`], because
    /// the user that may reach the spool may not read the state directory.
    pub fn last_delivery(&self, root: &Path) -> Option<LastDelivery> {
        let last: LastDelivery = serde_json::from_slice(&fs::read(&self.file).ok()?).ok()?;
        (last.spool == root).then_some(last)
    }

    /// Fails if `root` does not seem to be the spool. Returns what to remember after a delivery.
    pub fn check(&self, root: &Path, last: Option<LastDelivery>) -> io::Result<LastDelivery> {
        let is_mount_point = root.metadata()?.dev() != root.join("..").metadata()?.dev();
        let watermarks = || dirs::entries(&root.join("collectors"));
        let has_records = || ["finished", "running"].iter().any(|name| root.join(name).exists());
        let problem = match last {
            _ if is_mount_point => None,
            Some(last) if last.was_mount_point => watermarks()
                .all(|watermark| watermark == self.own_watermark)
                .then_some("it is no longer a mount point"),
            _ if watermarks().next().is_some() => None,
            Some(_) => (!has_records()).then_some("it is empty, though this host has delivered to it"),
            None => fs::read_to_string("/etc/fstab")
                .is_ok_and(|fstab| lists_mount_point(&fstab, root))
                .then_some("it is in /etc/fstab, but is no mount point"),
        };
        match problem {
            Some(why) => Err(io::Error::other(format!("{why}, so its file system seems not to be mounted"))),
            None => Ok(LastDelivery { spool: root.to_owned(), was_mount_point: is_mount_point }),
        }
    }

    /// Notes a delivery. A failure only leaves the next check with less to go on.
    pub fn remember(&self, delivery: LastDelivery) {
        if self.last_delivery(&delivery.spool).as_ref() != Some(&delivery)
            && let Ok(json) = serde_json::to_vec(&delivery)
        {
            let _ = files::replace(&self.file, &json, 0o600);
        }
    }
}

fn lists_mount_point(fstab: &str, dir: &Path) -> bool {
    let entries = fstab.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut points = entries.filter_map(|entry| entry.split_whitespace().nth(1));
    points.any(|point| Path::new(&point.replace(r"\040", " ")) == dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entry_of_fstab_names_a_mount_point() {
        let fstab = "#old:/x /old nfs\nfiler:/spool\t/cluster/gpu\\040acct/ nfs defaults 0 0\n";
        let lists = |dir| lists_mount_point(fstab, Path::new(dir));
        assert_eq!(["/cluster/gpu acct", "/cluster", "/old"].map(lists), [true, false, false]);
    }

    #[test]
    fn a_former_mount_point_is_refused_until_another_hosts_collector_has_read_it() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("spool");
        let check = MountCheck::new(dir.path(), root.join("collectors/n1"));
        check.remember(LastDelivery { spool: root.clone(), was_mount_point: true });
        for (file, is_accepted) in
            [("finished/old", false), ("collectors/n1", false), ("collectors/login1", true)]
        {
            files::replace(&root.join(file), b"", 0o600).unwrap();
            assert_eq!(check.check(&root, check.last_delivery(&root)).is_ok(), is_accepted, "{file}");
        }
    }
}
