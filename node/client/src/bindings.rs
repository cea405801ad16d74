//! Prepares a call for a transport, and makes it in that transport's binding.

use a2a_mesh_proto::a2a::Request;
use a2a_mesh_proto::{Binding, Version};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{CallError, Client, Extras, Responses, Transport, grpc, json};

pub(super) async fn open(
    client: &Client,
    transport: &Transport,
    mut request: Request,
    extras: &Extras,
) -> Result<Responses, CallError> {
    request.tenant_mut().clone_from(&transport.tenant);
    if let (Request::Get(get), Version::V03) = (&mut request, transport.version) {
        // To most 0.3 servers, 0 means the whole history.
        get.history_length = get.history_length.map(|length| length.max(1));
    }
    let header = |(name, value): (&String, &String)| {
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    let mut headers: HeaderMap = extras.headers.iter().filter_map(header).collect();
    headers.insert("a2a-version", HeaderValue::from_static(transport.version.name()));
    if let (false, Ok(list)) =
        (extras.extensions.is_empty(), extras.extensions.join(", ").try_into())
    {
        headers.insert(transport.version.extensions_header(), list);
    }
    if let Some(key) = &extras.idempotency_key {
        headers.insert("idempotency-key", key.clone());
    }
    match transport.binding {
        Binding::Grpc => grpc::open(client, transport, &request, headers, extras).await,
        Binding::JsonRpc | Binding::Rest => {
            json::open(client, transport, request, headers, extras).await
        }
    }
}
