//! Signatures of the real size, which are neither made nor checked.

use a2a_mesh_actors::membership::signatures::{Authority, Sign, Signatures, Signer, Verify};
use a2a_mesh_proto::wire::Signed;

struct Unchecked;

impl Sign for Unchecked {
    fn sign(&self, _: &[u8], _: &[u8]) -> [u8; 64] {
        [0; 64]
    }
}

impl Verify for Unchecked {
    fn is_signed_by(&self, _: Signer, _: &[u8], _: &Signed) -> bool {
        true
    }
}

pub(super) fn signatures() -> Signatures {
    Signatures { key: Box::new(Unchecked), verifier: Box::new(Unchecked) }
}

pub(super) fn authority() -> Authority {
    Authority(Box::new(Unchecked))
}
