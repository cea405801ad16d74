//! Hides paths with Landlock, which can only allow: so everything beside them is allowed by name.
//!
//! The kernel also keeps a process under Landlock from the memory and files of one outside.

use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope,
};

use super::Plan;

/// The last version to add a right to the contents of files. An older kernel enforces what it has.
const RIGHTS: ABI = ABI::V3;

pub(super) fn enter(plan: &Plan) -> io::Result<()> {
    let mut allowed = Vec::new();
    for path in [Path::new("/")].into_iter().chain(plan.kept.iter().map(|it| &**it)) {
        allow(plan, path.into(), &mut allowed);
    }
    // What cannot be opened has gone, or is out of the program's reach anyway.
    let rule = |(path, rights)| {
        Some(Ok::<_, RulesetError>(PathBeneath::new(PathFd::new(path).ok()?, rights)))
    };
    let restrict = || {
        let rules =
            Ruleset::default().handle_access(AccessFs::from_all(RIGHTS))?.scope(Scope::Signal)?;
        rules.create()?.add_rules(allowed.into_iter().filter_map(rule))?.restrict_self()
    };
    match restrict().map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => {
            Err(io::Error::other("the kernel lacks it, or a container hides it"))
        }
        _ => Ok(()),
    }
}

/// Where the kernel can, keeps the program from signalling any process that it did not start.
pub(super) fn keep_signals_inside() -> io::Result<()> {
    let restrict = || Ruleset::default().scope(Scope::Signal)?.create()?.restrict_self();
    restrict().map(drop).map_err(io::Error::other)
}

/// A right to a folder reaches all that is below it, so one above a hidden path gets next to none.
fn allow(plan: &Plan, path: PathBuf, allowed: &mut Vec<(PathBuf, BitFlags<AccessFs>)>) {
    if path == plan.folder || plan.files.contains(&path) || path.is_symlink() {
        return;
    }
    let is_above_folder = plan.folder.starts_with(&path);
    if !is_above_folder && !plan.files.iter().chain(&plan.way).any(|it| it.starts_with(&path)) {
        let rights =
            if path.is_dir() { AccessFs::from_all(RIGHTS) } else { AccessFs::from_file(RIGHTS) };
        return allowed.push((path, rights));
    }
    for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
        allow(plan, entry.path(), allowed);
    }
    // The names in the data folder are those of other callers' tasks and files.
    allowed.extend((!is_above_folder).then(|| (path, AccessFs::ReadDir.into())));
}
