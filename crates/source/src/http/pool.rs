//! Connections and TLS roots, shared by everyone in the process who trusts the same CAs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use relsync_net::{proxy, tls};
use reqwest::{Client, Proxy};
use rustls::client::ResolvesClientCert;
use tokio::sync::OnceCell;
use url::Url;

use crate::Digest;
use crate::error::{Error, ErrorKind, Result};

/// Past this many sets of CAs, those that nobody uses are dropped.
const MAX_IDLE_POOLS: usize = 32;

/// The digests of the CAs and of the client's key and certificate.
type PoolKey = [Option<Digest>; 3];

static POOLS: Mutex<BTreeMap<PoolKey, Arc<Pool>>> = Mutex::new(BTreeMap::new());

/// A certificate and its private key, for servers that require mutual TLS.
#[derive(Clone)]
pub struct ClientCertificate {
    /// The certificate, followed by any intermediates, as PEM.
    pub chain_pem: Vec<u8>,
    /// The private key, as PEM.
    pub key_pem: Vec<u8>,
}

impl std::fmt::Debug for ClientCertificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ClientCertificate(..)")
    }
}

/// Each client is built on first use, since loading the system's roots is slow.
pub(super) struct Pool {
    private_roots: Vec<Vec<u8>>,
    identity: Option<Arc<dyn ResolvesClientCert>>,
    remote: OnceCell<Client>,
    loopback_plain: OnceCell<Client>,
}

impl Pool {
    pub fn shared(ca_pem: Option<&[u8]>, client: Option<&ClientCertificate>) -> Result<Arc<Self>> {
        let key = [
            ca_pem,
            client.map(|it| &*it.chain_pem),
            client.map(|it| &*it.key_pem),
        ];
        let key = key.map(|pem| pem.map(Digest::of));
        let mut pools = POOLS.lock();
        if let Some(pool) = pools.get(&key) {
            return Ok(pool.clone());
        }
        let roots = ca_pem.map(|pem| tls::certificates(pem, "CA"));
        let identity = client.map(|it| tls::client_identity(&it.chain_pem, &it.key_pem));
        let pool = Arc::new(Self {
            private_roots: roots.transpose().map_err(invalid)?.unwrap_or_default(),
            identity: identity.transpose().map_err(invalid)?,
            remote: OnceCell::new(),
            loopback_plain: OnceCell::new(),
        });
        if pools.len() >= MAX_IDLE_POOLS {
            pools.retain(|_, pool| Arc::strong_count(pool) > 1);
        }
        pools.insert(key, pool.clone());
        Ok(pool)
    }

    pub async fn client(self: &Arc<Self>, url: &Url) -> Result<&Client> {
        // A malformed proxy setting must fail the request, not let it bypass the proxy.
        proxy_for(url).map_err(invalid)?;
        let needs_roots = !(proxy::is_loopback(url) && url.scheme() == "http");
        let cell = if needs_roots {
            &self.remote
        } else {
            &self.loopback_plain
        };
        cell.get_or_try_init(|| async {
            let pool = self.clone();
            let built = tokio::task::spawn_blocking(move || pool.build(needs_roots)).await;
            built.map_err(|error| {
                ErrorKind::Retrieve.because(format!("cannot set up TLS: {error}"))
            })?
        })
        .await
    }

    fn build(&self, system_roots: bool) -> Result<Client> {
        let tls = tls::Verifier::new(&self.private_roots, system_roots)
            .and_then(|verifier| verifier.into_config(self.identity.clone()));
        Client::builder()
            .tls_backend_preconfigured(tls.map_err(invalid)?)
            .proxy(Proxy::custom(|url| proxy_for(url).ok().flatten()))
            .user_agent(concat!("relsync/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .pool_max_idle_per_host(16)
            .build()
            .map_err(invalid)
    }
}

fn proxy_for(url: &Url) -> Result<Option<Url>, proxy::InvalidProxy> {
    proxy::from_env(url, Some("ALL_PROXY"))
}

fn invalid(error: impl ToString) -> Error {
    ErrorKind::Invalid.because(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_settings_share_one_pool_that_loads_no_roots_until_used() {
        // No other test has this CA, so none can have used the pool.
        let ca = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
        let [first, second] = [(); 2].map(|()| Pool::shared(Some(ca), None).unwrap());
        assert!(Arc::ptr_eq(&first, &second));
        assert!(!first.remote.initialized());
    }

    #[test]
    fn a_ca_that_is_no_certificate_is_rejected() {
        let error = Pool::shared(Some(b"hello"), None).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
