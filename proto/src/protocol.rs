//! The versions and bindings of A2A.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::a2a::Interface;
use crate::{Error, ErrorKind};

/// Ordered by preference, as [`Binding`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    #[default]
    #[serde(rename = "1.0")]
    V1,
    #[serde(rename = "0.3")]
    V03,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::V1, Self::V03];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "1.0",
            Self::V03 => "0.3",
        }
    }

    /// Reads an `A2A-Version` value, whose patch number means nothing. Empty states no version.
    pub fn parse(stated: &str) -> Result<Option<Self>, Error> {
        let mut numbers = stated.trim().split('.');
        match (numbers.next(), numbers.next()) {
            (Some(""), None) => Ok(None),
            (Some("1"), None | Some("0")) => Ok(Some(Self::V1)),
            (Some("0"), Some("3")) => Ok(Some(Self::V03)),
            _ => Err(ErrorKind::VersionNotSupported
                .because(format_args!("A2A version {stated:?} is not served; use 1.0 or 0.3"))),
        }
    }

    /// The method, path or service tells a request's version. A stated one must agree with it.
    pub fn check(self, stated: &str) -> Result<(), Error> {
        match Self::parse(stated)? {
            Some(stated) if stated != self => Err(ErrorKind::VersionNotSupported.because(
                format_args!("A2A-Version says {stated}, but this is an A2A {self} call"),
            )),
            _ => Ok(()),
        }
    }

    /// The header that lists extensions.
    pub fn extensions_header(self) -> &'static str {
        match self {
            Self::V1 => "a2a-extensions",
            Self::V03 => "x-a2a-extensions",
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    JsonRpc,
    Rest,
    Grpc,
}

impl Binding {
    pub const ALL: [Self; 3] = [Self::JsonRpc, Self::Rest, Self::Grpc];

    /// As cards spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::Rest => "HTTP+JSON",
            Self::Grpc => "GRPC",
        }
    }

    /// Takes the spellings that real cards use.
    pub fn parse(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphabetic(), "").as_str() {
            "jsonrpc" => Some(Self::JsonRpc),
            "httpjson" | "rest" => Some(Self::Rest),
            "grpc" => Some(Self::Grpc),
            _ => None,
        }
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Interface {
    /// How to speak to this interface, if it is one that can be spoken to.
    pub fn protocol(&self) -> Option<(Version, Binding)> {
        // 0.2 differs from 0.3 in its card, and in no call that is made here.
        let version = match self.protocol_version.trim_start_matches('v').split('.').next()? {
            "0" => Version::V03,
            "1" | "" => Version::V1,
            _ => return None,
        };
        Some((version, Binding::parse(&self.protocol_binding)?))
    }
}

/// What 0.3's protobuf `bytes` field holds on REST and gRPC. The official SDKs disagree, and a
/// file may itself be base64 text, so the content cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileBytes {
    /// The file, as the schema says and the JavaScript SDKs do.
    #[default]
    Raw,
    /// The file's base64 text, as the Python SDKs do.
    Base64,
}
