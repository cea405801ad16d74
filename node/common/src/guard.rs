//! The guard on every address that a caller, a card or discovery supplies.
//!
//! [`AllowList`] decides, without I/O. [`Guard`] applies it to the address that a connection is
//! really made to, at every redirect too, so a name cannot pass the check and then resolve elsewhere.

mod list;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::{Error, Setting};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Method, RequestBuilder, redirect};
use url::Url;

use self::list::Verdict;
pub use self::list::{AllowList, is_public};

const MAX_REDIRECTS: usize = 5;
/// How long a registration waits for DNS before the name counts as not resolving yet.
const LOOKUP_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("only http and https URLs are allowed")]
    NotHttp,
    #[error("{host} is not allowed by {setting}")]
    NotListed { host: String, setting: &'static str },
}

impl Refused {
    /// The error for a caller who has given the URL in `field`.
    pub fn in_field(&self, field: &str) -> Error {
        let setting = match self {
            Self::NotHttp => None,
            Self::NotListed { setting, .. } => Setting::named(setting),
        };
        Error { setting, ..Error::invalid(field, self) }
    }
}

#[derive(Clone)]
pub struct Guard {
    rules: Rules,
    http: Client,
}

#[derive(Clone)]
struct Rules {
    setting: &'static str,
    list: Arc<AllowList>,
}

/// Which redirects a guard follows, of those that its list allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redirects {
    Any,
    /// For requests with a body and credentials: other statuses drop the first, and other hosts
    /// must not see the second.
    SameRequest,
}

impl Guard {
    pub fn new(
        setting: &'static str,
        list: AllowList,
        redirects: Redirects,
        http: reqwest::ClientBuilder,
    ) -> reqwest::Result<Self> {
        let rules = Rules { setting, list: Arc::new(list) };
        let on_redirect = rules.clone();
        let policy =
            redirect::Policy::custom(move |attempt| match on_redirect.screen(attempt.url()) {
                Err(refused) => attempt.error(refused),
                Ok(_) if attempt.previous().len() > MAX_REDIRECTS => {
                    attempt.error("too many redirects")
                }
                Ok(_) if redirects == Redirects::SameRequest && !repeats_request(&attempt) => {
                    attempt.stop()
                }
                Ok(_) => attempt.follow(),
            });
        Ok(Self { http: http.dns_resolver(rules.clone()).redirect(policy).build()?, rules })
    }

    /// Refuses early what would be refused at connect time. A name that does not resolve passes.
    pub async fn check(&self, url: &str) -> Result<Url, Refused> {
        let url = Url::parse(url).map_err(|_| Refused::NotHttp)?;
        if self.rules.screen(&url)? == Verdict::DependsOnAddress {
            let host = url.host_str().unwrap_or_default();
            if let Ok(Ok(resolved)) =
                tokio::time::timeout(LOOKUP_WAIT, tokio::net::lookup_host((host, 0))).await
            {
                self.rules.keep_allowed(host, resolved)?;
            }
        }
        Ok(url)
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Refused> {
        self.screen(&url)?;
        Ok(self.http.request(method, url))
    }

    /// Guards the names that another client calls. Give each of its URLs to [`Self::screen`] too.
    pub fn resolve_for(&self, http: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
        http.dns_resolver(self.rules.clone())
    }

    /// Refuses what can be refused without a lookup.
    pub fn screen(&self, url: &Url) -> Result<(), Refused> {
        self.rules.screen(url).map(drop)
    }
}

fn repeats_request(attempt: &redirect::Attempt) -> bool {
    matches!(attempt.status().as_u16(), 307 | 308)
        && attempt.previous().iter().all(|earlier| earlier.host() == attempt.url().host())
}

impl Rules {
    fn refuse(&self, host: &str) -> Refused {
        Refused::NotListed { host: host.to_owned(), setting: self.setting }
    }

    fn screen(&self, url: &Url) -> Result<Verdict, Refused> {
        let host = url
            .host()
            .filter(|_| matches!(url.scheme(), "http" | "https"))
            .ok_or(Refused::NotHttp)?;
        match self.list.judge(&host) {
            Verdict::Refused => Err(self.refuse(&host.to_string())),
            verdict => Ok(verdict),
        }
    }

    fn keep_allowed(
        &self,
        name: &str,
        resolved: impl Iterator<Item = SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Refused> {
        let is_named = self.list.judge(&url::Host::Domain(name)) == Verdict::Allowed;
        let allowed: Vec<_> = resolved.filter(|it| is_named || self.list.covers(it.ip())).collect();
        if allowed.is_empty() { Err(self.refuse(name)) } else { Ok(allowed) }
    }
}

impl Resolve for Rules {
    fn resolve(&self, name: Name) -> Resolving {
        let rules = self.clone();
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(Box::new(rules.keep_allowed(name.as_str(), resolved)?.into_iter()) as Addrs)
        })
    }
}
