//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, as Go's `net/http` reads them.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

/// A proxy setting that is no URL. The value is not shown, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not a proxy's URL, such as http://proxy.example:3128")]
pub struct InvalidProxy(String);

/// The proxy that the environment names for `target`. The variable `fallback`, such as
/// `ALL_PROXY`, is read if the scheme's own is not set.
pub fn from_env(target: &Url, fallback: Option<&str>) -> Result<Option<Url>, InvalidProxy> {
    select(target, fallback, |name| std::env::var(name).ok())
}

/// Reads the proxy in the setting `name`. Without a scheme it is an HTTP proxy.
pub fn parse(name: &str, value: &str) -> Result<Url, InvalidProxy> {
    let scheme = if value.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{}", value.trim())).ok();
    url.filter(Url::has_host)
        .ok_or_else(|| InvalidProxy(name.to_owned()))
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost") || address(url).is_some_and(|it| it.is_loopback())
}

fn select(
    target: &Url,
    fallback: Option<&str>,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Option<Url>, InvalidProxy> {
    let read = |name: &str| {
        let values = [env(name), env(&name.to_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let no_proxy = read("NO_PROXY").unwrap_or_default().to_lowercase();
    // Through a proxy, a loopback address would mean the proxy's own host.
    if is_loopback(target)
        || no_proxy
            .split(',')
            .any(|entry| excludes(entry.trim(), target))
    {
        return Ok(None);
    }
    let own = if target.scheme() == "https" {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    };
    let mut names = [own].into_iter().chain(fallback);
    names
        .find_map(|name| Some(parse(name, &read(name)?)))
        .transpose()
}

fn address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

/// Whether one entry of `NO_PROXY` covers `target`. A malformed entry covers nothing.
fn excludes(entry: &str, target: &Url) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(range) = entry.parse::<IpNet>() {
        return address(target).is_some_and(|it| range.contains(&it));
    }
    let host = match entry.rsplit_once(':') {
        Some((host, port)) if entry.parse::<IpAddr>().is_err() => {
            if port.parse().ok() != target.port_or_known_default() {
                return false;
            }
            host
        }
        _ => entry,
    };
    if let Ok(listed) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return address(target) == Some(listed);
    }
    let suffix = host.strip_prefix('*').unwrap_or(host);
    let below = target
        .domain()
        .and_then(|domain| domain.strip_suffix(suffix));
    !suffix.is_empty()
        && below
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.') || suffix.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(target: &str, env: &[(&str, &str)]) -> Option<String> {
        let read = |name: &str| env.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let url = select(&target.parse().unwrap(), None, read).unwrap();
        url.map(String::from)
    }

    #[test]
    fn no_proxy_entries_match_as_in_go() {
        for (entry, target, is_direct) in [
            ("a.example,", "https://a.example", true),
            (" , A.example", "https://b.a.example:5000", true),
            ("a.example", "https://ba.example", false),
            (".a.example", "https://b.a.example", true),
            ("*.a.example", "https://a.example", false),
            ("a.example:5000", "https://a.example:5000", true),
            ("a.example:5000", "https://a.example", false),
            ("a.example:443", "https://a.example", true),
            ("what is this,10.0.0.0/8", "https://10.1.2.3:6443", true),
            ("10.0.0.0/8", "https://11.1.2.3", false),
            ("10.1.2.3:6443", "https://10.1.2.3:6443", true),
            ("fd00::1", "https://[fd00::1]:6443", true),
            ("[fd00::1]:6443", "https://[fd00::1]:6443", true),
            ("x,*", "https://a.example", true),
            (",", "https://a.example", false),
            ("", "https://127.0.0.2", true),
            ("", "https://localhost:6443", true),
        ] {
            let found = proxy(target, &[("HTTPS_PROXY", "p:1"), ("no_proxy", entry)]);
            assert_eq!(found.is_none(), is_direct, "{entry:?} for {target}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable() {
        let env = [("HTTPS_PROXY", ""), ("https_proxy", "p.example:3128")];
        assert_eq!(
            proxy("https://a.example", &env).unwrap(),
            "http://p.example:3128/"
        );
        assert_eq!(proxy("http://a.example", &env), None);
        assert_eq!(proxy("https://a.example", &[("ALL_PROXY", "p:1")]), None);
    }
}
