//! Connections and TLS roots, shared by everyone in the process who trusts the same CAs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Certificate, Client};
use tokio::sync::OnceCell;
use url::Url;

use crate::Digest;
use crate::error::{ErrorKind, Result};

/// Past this many sets of CAs, those that nobody uses are dropped.
const MAX_IDLE_POOLS: usize = 32;

static POOLS: Mutex<BTreeMap<Option<Digest>, Arc<Pool>>> = Mutex::new(BTreeMap::new());

/// Each client is built on first use, since loading the system's roots is slow.
#[derive(Default)]
pub(super) struct Pool {
    private_roots: Vec<Certificate>,
    remote: OnceCell<Client>,
    loopback_tls: OnceCell<Client>,
    loopback_plain: OnceCell<Client>,
}

impl Pool {
    pub fn shared(ca_pem: Option<&[u8]>) -> Result<Arc<Self>> {
        let key = ca_pem.map(Digest::of);
        let mut pools = POOLS.lock();
        if let Some(pool) = pools.get(&key) {
            return Ok(pool.clone());
        }
        let private_roots = ca_pem.map(parse_roots).transpose()?.unwrap_or_default();
        if pools.len() >= MAX_IDLE_POOLS {
            pools.retain(|_, pool| Arc::strong_count(pool) > 1);
        }
        Ok(pools
            .entry(key)
            .or_insert(Arc::new(Self {
                private_roots,
                ..Self::default()
            }))
            .clone())
    }

    pub async fn client(&self, url: &Url) -> Result<&Client> {
        let loopback = super::is_loopback(url);
        let (cell, system_roots) = match (loopback, url.scheme()) {
            (true, "http") => (&self.loopback_plain, false),
            (true, _) => (&self.loopback_tls, true),
            (false, _) => (&self.remote, true),
        };
        cell.get_or_try_init(|| async {
            let roots = self.private_roots.clone();
            match tokio::task::spawn_blocking(move || build(roots, system_roots, loopback)).await {
                Ok(Ok(client)) => Ok(client),
                Ok(Err(error)) => Err(ErrorKind::Invalid.because(format!(
                    "cannot set up TLS with this CA: {}",
                    super::root_cause(&error)
                ))),
                Err(error) => {
                    Err(ErrorKind::Retrieve.because(format!("cannot set up TLS: {error}")))
                }
            }
        })
        .await
    }
}

fn parse_roots(pem: &[u8]) -> Result<Vec<Certificate>> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    Certificate::from_pem_bundle(pem)
        .ok()
        .filter(|roots| !roots.is_empty())
        .ok_or_else(|| {
            ErrorKind::Invalid.because(
                "the CA holds no certificate: it must be PEM text with -----BEGIN CERTIFICATE-----",
            )
        })
}

fn build(roots: Vec<Certificate>, system_roots: bool, loopback: bool) -> reqwest::Result<Client> {
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("relsync/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .pool_max_idle_per_host(16);
        // Through a proxy, a loopback address would mean the proxy's own host.
        if loopback {
            builder.no_proxy()
        } else {
            builder
        }
    };
    // This fails in a container image with no roots, where plain HTTP must still work.
    if system_roots && let Ok(client) = builder().tls_certs_merge(roots.clone()).build() {
        return Ok(client);
    }
    builder().tls_certs_only(roots).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_settings_share_one_pool_that_loads_no_roots_until_used() {
        let (first, second) = (Pool::shared(None).unwrap(), Pool::shared(None).unwrap());
        assert!(Arc::ptr_eq(&first, &second));
        assert!(!first.remote.initialized());
    }

    #[test]
    fn a_ca_that_is_no_certificate_is_rejected() {
        let error = Pool::shared(Some(b"hello")).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
