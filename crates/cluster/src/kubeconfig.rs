//! Reads a kubeconfig's context as kubectl does.
//!
//! kube's own reader fails on a `NO_PROXY` that Go accepts, and sends loopback through the proxy.

mod token_file;
mod transport;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{Config, Kubeconfig};
use relsync_net::{proxy, tls};
use url::Url;

pub(crate) use transport::client;

/// Why a kubeconfig cannot be used. The message never quotes a credential.
#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    /// No context is current, and none was named.
    #[error("the kubeconfig has no current context; pass --context NAME")]
    NoCurrentContext,
    /// A context, cluster or user is named and not defined.
    #[error("the kubeconfig has no {0} {1:?}; see `kubectl config get-{0}s`")]
    Missing(&'static str, String),
    /// A field has a value of the wrong form.
    #[error("the kubeconfig's {0} is not {1}")]
    Malformed(&'static str, &'static str),
    /// A file that it names cannot be read.
    #[error("cannot read {0}, which the kubeconfig names: {1}")]
    File(String, std::io::Error),
    /// A certificate or key is unusable.
    #[error("in the kubeconfig, {0}")]
    Tls(#[from] tls::TlsError),
    /// The proxy setting is unusable.
    #[error(transparent)]
    Proxy(#[from] proxy::InvalidProxy),
}

use KubeconfigError::{Malformed, Missing};

/// The settings of `context`, or of the current one. Nothing is sent.
pub fn resolve(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config, KubeconfigError> {
    let name = context.or(given(&kubeconfig.current_context));
    let name = name.ok_or(KubeconfigError::NoCurrentContext)?;
    let context = (kubeconfig.contexts.iter())
        .find_map(|it| it.context.as_ref().filter(|_| it.name == name))
        .ok_or_else(|| Missing("context", name.to_owned()))?;
    let cluster = (kubeconfig.clusters.into_iter())
        .find_map(|it| it.cluster.filter(|_| it.name == context.cluster))
        .ok_or_else(|| Missing("cluster", context.cluster.clone()))?;
    let mut users = kubeconfig.auth_infos.into_iter();
    let user = users.find(|it| Some(&it.name) == context.user.as_ref());

    let server = given(&cluster.server).unwrap_or_default().trim();
    let server = Url::parse(server)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let server = server.ok_or(Malformed("server", "an https:// or http:// URL"))?;
    let proxy = match given(&cluster.proxy_url) {
        Some(url) => Some(proxy::parse("the kubeconfig's proxy-url", url)?),
        None => proxy::from_env(&server, None)?,
    };
    let uri = |url: Url, field| url.as_str().parse().map_err(|_| Malformed(field, "a URL"));
    let ca = inline_or_file(
        "certificate-authority-data",
        cluster.certificate_authority_data.as_deref(),
        &cluster.certificate_authority,
    )?;

    let mut config = Config::new(uri(server, "server")?);
    config.proxy_url = proxy.map(|url| uri(url, "proxy-url")).transpose()?;
    config.root_cert = ca
        .map(|pem| tls::certificates(&pem, "certificate-authority"))
        .transpose()?;
    config.default_namespace = given(&context.namespace).unwrap_or("default").to_owned();
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = given(&cluster.tls_server_name).map(Into::into);
    config.auth_info = user.and_then(|it| it.auth_info).unwrap_or_default();
    if let Some(exec) = config
        .auth_info
        .exec
        .as_mut()
        .filter(|it| it.provide_cluster_info)
    {
        let info = (&cluster).try_into();
        exec.cluster = Some(info.map_err(|_| Malformed("cluster", "usable by an exec plugin"))?);
    }
    Ok(config)
}

/// Go reads an empty string as an absent field.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// The bytes of a field that is inline, in base64 with or without line breaks, or in a file.
fn inline_or_file(
    field: &'static str,
    data: Option<&str>,
    file: &Option<String>,
) -> Result<Option<Vec<u8>>, KubeconfigError> {
    let digits: String = data.unwrap_or_default().split_whitespace().collect();
    if !digits.is_empty() {
        let decoded = BASE64_STANDARD.decode(digits);
        return decoded.map(Some).map_err(|_| Malformed(field, "base64"));
    }
    let read =
        |path: &str| std::fs::read(path).map_err(|error| KubeconfigError::File(path.into(), error));
    given(file).map(read).transpose()
}
