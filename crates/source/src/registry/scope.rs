//! Which images a key of a Docker config, or a provider's `matchImages` entry, is for.

use crate::reference::{self, Reference};

/// A host, which may have globs, with an optional port and path. It matches as in the kubelet.
pub(super) struct Scope {
    pub host: String,
    /// Empty, or starts with a slash.
    path: String,
}

impl Scope {
    pub fn parse(key: &str) -> Self {
        let url = key
            .split_once("://")
            .map_or(key, |(_, rest)| rest)
            .trim_end_matches('/');
        let (host, path) = url.split_at(url.find('/').unwrap_or(url.len()));
        // Old clients wrote the API's URL, such as https://index.docker.io/v1/.
        let path = ["/v1", "/v2"]
            .iter()
            .find_map(|api| reference::below(path, api))
            .unwrap_or(path);
        Self {
            host: reference::canonical_host(host),
            path: path.to_owned(),
        }
    }

    pub fn covers(&self, image: &Reference) -> bool {
        let (patterns, labels) = (
            self.host.split(['.', ':']),
            image.registry().split(['.', ':']),
        );
        port(&self.host) == port(image.registry())
            && patterns.clone().count() == labels.clone().count()
            && patterns
                .zip(labels)
                .all(|(pattern, label)| glob_matches(pattern, label))
            && format!("/{}", image.repository()).starts_with(&self.path)
    }
}

/// The values whose scopes cover `image`, the most specific first.
pub(super) fn matching<T: Clone>(entries: &[(Scope, T)], image: &Reference) -> Vec<T> {
    let path = format!("/{}", image.repository());
    let mut found: Vec<_> = entries
        .iter()
        .filter(|(scope, _)| scope.covers(image))
        .collect();
    found.sort_by_key(|(scope, _)| {
        let splits_a_name = reference::below(&path, &scope.path).is_none();
        (
            splits_a_name,
            std::cmp::Reverse(scope.path.len()),
            scope.host.contains('*'),
        )
    });
    found.into_iter().map(|(_, value)| value.clone()).collect()
}

fn port(host: &str) -> Option<u16> {
    host.rsplit_once(':')?.1.parse().ok()
}

/// Each `*` stands for any text within the label.
fn glob_matches(pattern: &str, label: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == label;
    };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = label
        .strip_prefix(prefix)
        .and_then(|it| it.strip_suffix(suffix));
    let mut parts = middle.split('*');
    inner
        .and_then(|inner| parts.try_fold(inner, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
