//! Giving up root for good.

use std::ffi::CString;
use std::io;

use nix::unistd::{Gid, Uid, User, initgroups, setgroups, setresgid, setresuid};

pub const NOBODY: u32 = 65_534;

/// Takes on a user's IDs and groups. A user whom this host does not know gets the group `nobody` alone.
pub fn become_user(uid: Uid) -> io::Result<()> {
    let user = User::from_uid(uid)?;
    let gid = user.as_ref().map_or(Gid::from_raw(NOBODY), |user| user.gid);
    match user {
        Some(user) => initgroups(&CString::new(user.name)?, gid)?,
        None => setgroups(&[])?,
    }
    setresgid(gid, gid, gid)?;
    Ok(setresuid(uid, uid, uid)?)
}
