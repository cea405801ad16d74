//! Which agent names each invited node may offer.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;

use super::Membership;

/// Among granted names, it stands for all.
pub const ANY_AGENT: &str = "*";

/// A grant whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Grant {
    pub node: NodeId,
    pub name: String,
    pub agents: Vec<String>,
    pub version: u64,
    /// The bytes to pass on.
    pub signed: Signed,
}

impl Grant {
    /// Two core nodes may pick one version, and then every node must still choose alike.
    fn rank(&self) -> (u64, &[u8]) {
        (self.version, &self.signed.body)
    }
}

/// Equal for equal sets of grants.
pub(super) fn digest<'a>(grants: impl Iterator<Item = &'a Grant>) -> u64 {
    let start = |it: &Grant| it.signed.signature.first_chunk().copied().unwrap_or_default();
    grants.map(start).map(u64::from_be_bytes).fold(0, u64::wrapping_add)
}

impl Membership {
    /// Returns whether it is news.
    pub fn grant(&mut self, grant: Grant) -> bool {
        let is_news = self.grants.get(&grant.node).is_none_or(|known| known.rank() < grant.rank());
        if is_news {
            self.members.touch(grant.node);
            self.grants.insert(grant.node, grant);
        }
        is_news
    }

    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.values()
    }

    /// Whether the invited node with this key and name, whose certificate lists `certified`, may offer `agent`.
    pub fn is_granted(
        &self,
        (node, name): (NodeId, &str),
        certified: &[String],
        agent: &str,
    ) -> bool {
        self.granted((node, name), certified).iter().any(|it| it == agent || it == ANY_AGENT)
    }

    /// All the names that it may offer.
    pub fn granted<'a>(
        &'a self,
        (node, name): (NodeId, &str),
        certified: &'a [String],
    ) -> &'a [String] {
        self.grants.get(&node).filter(|grant| grant.name == name).map_or(certified, |it| &it.agents)
    }
}
