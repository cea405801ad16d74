//! Who may join and what they may offer: invites, grants, revocations and `forget`.

use std::fmt::Display;
use std::sync::Arc;

use a2a_mesh_network::{GrantRequest, InviteRequest, OpenInvite};
use a2a_mesh_proto::NodeId;
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use http::StatusCode;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::auth::Reader;
use super::orders::{Order, Source, lacking};
use super::refusal::Posted;
use super::{Admin, Refusal, refusal};

#[derive(Deserialize)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Serialize, Deserialize)]
pub struct GrantEntry {
    pub name: String,
    pub id: NodeId,
    /// All that it may offer.
    pub agents: Vec<String>,
}

fn noted<T>(
    admin: &Admin,
    reader: &Reader,
    operation: String,
    outcome: Result<T, impl Display>,
) -> Result<Json<T>, Refusal> {
    admin.audit.administered(reader.entry(operation), outcome.is_ok());
    outcome.map(Json).map_err(|why| refusal(StatusCode::CONFLICT, why))
}

pub(super) async fn invite(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(request): Posted<InviteRequest>,
) -> Result<Json<String>, Refusal> {
    let uses = request.uses.map(|uses| format!(" for {uses} nodes")).unwrap_or_default();
    let operation = format!("invite {:.64}{uses}", request.name);
    noted(&admin, &reader, operation, admin.member().await?.invite(request).await)
}

pub(super) async fn grant(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(GrantRequest { name, agents }): Posted<GrantRequest>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    let operation = format!("grant {name:.64} {:.256}", agents.join(","));
    noted(
        &admin,
        &reader,
        operation.trim_end().into(),
        admin.member().await?.grant(&name, agents).await,
    )
}

pub(super) async fn revoke(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(Named { name }): Posted<Named>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    let mesh = admin.member().await?;
    let revoke = async {
        if name.contains('*') {
            return Err(
                "a revocation is for good, so it takes no pattern; name each node".to_owned()
            );
        }
        let nodes = mesh.revoke(&name).await.map_err(|error| error.to_string())?;
        let answers = admin.ask_all::<usize>(admin.issuers(), &Order::Withdraw(name.clone())).await;
        if !nodes.is_empty() || answers.given.iter().any(|(_, withdrawn)| *withdrawn > 0) {
            return Ok(nodes);
        }
        let unknown = format!("no invited node or open invite named {name:.64} is known");
        Err(match answers.silent.iter().map(|it| &it.name).join(", ") {
            silent if silent.is_empty() => unknown,
            silent => {
                format!("{unknown}, but these nodes did not answer, and may have one: {silent}")
            }
        })
    };
    noted(&admin, &reader, format!("revoke {name:.64}"), revoke.await)
}

pub(super) async fn forget(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(Named { name }): Posted<Named>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    noted(&admin, &reader, format!("forget {name:.64}"), admin.member().await?.forget(&name).await)
}

pub(super) async fn invites(State(admin): State<Arc<Admin>>) -> Result<Response, Refusal> {
    let answers =
        admin.ask_all::<Vec<OpenInvite>>(admin.issuers(), &Order::Invites).await.unless_none()?;
    let mut invites = Vec::from_iter(answers.given.into_iter().flat_map(|(_, invites)| invites));
    invites.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(lacking(invites, &answers.silent))
}

pub(super) async fn grants(State(admin): State<Arc<Admin>>) -> Json<Vec<GrantEntry>> {
    let membership = admin.service.directory.membership();
    let invited = membership.members().map(|it| &it.verified).filter(|it| !it.is_core);
    let mut grants = Vec::from_iter(invited.map(|it| GrantEntry {
        name: it.record.name.clone(),
        id: it.node,
        agents: membership.granted((it.node, &it.record.name), &it.certified).into(),
    }));
    grants.sort_by(|a, b| a.name.cmp(&b.name));
    Json(grants)
}

impl Admin {
    /// Between them they have every open invite.
    fn issuers(&self) -> Vec<Source> {
        self.stores().into_iter().filter(|it| it.is_core).collect()
    }

    pub(super) async fn withdraw_here(&self, name: &str) -> Result<usize, String> {
        let Some(mesh) = self.started()? else { return Ok(0) };
        mesh.withdraw_invites(name).await.map_err(|error| error.to_string())
    }

    pub(super) async fn invites_here(&self) -> Result<Vec<OpenInvite>, String> {
        let Some(mesh) = self.started()? else { return Ok(Vec::new()) };
        mesh.open_invites().await.map_err(|error| error.to_string())
    }
}
