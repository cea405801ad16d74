//! TLS from PEM files: the A2A listener's certificate, and whom outbound calls trust.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature,
    verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};

use crate::config::{Config, read_text};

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

pub(crate) fn server(config: &Config) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    let Some(tls) = &config.server.tls else { return Ok(None) };
    let chain = certificates(&config.folder.join(&tls.cert)).context("server.tls.cert")?;
    let path = config.folder.join(&tls.key);
    let text = read_text(&path).map_err(anyhow::Error::msg).context("server.tls.key")?;
    // The parser's own error may quote the file.
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        anyhow!("server.tls.key: {} holds no unencrypted PEM private key", path.display())
    })?;
    let mut server = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("server.tls needs a version 3 certificate, with a subjectAltName, and the key that fits it")?;
    server.alpn_protocols = protocols();
    Ok(Some(Arc::new(server)))
}

/// Trusts the system's authorities, `outbound.ca_file`, and the node's own certificate.
pub(crate) fn client(config: &Config) -> anyhow::Result<ClientConfig> {
    let listed =
        config.outbound.ca_file.as_ref().map(|path| certificates(&config.folder.join(path)));
    let mut known = listed.transpose().context("outbound.ca_file")?.unwrap_or_default();
    let mut roots = SYSTEM_ROOTS.clone();
    roots.add_parsable_certificates(known.iter().cloned());
    // A client command reaches its node on loopback, whatever names the certificate has.
    let own = config
        .server
        .tls
        .as_ref()
        .and_then(|tls| certificates(&config.folder.join(&tls.cert)).ok());
    known.extend(own.into_iter().flatten().take(1));

    let verifier = Verifier {
        known,
        // A system that has no certificates can still speak plain HTTP.
        chains: WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok(),
        algorithms: provider().signature_verification_algorithms,
    };
    let mut client = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    client.alpn_protocols = protocols();
    Ok(client)
}

/// When the listener's certificate expires. Absent if there is none that can be read.
pub(crate) fn expiry(config: &Config) -> Option<jiff::Timestamp> {
    let chain = certificates(&config.folder.join(&config.server.tls.as_ref()?.cert)).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
    jiff::Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let text = read_text(path).map_err(anyhow::Error::msg)?;
    let found = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    ensure!(!found.is_empty(), "{} is not a PEM file of certificates", path.display());
    Ok(found)
}

/// The usual verification, except that a certificate which the operator has supplied stands for
/// itself. WebPKI alone refuses the self-signed ones that `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    known: Vec<CertificateDer<'static>>,
    chains: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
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
        if self.known.contains(presented) {
            return Ok(ServerCertVerified::assertion());
        }
        let verdict = self
            .chains
            .as_ref()
            .map(|chains| chains.verify_server_cert(presented, intermediates, name, ocsp, now));
        match verdict {
    None | Some(Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))) => Err(rustls::Error::General(
        "the certificate is not trusted; list it or its authority in outbound.ca_file, or if it is a node's and has been replaced, send that node SIGHUP".into(),
    )),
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
