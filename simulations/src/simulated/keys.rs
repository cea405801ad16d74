//! Signatures of the real size. Each only names its signer, which nothing in a run can forge.

use a2a_mesh_actors::membership::signatures::{Authority, Sign, Signatures, Signer, Verify};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;

struct Key(Signer);

struct Verifier;

fn name(signer: Signer) -> [u8; 32] {
    if let Signer::Node(node) = signer { node.0 } else { [0; 32] }
}

impl Sign for Key {
    fn sign(&self, _: &[u8], _: &[u8]) -> [u8; 64] {
        let name = name(self.0);
        std::array::from_fn(|at| name[at % name.len()])
    }
}

impl Verify for Verifier {
    fn is_signed_by(&self, signer: Signer, _: &[u8], signed: &Signed) -> bool {
        signed.signature.starts_with(&name(signer))
    }
}

pub(super) fn signatures(node: NodeId) -> Signatures {
    Signatures { key: Box::new(Key(Signer::Node(node))), verifier: Box::new(Verifier) }
}

pub(super) fn authority() -> Authority {
    Authority(vec![Box::new(Key(Signer::Mesh))])
}
