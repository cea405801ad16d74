//! An invited node's side: it trades its token for a certificate once, and keeps that.

use std::io;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Admission, Hello, Invite, Welcome};
use anyhow::{Context, anyhow};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::SigningKey;
use futures::FutureExt;
use libp2p::core::Endpoint;
use libp2p::core::transport::{DialOpts, PortUse};
use libp2p::{Multiaddr, Transport};
use prost::Message;
use sha2::{Digest, Sha256};

use super::identity::{Identity, Untrusted, keypair, peer_id};
use super::{gate, transport};
use crate::data_dir::{ADMISSION_FILE as FILE, DataDir};
use crate::http_client::root_cause;

const PREFIX: &str = "a2am1_";
/// Tells a token that was cut or mistyped from one that the issuer does not know.
const CHECKSUM_BYTES: usize = 4;
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) fn token_of(invite: &Invite) -> String {
    let body = invite.encode_to_vec();
    format!(
        "{PREFIX}{}",
        URL_SAFE_NO_PAD.encode([&body, &Sha256::digest(&body)[..CHECKSUM_BYTES]].concat())
    )
}

/// Mail and chat programs wrap long lines, so white space is ignored.
fn invite_in(token: &str) -> Option<Invite> {
    let bytes = URL_SAFE_NO_PAD
        .decode(token.split_whitespace().collect::<String>().strip_prefix(PREFIX)?)
        .ok()?;
    let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    Invite::decode(body).ok().filter(|_| Sha256::digest(body).starts_with(checksum))
}

impl Identity {
    /// The identity that the data folder holds, after `token` is redeemed if it is a new one.
    pub(crate) async fn invited(
        key: &SigningKey,
        data_dir: &DataDir,
        token: Option<&str>,
    ) -> anyhow::Result<Option<Self>> {
        let damaged = || {
            format!(
                "the file {FILE} in the data folder is damaged; remove it, and join with a new invite"
            )
        };
        let stored = data_dir
            .read(FILE)?
            .map(|bytes| Admission::decode(&*bytes))
            .transpose()
            .with_context(damaged)?;
        let invite = token
            .map(|token| {
                invite_in(token).context("--join: this is not a whole invite; copy it again")
            })
            .transpose()?;
        let Some(invite) =
            invite.filter(|new| stored.as_ref().is_none_or(|old| old.invite.as_ref() != Some(new)))
        else {
            return stored
                .map(|admission| Self::admitted(key, admission).with_context(damaged))
                .transpose();
        };
        let asked = tokio::time::timeout(JOIN_TIMEOUT, ask_issuer(key, &invite)).await;
        let welcome = asked.unwrap_or_else(|_| Err(anyhow!("no answer in {JOIN_TIMEOUT:?}"))).map_err(|error| {
            let (addresses, cause) = (invite.addresses.join(", "), root_cause(error.as_ref()));
            anyhow!("cannot reach the inviting node at {addresses}: {cause}; check that it runs and that its mesh port is open")
        })?;
        let refused = || {
            let is_revoked = welcome.refusal == Untrusted::Revoked.to_string();
            let cure =
                if is_revoked { "join with an empty data folder" } else { "ask for a new invite" };
            anyhow!("the inviting node refuses this one, because {}; {cure}", welcome.refusal)
        };
        let admission = Admission {
            certificate: Some(welcome.certificate.clone().ok_or_else(refused)?),
            invite: Some(invite),
        };
        let identity = Self::admitted(key, admission.clone())
            .context("the inviting node's mesh is not the invite's")?;
        data_dir.write(FILE, &admission.encode_to_vec()).context("cannot store the certificate")?;
        Ok(Some(identity))
    }
}

/// The secret goes only to the key that the token names.
async fn ask_issuer(key: &SigningKey, invite: &Invite) -> anyhow::Result<Welcome> {
    let issuer =
        NodeId::from_slice(&invite.issuer).and_then(peer_id).context("the invite names no node")?;
    let mut transport = transport::encrypted(&keypair(key)?, None)?;
    let addresses = invite
        .addresses
        .iter()
        .filter_map(|it| it.parse::<Multiaddr>().ok()?.with_p2p(issuer).ok());
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let mut dials: Vec<_> =
        addresses.filter_map(|address| transport.dial(address, options).ok()).collect();
    dials.insert(0, std::future::ready(Err(io::Error::other("it has no usable address"))).boxed());
    let ((_, muxer), _) = futures::future::select_ok(dials).await?;
    Ok(gate::present(muxer, &Hello { invite: invite.secret.clone(), ..Hello::default() }).await?)
}
