//! Browsing a DNS domain.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use async_trait::async_trait;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};

use super::{MAX_SERVICES, SERVICE, Service, Source};

pub(crate) struct Unicast {
    pub(crate) domain: String,
    /// Absent means the system's.
    pub(crate) server: Option<SocketAddr>,
}

#[async_trait]
impl Source for Unicast {
    fn name(&self) -> &'static str {
        "dns"
    }

    /// Standard DNS-SD lists instances by PTR. openclaw-a2a-gateway puts SRV and TXT on the
    /// service's own name, so that is read as one more instance.
    async fn browse(&self) -> Result<Vec<Service>, String> {
        let resolver = self.resolver().map_err(|error| format!("no DNS resolver: {error}"))?;
        let domain = self.domain.trim_start_matches(SERVICE).trim_matches('.');
        let service = Name::from_str_relaxed(format!("{SERVICE}.{domain}."))
            .map_err(|error| error.to_string())?;
        let pointers = records(&resolver, &service, RecordType::PTR).await?.into_iter();
        let instances = pointers
            .filter_map(|data| if let RData::PTR(name) = data { Some(name.0) } else { None });
        let mut found = Vec::new();
        for instance in instances.take(MAX_SERVICES).chain([service.clone()]) {
            let txt = txt_of(records(&resolver, &instance, RecordType::TXT).await?);
            for data in records(&resolver, &instance, RecordType::SRV).await? {
                let RData::SRV(srv) = data else { continue };
                let named = if instance == service { &srv.target } else { &instance };
                let label =
                    String::from_utf8_lossy(named.iter().next().unwrap_or_default()).into_owned();
                found.extend(match self.server {
                    None => Service::new(
                        &label,
                        &format!("{}:{}", srv.target.to_ascii().trim_end_matches('.'), srv.port),
                        &txt,
                    ),
                    // The system's resolver, which connections use, may not know the name.
                    Some(_) => {
                        (resolver.lookup_ip(srv.target).await.ok().and_then(|it| it.iter().min()))
                            .and_then(|address| {
                                Service::at(&label, (address, srv.port).into(), &txt)
                            })
                    }
                });
            }
        }
        found.truncate(MAX_SERVICES);
        Ok(found)
    }
}

impl Unicast {
    /// A new one for each look, since quorum sensing sets the pace and a cache would not keep it.
    fn resolver(&self) -> Result<TokioResolver, hickory_resolver::net::NetError> {
        let Some(address) = self.server else { return TokioResolver::builder_tokio()?.build() };
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        TokioResolver::builder_with_config(
            ResolverConfig::from_name_servers(vec![server]),
            TokioRuntimeProvider::new(),
        )
        .build()
    }
}

async fn records(
    resolver: &TokioResolver,
    name: &Name,
    kind: RecordType,
) -> Result<Vec<RData>, String> {
    match resolver.lookup(name.clone(), kind).await {
        Ok(lookup) => Ok(lookup.answers().iter().map(|record| record.data.clone()).collect()),
        Err(error) if error.is_no_records_found() => Ok(Vec::new()),
        Err(error) => Err(format!("cannot look up {name}: {error}")),
    }
}

fn txt_of(records: Vec<RData>) -> BTreeMap<String, String> {
    let strings = records
        .into_iter()
        .filter_map(|data| if let RData::TXT(txt) = data { Some(txt.txt_data) } else { None });
    let pair = |bytes: Box<[u8]>| {
        str::from_utf8(&bytes)
            .ok()?
            .split_once('=')
            .map(|(key, value)| (key.to_lowercase(), value.into()))
    };
    strings.flatten().filter_map(pair).collect()
}
