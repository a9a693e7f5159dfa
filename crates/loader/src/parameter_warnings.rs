//! What status says of the accepted release's parameters: unused values, and certificates to replace.

use std::time::Duration;

use jiff::Timestamp;
use relsync_api::Warning;
use relsync_model::{RenderSettings, join_limited, parameters::names_set};
use relsync_payload::{ParameterValue, ParameterValues};
use x509_cert::{
    Certificate,
    der::DecodePem,
    ext::pkix::{SubjectAltName, name::GeneralName},
};

/// A certificate is reported for this long before it expires, or for the last third of a shorter life.
const NOTICE: Duration = Duration::from_hours(30 * 24);
const MAX_WARNINGS: usize = 10;

/// The warnings at `now` about `values`, which were made from `settings`.
pub(crate) fn warnings(
    values: &ParameterValues,
    settings: &RenderSettings,
    now: Timestamp,
) -> Vec<Warning> {
    let mut unused = names_set(settings);
    unused.retain(|name| !values.values.contains_key(*name));
    let unused = (!unused.is_empty()).then(|| {
        format!(
            "this version has no parameter {}; such a value is kept for a version that has",
            join_limited(unused, 10)
        )
    });
    let of_certificates = certificates(values).filter_map(|(name, value, facts)| {
        let uncovered = value.dns_names.iter().find(|it| !facts.covers(it));
        let fault = match uncovered {
            _ if now >= facts.expires => format!("expired at {}", facts.expires),
            _ if now >= facts.warn_from => format!("expires at {}", facts.expires),
            Some(host) => format!("is not valid for {host}"),
            None => return None,
        };
        let advice = match value.rotation {
            Some(_) => "make a new one with `relsync rotate`",
            None => "set a new one",
        };
        Some(format!("the certificate {name} {fault}; {advice}"))
    });
    let warning = |message| Warning {
        source: "Parameters".into(),
        message,
    };
    unused
        .into_iter()
        .chain(of_certificates)
        .take(MAX_WARNINGS)
        .map(warning)
        .collect()
}

/// When the warnings about `values` next change.
pub(crate) fn next_change(values: &ParameterValues, now: Timestamp) -> Option<Timestamp> {
    let times = certificates(values).flat_map(|(.., facts)| [facts.warn_from, facts.expires]);
    times.filter(|time| *time > now).min()
}

struct Facts {
    warn_from: Timestamp,
    expires: Timestamp,
    dns_names: Vec<String>,
}

fn certificates(
    values: &ParameterValues,
) -> impl Iterator<Item = (&String, &ParameterValue, Facts)> {
    let certificates = values.values.iter().filter(|(_, it)| it.is_certificate);
    certificates.filter_map(|(name, it)| Some((name, it, Facts::of(it.value["cert"].as_str()?)?)))
}

impl Facts {
    /// Of the first certificate in `chain`.
    fn of(chain: &str) -> Option<Self> {
        let first = chain.split_inclusive("-----END CERTIFICATE-----").next()?;
        let certificate = Certificate::from_pem(first.trim()).ok()?.tbs_certificate;
        let [from, until] = [
            certificate.validity.not_before,
            certificate.validity.not_after,
        ]
        .map(|it| it.to_unix_duration());
        let time = |since_epoch| Timestamp::UNIX_EPOCH.checked_add(since_epoch).ok();
        let names = certificate.get::<SubjectAltName>().ok().flatten();
        let dns_names = names
            .into_iter()
            .flat_map(|(_, it)| it.0)
            .filter_map(|name| match name {
                GeneralName::DnsName(name) => Some(name.to_string()),
                _ => None,
            });
        Some(Self {
            warn_from: time(until - NOTICE.min(until.saturating_sub(from) / 3))?,
            expires: time(until)?,
            dns_names: dns_names.collect(),
        })
    }

    fn covers(&self, host: &str) -> bool {
        let wildcard = host
            .split_once('.')
            .map(|(_, parent)| format!("*.{parent}"));
        (self.dns_names.iter())
            .any(|it| it.eq_ignore_ascii_case(host) || Some(it) == wildcard.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_certificate_is_reported_before_it_expires_and_when_its_host_has_changed() {
        let how = json!({"certificate": {"dnsNames": ["a.example"], "duration": "8760h"}});
        let value = crate::generate::value("tls", &serde_json::from_value(how).unwrap()).unwrap();
        let values = |host: &str| -> ParameterValues {
            let tls =
                json!({"value": value, "isCertificate": true, "dnsNames": [host], "rotation": 0});
            serde_json::from_value(json!({"values": {"tls": tls}})).unwrap()
        };
        let said = |host, now| {
            let found = warnings(&values(host), &RenderSettings::default(), now);
            found.into_iter().map(|it| it.message).collect::<String>()
        };
        let now = Timestamp::now();
        let first = next_change(&values("a.example"), now).unwrap();
        let expiry = next_change(&values("a.example"), first).unwrap();
        assert_eq!(first + NOTICE, expiry);
        assert_eq!(said("a.example", first - Duration::from_secs(1)), "");
        assert!(said("a.example", first).contains(&format!("tls expires at {expiry}")));
        assert!(said("a.example", expiry).contains("tls expired at"));
        assert!(said("b.example", now).contains("tls is not valid for b.example"));
    }
}
