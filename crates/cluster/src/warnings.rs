//! The `Warning` headers of the API server's replies.

use http::{HeaderMap, header};

/// Bounds what a webhook can make relsync keep.
const MAX_WARNINGS: usize = 16;

/// The texts of the warnings in `headers`. Kubernetes sends each as `299 - "text"`.
pub(crate) fn parse(headers: &HeaderMap, is_about_secrets: bool) -> Vec<String> {
    let text = |value: &http::HeaderValue| {
        let line = String::from_utf8_lossy(value.as_bytes());
        let quoted = line.strip_prefix("299 ")?.split_once(' ')?.1;
        // Only `"` and `\` are escaped, as they are in JSON.
        let text: String = serde_json::from_str(quoted).ok()?;
        Some(match is_about_secrets {
            true => "the API server gives a warning, which is left out because it may quote a value; `kubectl apply --dry-run=server` shows it".to_owned(),
            false => text,
        })
    };
    let all = headers.get_all(header::WARNING).iter();
    all.filter_map(text).take(MAX_WARNINGS).collect()
}

/// A level of the Pod Security Standards, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the values are Kubernetes' own")]
pub enum PodSecurityLevel {
    Privileged,
    Baseline,
    Restricted,
}

impl PodSecurityLevel {
    /// The level that a namespace's label names.
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "privileged" => Some(Self::Privileged),
            "baseline" => Some(Self::Baseline),
            "restricted" => Some(Self::Restricted),
            _ => None,
        }
    }

    /// The most lenient level that `warning` shows a workload's Pods to violate.
    pub fn warned_of(warning: &str) -> Option<Self> {
        let rest = warning.strip_prefix("would violate PodSecurity \"")?;
        // A warning about `restricted` also lists the violations of `baseline`.
        let of_baseline = [
            " host namespaces (",
            " hostPort (",
            " privileged (",
            " forbidden sysctls (",
        ];
        match of_baseline.iter().any(|it| rest.contains(it)) {
            true => Some(Self::Baseline),
            false => Self::parse(rest.split_once(':')?.0),
        }
    }
}
