//! TLS from PEM files: the A2A listener's certificate, and whom outbound calls trust.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustls::CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer};
use rustls::Error::InvalidCertificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature,
    verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};
use serde::Deserialize;

use crate::settings::{ConfigError, read_text};

/// Read once, since that takes longer than all else at a start.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn protocols() -> Vec<Vec<u8>> {
    vec![b"h2".to_vec(), b"http/1.1".to_vec()]
}

/// A certificate and its key. Their paths start from the config's folder.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table like { cert = "cert.pem", key = "key.pem" }"#)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Tls {
    pub fn server(&self, folder: &Path) -> Result<Arc<ServerConfig>, ConfigError> {
        let chain =
            certificates(&folder.join(&self.cert)).map_err(|it| it.about("server.tls.cert"))?;
        let key = private_key(&folder.join(&self.key)).map_err(|it| it.about("server.tls.key"))?;
        let unfit = |error| {
            ConfigError(format!(
                "server.tls needs a version 3 certificate, with a subjectAltName, and the key that fits it: {error}"
            ))
        };
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(unfit)?;
        server.alpn_protocols = protocols();
        Ok(Arc::new(server))
    }

    fn certified(&self) -> Result<Arc<CertifiedKey>, ConfigError> {
        let certified =
            CertifiedKey::from_der(certificates(&self.cert)?, private_key(&self.key)?, &provider());
        certified.map(Arc::new).map_err(|error| {
            ConfigError(format!(
                "it needs a version 3 certificate, and the key that fits it: {error}"
            ))
        })
    }

    /// When the certificate expires. Absent if it cannot be read.
    pub fn expiry(&self, folder: &Path) -> Option<jiff::Timestamp> {
        let chain = certificates(&folder.join(&self.cert)).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
        jiff::Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
    }
}

/// Trusts the system's authorities, `outbound.ca_file`, and the node's `own` certificate.
pub fn client(
    folder: &Path,
    ca_file: Option<&Path>,
    own: Option<&Tls>,
) -> Result<ClientConfig, ConfigError> {
    let listed = ca_file.map(|path| certificates(&folder.join(path))).transpose();
    let mut known = listed.map_err(|it| it.about("outbound.ca_file"))?.unwrap_or_default();
    let mut roots = SYSTEM_ROOTS.clone();
    roots.add_parsable_certificates(known.iter().cloned());
    // A client command reaches its node on loopback, whatever names the certificate has.
    let own = own.and_then(|tls| certificates(&folder.join(&tls.cert)).ok());
    known.extend(own.into_iter().flatten().take(1));

    let untrusted = "the certificate is not trusted; list it or its authority in outbound.ca_file, \
        or if it is a node's and has been replaced, send that node SIGHUP";
    let verifier = Verifier::new(known, roots, Check::AuthorityAndName, untrusted);
    let mut client = verifier.into_builder()?.with_no_client_auth();
    client.alpn_protocols = protocols();
    Ok(client)
}

/// `base`, with a certificate of its own. Its files are read for each connection, since they may be renewed.
pub fn with_certificate(
    base: &ClientConfig,
    folder: &Path,
    own: &Tls,
) -> Result<ClientConfig, ConfigError> {
    let files = Tls { cert: folder.join(&own.cert), key: folder.join(&own.key) };
    let last = Mutex::new(files.certified()?);
    let mut client = base.clone();
    client.client_auth_cert_resolver = Arc::new(OwnCertificate { files, last });
    // A session that is resumed has the certificate that it began with.
    client.resumption = Resumption::disabled();
    Ok(client)
}

#[derive(Debug)]
struct OwnCertificate {
    files: Tls,
    last: Mutex<Arc<CertifiedKey>>,
}

impl ResolvesClientCert for OwnCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        match self.files.certified() {
            Ok(fresh) => *self.last.lock() = fresh,
            // The two files are not replaced at one moment.
            Err(problem) => {
                tracing::warn!(%problem, "a client certificate is unusable, so the last one is kept")
            }
        }
        Some(self.last.lock().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// What a database's certificate is checked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Nothing,
    Authority,
    AuthorityAndName,
}

/// Trusts the `authority` in this file, or else the system's. `own` is the client's certificate.
pub fn database_client(
    folder: &Path,
    authority: Option<&Path>,
    check: Check,
    own: Option<&Tls>,
) -> Result<ClientConfig, ConfigError> {
    let known = authority.map(certificates).transpose()?.unwrap_or_default();
    let is_public = known.is_empty() && check != Check::Nothing;
    let mut roots = if is_public { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() };
    roots.add_parsable_certificates(known.iter().cloned());
    let builder =
        Verifier::new(known, roots, check, "its certificate is not trusted").into_builder()?;
    let mut client = match own {
        Some(Tls { cert, key }) => builder
            .with_client_auth_cert(
                certificates(&folder.join(cert))?,
                private_key(&folder.join(key))?,
            )
            .map_err(|error| ConfigError(format!("sslkey does not fit sslcert: {error}")))?,
        None => builder.with_no_client_auth(),
    };
    client.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(client)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, ConfigError> {
    // The parser's own error may quote the file.
    PrivateKeyDer::from_pem_slice(read_text(path)?.as_bytes()).map_err(|_| {
        ConfigError(format!("{} holds no unencrypted PEM private key", path.display()))
    })
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let text = read_text(path)?;
    let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found
        .ok_or_else(|| ConfigError(format!("{} is not a PEM file of certificates", path.display())))
}

/// The usual verification, except that a certificate which the operator has supplied stands for
/// itself. WebPKI alone refuses the self-signed ones that `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    known: Vec<CertificateDer<'static>>,
    chains: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    check: Check,
    /// What to say of a certificate that no trusted authority has signed.
    untrusted: &'static str,
}

impl Verifier {
    fn new(
        known: Vec<CertificateDer<'static>>,
        roots: RootCertStore,
        check: Check,
        untrusted: &'static str,
    ) -> Self {
        // A system that has no certificates can still speak without TLS.
        let chains =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok();
        Self {
            known,
            chains,
            algorithms: provider().signature_verification_algorithms,
            check,
            untrusted,
        }
    }

    fn into_builder(self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ConfigError> {
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| ConfigError(format!("TLS: {error}")))?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(self)))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check == Check::Nothing || self.known.contains(presented) {
            return Ok(ServerCertVerified::assertion());
        }
        let verdict = self
            .chains
            .as_ref()
            .map(|chains| chains.verify_server_cert(presented, intermediates, name, ocsp, now));
        match verdict {
            None | Some(Err(InvalidCertificate(UnknownIssuer | Other(_)))) => {
                Err(rustls::Error::General(self.untrusted.into()))
            }
            // The name is checked last.
            Some(Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
                if self.check == Check::Authority =>
            {
                Ok(ServerCertVerified::assertion())
            }
            Some(verdict) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
