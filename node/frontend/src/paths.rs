//! The paths that cards point at, and the other ways to name a target.

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_proto::Error;
use http::request::Parts;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::header;

pub(super) const JSONRPC: &str = "/a2a/jsonrpc";
pub(super) const REST: &str = "/a2a/rest";
pub(super) const KEYS: &str = "/.well-known/jwks.json";

/// gRPC has no path to name a target in, so a tenant or a header may, on any binding.
pub(super) fn with_tenant(in_url: &Target, head: &Parts, tenant: &str) -> Result<Target, Error> {
    let mut target = in_url.clone();
    for name in [tenant, header(head, "a2a-mesh-target")].into_iter().filter(|it| !it.is_empty()) {
        let named = Target::of_tenant(name);
        if target != Target::Default && target != named {
            return Err(Error::invalid(
                "tenant",
                format_args!("{name:?} is not the target that the URL or a2a-mesh-target names"),
            ));
        }
        target = named;
    }
    Ok(target)
}

pub(super) fn base_path(target: &Target) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    match target {
        Target::Default => String::new(),
        Target::Agent(name) => format!("/agents/{name}"),
        Target::Skill(id) => format!("/skills/{}", utf8_percent_encode(id, RESERVED)),
    }
}
