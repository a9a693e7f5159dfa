//! Throwaway TLS certificates.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A server certificate and the authority, made for it alone, that signed it. All in PEM.
#[derive(Clone)]
pub struct Certificate {
    /// What clients should trust.
    pub ca: String,
    /// The server's certificate.
    pub cert: String,
    /// The server's private key.
    pub key: String,
}

impl Certificate {
    /// A certificate for these host names and IP addresses.
    pub fn new(hosts: &[&str]) -> Self {
        Self::issue(hosts).expect("issue a certificate")
    }

    /// A certificate for 127.0.0.1 and sni.example that is its own authority, as from `openssl req -x509`.
    pub fn self_signed() -> Self {
        let mut params = CertificateParams::new(["127.0.0.1", "sni.example"].map(String::from))
            .expect("a valid name");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = p256_key();
        let cert = params.self_signed(&key).expect("issue a certificate").pem();
        Self {
            ca: cert.clone(),
            cert,
            key: key.serialize_pem(),
        }
    }

    fn issue(hosts: &[&str]) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "relsync lab");
        let ca = CertifiedIssuer::self_signed(params, p256_key())?;

        let key = p256_key();
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let cert = CertificateParams::new(hosts)?.signed_by(&key, &ca)?;
        Ok(Self {
            ca: ca.pem(),
            cert: cert.pem(),
            key: key.serialize_pem(),
        })
    }
}

pub(crate) fn p256_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("generate a key")
}
