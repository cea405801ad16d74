//! How a node finds out where keys, conversations and tasks are, which follows from its kind of store.

use std::sync::Arc;

use crate::lease::Lease;
use crate::locate::Locator;

#[derive(Clone)]
pub(crate) enum Lookup {
    /// Each node has its own store, and asks the keepers.
    Keepers(Arc<Locator>),
    /// The store knows.
    Shared(Arc<Lease>),
}

impl Lookup {
    pub(crate) fn keepers(&self) -> Option<&Arc<Locator>> {
        if let Self::Keepers(locator) = self { Some(locator) } else { None }
    }

    pub(crate) fn lease(&self) -> Option<&Arc<Lease>> {
        if let Self::Shared(lease) = self { Some(lease) } else { None }
    }
}
