//! A program's process group, which ends when its [`Group`] is dropped.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::Child;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const GRACE_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Group(Pid);

impl Group {
    /// `leader` must have been spawned into a group of its own.
    pub(crate) fn of(leader: &Child) -> Option<Self> {
        Pid::from_raw(leader.id()?.try_into().ok()?).map(Self)
    }

    /// Tells this group from any that has its number later, in this boot or another.
    pub(crate) fn name(&self) -> String {
        name_of(self.0).unwrap_or_default()
    }

    /// The group with this name, if its leader is still running.
    pub(crate) fn find(name: &str) -> Option<Self> {
        let pid = Pid::from_raw(name.split(' ').next()?.parse::<u32>().ok()?.try_into().ok()?)?;
        (name_of(pid)? == name).then(|| Self(pid))
    }

    pub(crate) fn has_members(&self) -> bool {
        test_kill_process_group(self.0).is_ok()
    }

    /// Asks every member to stop, and then insists.
    pub(crate) async fn end(self, leader: &mut Child) {
        let _ = kill_process_group(self.0, Signal::TERM);
        let all_gone = async {
            let _ = leader.wait().await;
            while self.has_members() {
                tokio::time::sleep(GRACE_POLL).await;
            }
        };
        let _ = tokio::time::timeout(GRACE, all_gone).await;
        drop(self);
        let _ = leader.wait().await;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Needs Linux's `/proc`. Elsewhere a group has no name, and is not found again.
fn name_of(pid: Pid) -> Option<String> {
    let pid = pid.as_raw_pid();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The start time is field 22. Field 2, the name, ends in a bracket and may hold anything.
    let started = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?;
    Some(format!("{pid} {started} {}", boot.trim()))
}
