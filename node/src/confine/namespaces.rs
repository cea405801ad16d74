//! Hides paths under mounts that only the program sees.
//!
//! The kernel also keeps a process in a user namespace from the memory and files of one outside.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{env, io};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Access, access};
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_remount};
use rustix::process::{getegid, geteuid};

use super::Plan;

pub(super) fn enter(Plan { folder, files, kept, .. }: &Plan) -> io::Result<()> {
    let (user, group, working_dir) = (geteuid().as_raw(), getegid().as_raw(), env::current_dir()?);
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;

    // A mount point cannot be renamed. A folder above that could be would take the secrets with it,
    // to where the next turn's mounts miss them.
    let above: BTreeSet<_> =
        files.iter().chain([folder]).flat_map(|path| path.ancestors().skip(1)).collect();
    let is_movable =
        |path: &&Path| path.parent().is_some_and(|it| access(it, Access::WRITE_OK).is_ok());
    for path in above.into_iter().filter(is_movable) {
        mount_bind_recursive(path, path)?;
    }

    let opened = kept.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    mount("a2a-mesh", folder, "tmpfs", MountFlags::empty(), c"mode=700")?;
    for (path, opened) in kept.iter().zip(opened) {
        fs::create_dir_all(path)?;
        mount_bind_recursive(format!("/proc/self/fd/{}", opened.as_raw_fd()), path)?;
    }
    // With no mode, so that a program gets an error and not an empty file.
    let cover = folder.join("hidden");
    File::create(&cover)?.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o0))?;
    for file in files {
        mount_bind(&cover, file)?;
    }
    mount_remount(folder, MountFlags::RDONLY, "")?;
    // The old one lies under the mounts.
    env::set_current_dir(working_dir)
}
