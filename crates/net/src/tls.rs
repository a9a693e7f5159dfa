//! Server verification and client certificates.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys};
use rustls::{RootCertStore, SignatureScheme};
use x509_cert::der::Decode;

/// A certificate or key that cannot be used. The message never quotes it.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// The text holds no certificate.
    #[error("the {0} holds no certificate: it must be PEM text with -----BEGIN CERTIFICATE-----")]
    NoCertificate(&'static str),
    /// The text holds no private key that can sign.
    #[error("the client key must be an unencrypted RSA, ECDSA or Ed25519 private key in PEM")]
    BadKey,
    /// The key is another certificate's.
    #[error("the client key does not belong to the client certificate")]
    KeyMismatch,
    /// rustls rejects a CA certificate.
    #[error("cannot set up TLS with this CA: {0}")]
    Setup(#[from] Error),
}

/// The certificates in `pem`, in DER. `what` names the text in the error.
pub fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<Vec<u8>>, TlsError> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let parsed = CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec()));
    let parsed = parsed.collect::<Result<Vec<_>, _>>().ok();
    parsed
        .filter(|all| !all.is_empty())
        .ok_or(TlsError::NoCertificate(what))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Presents this certificate chain to a server that asks for one.
///
/// Unlike rustls' own helper, it takes the X.509 version 1 certificates that `openssl x509 -req`
/// writes.
pub fn client_identity(chain: &[u8], key: &[u8]) -> Result<Arc<dyn ResolvesClientCert>, TlsError> {
    let chain = certificates(chain, "client certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::BadKey)?;
    let key = provider().key_provider.load_private_key(key);
    let chain = chain.into_iter().map(Into::into).collect();
    let identity = CertifiedKey::new(chain, key.map_err(|_| TlsError::BadKey)?);
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(TlsError::KeyMismatch);
    }
    Ok(Arc::new(SingleCertAndKey::from(identity)))
}

/// Trusts a server whose certificate is issued by one of the given CAs, or is one of them.
///
/// rustls rejects a server certificate that is marked as a CA, as those of `openssl req -x509` are.
#[derive(Debug)]
pub struct Verifier {
    given: Vec<CertificateDer<'static>>,
    /// `None` if there is no root at all.
    chains: Option<Arc<dyn ServerCertVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    /// Trusts the DER certificates in `cas`, and the system's roots if asked. Loading those blocks.
    pub fn new(cas: &[Vec<u8>], system_roots: bool) -> Result<Arc<Self>, TlsError> {
        let (given, provider) = (
            Vec::from_iter(cas.iter().cloned().map(CertificateDer::from)),
            provider(),
        );
        let mut roots = RootCertStore::empty();
        for ca in &given {
            roots.add(ca.clone())?;
        }
        let with_system = || {
            rustls_platform_verifier::Verifier::new_with_extra_roots(
                given.clone(),
                provider.clone(),
            )
            .ok()
        };
        // A container image may have no system roots.
        let chains: Option<Arc<dyn ServerCertVerifier>> =
            match system_roots.then(with_system).flatten() {
                Some(verifier) => Some(Arc::new(verifier)),
                None => WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()
                    .ok()
                    .map(|verifier| verifier as _),
            };
        Ok(Arc::new(Self {
            given,
            chains,
            provider,
        }))
    }

    /// A configuration that uses this verifier, and presents `identity` if there is one.
    pub fn into_config(
        self: Arc<Self>,
        identity: Option<Arc<dyn ResolvesClientCert>>,
    ) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self);
        Ok(match identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        })
    }
}

fn check_name_and_dates(
    der: &CertificateDer,
    name: &ServerName,
    now: UnixTime,
) -> Result<(), Error> {
    verify_server_name(&der.try_into()?, name)?;
    let parsed =
        x509_cert::Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let validity = parsed.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    Ok(())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.given.contains(certificate) {
            return check_name_and_dates(certificate, name, now)
                .map(|()| ServerCertVerified::assertion());
        }
        let chains = self
            .chains
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?;
        chains.verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Valid for registry.example during 2020.
    fn self_signed() -> (rcgen::Certificate, rcgen::KeyPair) {
        let mut params = rcgen::CertificateParams::new(["registry.example".into()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_before = rcgen::date_time_ymd(2020, 1, 1);
        params.not_after = rcgen::date_time_ymd(2021, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        (params.self_signed(&key).unwrap(), key)
    }

    #[test]
    fn a_certificate_given_as_the_ca_is_trusted_for_its_own_name_and_dates() {
        let (given, other) = (self_signed().0, self_signed().0);
        let verifier = Verifier::new(&[given.der().to_vec()], false).unwrap();
        let verify = |certificate: &rcgen::Certificate, name: &'static str, year: u64| {
            let june = Duration::from_hours(((year - 1970) * 365 + 180) * 24);
            let (name, now) = (name.try_into().unwrap(), UnixTime::since_unix_epoch(june));
            verifier
                .verify_server_cert(certificate.der(), &[], &name, &[], now)
                .err()
        };
        let name = "registry.example";
        assert_eq!(verify(&given, name, 2020), None);
        assert_eq!(
            verify(&given, name, 2019),
            Some(CertificateError::NotValidYet.into())
        );
        assert_eq!(
            verify(&given, name, 2021),
            Some(CertificateError::Expired.into())
        );
        assert!(verify(&given, "other.example", 2020).is_some());
        assert!(verify(&other, name, 2020).is_some());
    }

    #[test]
    fn a_client_key_must_be_its_certificates() {
        let ((certificate, key), (_, other)) = (self_signed(), self_signed());
        let load = |key: &str| client_identity(certificate.pem().as_bytes(), key.as_bytes()).err();
        assert!(load(&key.serialize_pem()).is_none());
        assert!(matches!(
            load(&other.serialize_pem()),
            Some(TlsError::KeyMismatch)
        ));
        assert!(matches!(load("hello"), Some(TlsError::BadKey)));
    }
}
