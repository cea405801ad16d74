//! Hides paths under mounts that only the program sees.
//!
//! The kernel also keeps a process in a user namespace from the memory and files of one outside.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Access, Mode, OFlags, access, open};
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_remount};
use rustix::process::{getegid, geteuid};

use super::Plan;

pub(super) fn enter(Plan { folder, files, kept, way, .. }: &Plan) -> io::Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    let working_dir = env::current_dir()?;
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;

    // A mount point can be neither renamed nor deleted.
    let is_movable =
        |path: &&PathBuf| path.parent().is_some_and(|it| access(it, Access::WRITE_OK).is_ok());
    for path in way.iter().filter(is_movable) {
        let entry = Entry::open(path)?;
        mount_bind_recursive(entry.path(), entry.path())?;
    }

    let opened = kept.iter().map(|it| Entry::open(it)).collect::<io::Result<Vec<_>>>()?;
    let cover = covering(folder, || {
        // With no mode, so that a program gets an error and not an empty file.
        let cover = folder.join("cover");
        File::options().write(true).create_new(true).mode(0o0).open(&cover)?;
        Entry::open(&cover)
    })?;
    covering(folder, || kept.iter().try_for_each(fs::create_dir_all))?;
    for (path, opened) in kept.iter().zip(opened) {
        mount_bind_recursive(opened.path(), path)?;
    }
    for file in files {
        mount_bind(cover.path(), file)?;
    }
    // The old one lies under the mounts.
    env::set_current_dir(working_dir)
}

/// Puts an empty folder over `folder`, which is read-only once `furnish` has had it.
fn covering<T>(folder: &Path, furnish: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    mount("a2a-mesh", folder, "tmpfs", MountFlags::empty(), c"mode=700")?;
    let furnished = furnish()?;
    mount_remount(folder, MountFlags::RDONLY, "")?;
    Ok(furnished)
}

/// Names an entry for a mount, even once it is covered, and a link as itself.
struct Entry(OwnedFd);

impl Entry {
    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }
}
