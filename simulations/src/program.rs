//! Finds the binaries that real runs start.

use std::path::{Path, PathBuf};

/// The one that the user has `given`, or else the one beside this program or on the `PATH`.
pub(crate) fn find(name: &str, given: Option<&Path>) -> Option<PathBuf> {
    let beside = std::env::current_exe().ok()?.with_file_name(name);
    match given {
        Some(given) => which::which(given),
        None => which::which(beside).or_else(|_| which::which(name)),
    }
    .ok()
}
