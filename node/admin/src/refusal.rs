//! How the API refuses: always as JSON, so that a command can show the reason.

use std::fmt::Display;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use http::StatusCode;
use http::request::Parts;
use serde::de::DeserializeOwned;

pub(super) type Refusal = (StatusCode, Json<serde_json::Value>);

pub(super) fn refusal(status: StatusCode, why: impl Display) -> Refusal {
    (status, Json(serde_json::json!({ "error": why.to_string() })))
}

/// A request's query.
pub(super) struct Asked<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Asked<T> {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = Query::try_from_uri(&head.uri);
        query.map(|Query(it)| Self(it)).map_err(|why| refusal(why.status(), why.body_text()))
    }
}

/// A request's JSON body.
pub(super) struct Posted<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Posted<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = Json::from_request(request, state).await;
        body.map(|Json(it)| Self(it)).map_err(|why| refusal(why.status(), why.body_text()))
    }
}
