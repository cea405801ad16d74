//! `store.url`, as libpq reads it. No error quotes any of it, since it may hold a password.

use std::fmt;
use std::path::{Path, PathBuf};

use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_common::tls::{self, Check, Tls};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

const DEFAULT_PORT: u16 = 5432;
const FORM: &str = "it must be like postgres://user:password@host:5432/database";
/// Those that the driver reads itself.
const OTHER_PARAMETERS: &str = "user password dbname host port options application_name connect_timeout \
    channel_binding sslnegotiation target_session_attrs";

#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    /// The primary is whichever of them takes writes.
    pub(super) servers: Vec<Server>,
    pub(super) tls: rustls::ClientConfig,
    pub(super) check: Check,
    /// The file of the client certificate's key.
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Server {
    pub(super) host: Host,
    pub(super) port: u16,
}

impl Address {
    /// Paths in `url` start from `folder`.
    pub fn parse(url: &str, folder: &Path) -> Result<Self, ConfigError> {
        Self::read(url.trim(), folder).map_err(|problem| problem.about("store.url"))
    }

    fn read(url: &str, folder: &Path) -> Result<Self, ConfigError> {
        let problem = |text: &str| ConfigError(text.into());
        let rest = url
            .strip_prefix("postgres://")
            .or(url.strip_prefix("postgresql://"))
            .ok_or_else(|| problem(FORM))?;
        // Otherwise a part of the password would be taken for the host, and be shown in errors.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
            return Err(problem("write @, / and ? in the user or password as %40, %2F and %3F"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut authority, mut cert, mut key) = ("prefer".to_owned(), None, None, None);
        let mut others = Vec::new();
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "sslmode" => mode = value,
                "sslrootcert" => authority = Some(value),
                "sslcert" => cert = Some(PathBuf::from(value)),
                "sslkey" => key = Some(PathBuf::from(value)),
                _ if OTHER_PARAMETERS.split_whitespace().any(|it| it == name) => others.push(pair),
                _ => {
                    let known = Vec::from_iter(OTHER_PARAMETERS.split_whitespace()).join(", ");
                    return Err(ConfigError(format!(
                        "it has a parameter other than sslmode, sslrootcert, sslcert, sslkey, {known}; remove that"
                    )));
                }
            }
        }
        let (ssl, check) = match (&*mode, authority.as_deref()) {
            ("disable", _) => (SslMode::Disable, Check::Nothing),
            ("verify-full", _) | ("prefer", Some("system")) => {
                (SslMode::Require, Check::AuthorityAndName)
            }
            ("verify-ca" | "require", None | Some("system"))
                if mode == "verify-ca" || authority.is_some() =>
            {
                return Err(problem(
                    "anyone can get a certificate from a public authority; use sslmode=verify-full, or name yours in sslrootcert",
                ));
            }
            ("verify-ca" | "require" | "prefer" | "allow", Some(_)) => {
                (SslMode::Require, Check::Authority)
            }
            ("require", None) => (SslMode::Require, Check::Nothing),
            ("prefer" | "allow", None) => (SslMode::Prefer, Check::Nothing),
            _ => {
                return Err(problem(
                    "sslmode must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|_| problem(FORM))?;
        config.ssl_mode(ssl);
        if config.get_application_name().is_none() {
            config.application_name("a2a-mesh");
        }
        if config.get_user().is_none() || config.get_hosts().is_empty() {
            return Err(problem(FORM));
        }
        // The server would quote it.
        if config.get_dbname().is_some_and(|it| it.contains('=')) {
            return Err(problem("put ? between the database and the first parameter"));
        }
        let own = match (cert, key) {
            (Some(cert), Some(key)) => Some(Tls { cert, key }),
            (None, None) => None,
            _ => return Err(problem("sslcert and sslkey go together")),
        };
        let ports = config.get_ports();
        let server = |(at, host): (usize, &Host)| Server {
            host: host.clone(),
            port: ports.get(at).or(ports.first()).copied().unwrap_or(DEFAULT_PORT),
        };
        let authority = authority.filter(|it| it != "system").map(|it| folder.join(it));
        Ok(Self {
            servers: config.get_hosts().iter().enumerate().map(server).collect(),
            tls: tls::database_client(folder, authority.as_deref(), check, own.as_ref())?,
            key_file: own.map(|it| it.key),
            check,
            config,
        })
    }
}

impl Server {
    pub(super) fn is_local(&self) -> bool {
        let Host::Tcp(name) = &self.host else { return true };
        name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback())
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Tcp(name) => write!(f, "{name}:{}", self.port),
            Host::Unix(folder) => write!(f, "{}/.s.PGSQL.{}", folder.display(), self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address, String> {
        Address::parse(url, Path::new("")).map_err(|it| it.0)
    }

    #[test]
    fn a_url_may_name_several_servers_or_a_socket() {
        let servers =
            |url| Vec::from_iter(parse(url).unwrap().servers.iter().map(Server::to_string));
        assert_eq!(
            servers(" postgresql://u:p%40@a,b:6432/d?sslmode=require\n"),
            ["a:5432", "b:6432"]
        );
        assert_eq!(servers("postgres://u@/d?host=/run/pg"), ["/run/pg/.s.PGSQL.5432"]);
    }

    #[test]
    fn no_error_shows_a_part_of_the_password() {
        for (url, cure) in [
            ("postgres://u:hunter@hunter@h/d", "%40"),
            ("postgres://u:hunter/hunter@h/d", "%2F"),
            ("postgres://u:hunter?hunter@h/d", "%3F"),
            ("postgres://u:hunter/d", "must be like"),
            ("postgres://u@h/d&password=hunter", "put ?"),
            ("mysql://u:hunter@h/d", "must be like"),
            ("host=h password=hunter", "must be like"),
            ("postgres://u@h/d?password=x&hunter", "remove that"),
            ("postgres://u:hunter@h/d?sslmode=hunter", "sslmode must"),
            ("postgres://u:hunter@h/d?sslmode=verify-ca", "sslrootcert"),
        ] {
            let problem = parse(url).err().unwrap();
            assert!(problem.contains(cure) && !problem.contains("hunter"), "{url}: {problem}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn store_urls() {
        a2a_mesh_fuzz::target!(["postgres://u:p@a:1,b/d?sslmode=disable&options=x"], |bytes| {
            _ = Address::parse(&String::from_utf8_lossy(bytes), Path::new("/nowhere"));
        });
    }
}
