//! An invited node's side: it trades its token for a certificate once, and keeps that.

use std::io;
use std::time::Duration;

use a2a_mesh_actors::membership::signatures::Untrusted;
use a2a_mesh_common::data_dir::{ADMISSION_FILE as FILE, DataDir, DataDirError};
use a2a_mesh_common::http_client::root_cause;
use a2a_mesh_proto::wire::{self, Admission, Exclusion, Hello, Invite, Welcome};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::SigningKey;
use futures::FutureExt;
use futures::future::BoxFuture;
use libp2p::core::Endpoint;
use libp2p::core::transport::{DialOpts, PortUse};
use libp2p::{Multiaddr, Transport};
use prost::Message;
use sha2::{Digest, Sha256};

use super::keys::{Keys, keypair, node_id};
use super::{handshake, transport};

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

/// Where the node that has `token` will look for the mesh.
pub fn addresses_in(token: &str) -> Vec<Multiaddr> {
    invite_in(token).unwrap_or_default().addresses.iter().filter_map(|it| it.parse().ok()).collect()
}

/// Mail and chat programs wrap long lines, so white space is ignored.
fn invite_in(token: &str) -> Option<Invite> {
    let bytes = URL_SAFE_NO_PAD
        .decode(token.split_whitespace().collect::<String>().strip_prefix(PREFIX)?)
        .ok()?;
    let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    Invite::decode(body).ok().filter(|_| Sha256::digest(body).starts_with(checksum))
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("the file {FILE} in the data folder is damaged; remove it, and join with a new invite")]
    Damaged,
    #[error("--join: this is not a whole invite; copy it again")]
    BadToken,
    #[error(
        "cannot reach the inviting node at {addresses}: {cause}; check that it runs and that its mesh port is open"
    )]
    Unreachable { addresses: String, cause: String },
    #[error("the inviting node refuses this one, because {0}; join with an empty data folder")]
    Revoked(String),
    #[error("the inviting node refuses this one, because {0}; ask for a new invite")]
    Refused(String),
    #[error("the inviting node's mesh is not the invite's: {0}")]
    OtherMesh(Untrusted),
}

impl Keys {
    /// The keys that the data folder holds, after `token` is redeemed if it is a new one. `host` is
    /// the node's own name.
    pub async fn invited(
        key: &SigningKey,
        data_dir: &DataDir,
        token: Option<&str>,
        host: &str,
    ) -> Result<Option<Self>, JoinError> {
        let stored = data_dir.read(FILE)?.map(|bytes| Admission::decode(&*bytes)).transpose();
        let stored = stored.map_err(|_| JoinError::Damaged)?;
        let invite = token.map(|token| invite_in(token).ok_or(JoinError::BadToken)).transpose()?;
        let is_new =
            |new: &Invite| stored.as_ref().is_none_or(|old| old.invite.as_ref() != Some(new));
        let Some(invite) = invite.filter(is_new) else {
            let keys = stored.map(|admission| Self::admitted(key, admission)).transpose();
            return keys.map_err(|_| JoinError::Damaged);
        };
        let welcome = match tokio::time::timeout(JOIN_TIMEOUT, ask_issuer(key, &invite, host)).await
        {
            Ok(asked) => asked.map_err(|error| root_cause(&*error)),
            Err(_) => Err(format!("no answer in {JOIN_TIMEOUT:?}")),
        };
        let welcome = welcome.map_err(|cause| JoinError::Unreachable {
            addresses: invite.addresses.join(", "),
            cause,
        })?;
        if welcome.exclusion() == Exclusion::Revoked {
            return Err(JoinError::Revoked(welcome.refusal));
        }
        let certificate = welcome.certificate.ok_or(JoinError::Refused(welcome.refusal))?;
        let admission = Admission {
            certificate: Some(certificate),
            invite: Some(invite),
            mesh_keys: Vec::new(),
        };
        let keys = Self::admitted(key, admission.clone()).map_err(JoinError::OtherMesh)?;
        data_dir.write(FILE, &admission.encode_to_vec())?;
        Ok(Some(keys))
    }
}

/// The secret goes only to the key that the token names, or if it names none, to a core node of its mesh.
async fn ask_issuer(
    key: &SigningKey,
    invite: &Invite,
    host: &str,
) -> Result<Welcome, Box<dyn std::error::Error + Send + Sync>> {
    let mut transport = transport::encrypted(&keypair(key)?, None)?;
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let addresses = invite.addresses.iter().filter_map(|it| it.parse::<Multiaddr>().ok());
    let hello = Hello {
        invite: invite.secret.clone(),
        wire: wire::VERSION,
        host: host.into(),
        ..Hello::default()
    };
    let ask = |dial: BoxFuture<'static, io::Result<transport::Connection>>| async {
        let (peer, muxer) = dial.await?;
        let is_issuer = |theirs: Hello| {
            node_id(&peer).is_some_and(|node| match &*invite.issuer {
                [] => Keys::credentials_under(
                    key,
                    &invite.mesh_key,
                    &theirs.certificate.unwrap_or_default(),
                )
                .is_some_and(|it| it.node == node && it.invited.is_none()),
                issuer => issuer == node.0,
            })
        };
        handshake::meet(muxer, is_issuer).await
    };
    let mut dials = Vec::from_iter(
        addresses
            .filter_map(|address| transport.dial(address, options).ok())
            .map(|it| ask(it).boxed()),
    );
    dials.insert(0, std::future::ready(Err(io::Error::other("it has no usable address"))).boxed());
    let (issuer, _) = futures::future::select_ok(dials).await?;
    Ok(issuer.present(&hello).await?)
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn invites() {
        let invite = Invite { addresses: vec!["/ip4/10.0.0.1/tcp/1".into()], ..Invite::default() };
        a2a_mesh_fuzz::target!([token_of(&invite)], |bytes| {
            _ = invite_in(&String::from_utf8_lossy(bytes));
        });
    }
}
