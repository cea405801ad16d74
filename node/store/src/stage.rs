//! The values of the column `tasks.stage`. They are stored, so they never change.

pub(super) const ACTIVE: u8 = 0;
pub(super) const INTERRUPTED: u8 = 1;
pub(super) const ENDED: u8 = 2;
