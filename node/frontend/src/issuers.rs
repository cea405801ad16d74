//! Callers whose token is a JWT from an identity provider.

mod keys;

use std::path::Path;
use std::sync::Arc;

use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::{Error, ErrorKind};
use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind as Fault;
use jsonwebtoken::{Header, Validation};
use serde_json::Value;

pub(super) use self::keys::Keys;
use crate::settings::IssuerConfig;

const MAX_TOKEN_BYTES: usize = 32 * 1024;
/// OpenID's own limit.
const MAX_SUBJECT_BYTES: usize = 255;

pub(super) struct Issuer {
    pub(super) config: IssuerConfig,
    pub(super) keys: Arc<Keys>,
}

/// What a valid token says.
pub(super) struct Identity {
    pub(super) subject: String,
    pub(super) groups: Vec<String>,
    /// When the token stops being taken.
    pub(super) expires: Timestamp,
}

fn refuse(why: impl std::fmt::Display) -> Error {
    ErrorKind::Unauthenticated.because(why)
}

/// Finds the issuer that a `token` claims to be from, and has it check the token.
pub(super) async fn verify<'a>(
    issuers: &'a [Issuer],
    token: &str,
) -> Result<(&'a Issuer, Identity), Error> {
    if token.len() > MAX_TOKEN_BYTES {
        return Err(refuse(format_args!("the token is longer than {MAX_TOKEN_BYTES} bytes")));
    }
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| {
        refuse("the token is not valid: it is no caller's, and no JWT; an issuer's opaque tokens cannot be checked")
    })?;
    let named = claims["iss"].as_str().unwrap_or_default();
    // One provider may be listed for several audiences.
    let is_addressed = |issuer: &&Issuer| {
        let audiences = strings(&claims["aud"]);
        issuer.config.audience.0.iter().any(|it| audiences.contains(it))
    };
    let candidates = || issuers.iter().filter(|it| it.config.is_called(named));
    let issuer = candidates().find(is_addressed).or_else(|| candidates().next());
    let issuer = issuer.ok_or_else(|| {
        refuse(format_args!(
            "the token is from {:?}, which is not among this node's issuers",
            format!("{named:.200}")
        ))
    })?;
    Ok((issuer, issuer.verify(token, &claims).await?))
}

impl Issuer {
    /// It keeps the keys that one of `earlier` has from the same place.
    pub(super) fn new(
        config: &IssuerConfig,
        folder: &Path,
        http: &reqwest::Client,
        earlier: &[Self],
    ) -> Result<Self, ConfigError> {
        let keys = Keys::new(config, folder, http.clone())?;
        earlier.iter().for_each(|it| keys.take_over_from(&it.keys));
        Ok(Self { config: config.clone(), keys: keys.into() })
    }

    /// `claims` are those of `token`, and are not to be believed before its signature is checked.
    async fn verify(&self, token: &str, claims: &Value) -> Result<Identity, Error> {
        let IssuerConfig { name, algorithms, audience, leeway, .. } = &self.config;
        let is_usable = |it: &Header| algorithms.contains(&it.alg) && it.crit.is_none();
        let header = jsonwebtoken::decode_header(token).ok().filter(is_usable).ok_or_else(|| {
            refuse(format_args!("the token is unsigned, or signed in a way that is not among the algorithms of issuer {name}: {algorithms:?}"))
        })?;
        let mut rules = Validation::new(header.alg);
        rules.set_audience(&audience.0);
        rules.set_required_spec_claims(&["exp", "aud"]);
        rules.leeway = leeway.as_secs();
        rules.validate_nbf = true;
        let mut fault = Fault::InvalidSignature;
        for key in self.keys.find(&header).await? {
            match jsonwebtoken::decode::<serde::de::IgnoredAny>(token, &key, &rules) {
                Ok(_) => return self.identity(claims),
                Err(error) if *error.kind() == Fault::InvalidSignature => {}
                Err(error) => fault = error.into_kind(),
            }
        }
        let now = Timestamp::now();
        let time = |claim| time_of(&claims[claim]).unwrap_or_default();
        Err(refuse(match fault {
            Fault::ExpiredSignature => format!(
                "the token expired at {:.0}, and it is {now:.0}; get a new one",
                time("exp")
            ),
            Fault::ImmatureSignature => {
                format!("the token is not valid before {:.0}, and it is {now:.0}", time("nbf"))
            }
            Fault::InvalidAudience => format!(
                "the token is for the audience {:.200}; ask the issuer for one for {}",
                claims["aud"].to_string(),
                audience.0.join(" or ")
            ),
            Fault::MissingRequiredClaim(claim) | Fault::InvalidClaimFormat(claim) => {
                format!("the token lacks a proper {claim} claim")
            }
            _ => {
                self.keys.doubt();
                format!("the token's signature is not that of issuer {name}")
            }
        }))
    }

    fn identity(&self, claims: &Value) -> Result<Identity, Error> {
        let IssuerConfig { subject_claim, groups_claim, leeway, .. } = &self.config;
        let is_name = |it: &&str| {
            (1..=MAX_SUBJECT_BYTES).contains(&it.len()) && !it.contains(char::is_control)
        };
        let subject = claim(claims, subject_claim).as_str().filter(is_name).ok_or_else(|| {
            refuse(format_args!("the token's {subject_claim} claim must name its owner, in 1 to {MAX_SUBJECT_BYTES} bytes of text"))
        })?;
        // Many providers let a user state any address.
        let is_verified = |it: &Value| it.is_null() || it == true || it == "true";
        if subject_claim == "email" && !is_verified(&claims["email_verified"]) {
            return Err(refuse("the token's email address is not verified"));
        } else if !claims["cnf"].is_null() {
            return Err(refuse(
                "the token is bound to a key (cnf), and only bearer tokens are taken",
            ));
        }
        let expires = time_of(&claims["exp"]).and_then(|it| it.checked_add(*leeway).ok());
        Ok(Identity {
            subject: subject.into(),
            groups: strings(claim(claims, groups_claim)),
            expires: expires.unwrap_or(Timestamp::MAX),
        })
    }
}

/// A `name` with dots is that of one claim, or else a path.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}

/// A claim that is a list may have its only entry in the list's place.
fn strings(claim: &Value) -> Vec<String> {
    let entries = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    entries.iter().filter_map(Value::as_str).map(Into::into).collect()
}

fn time_of(claim: &Value) -> Option<Timestamp> {
    Timestamp::from_second(claim.as_f64()? as i64).ok()
}
