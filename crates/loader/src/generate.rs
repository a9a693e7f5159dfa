//! Makes the passwords and certificates that a release asks for.

use std::{collections::BTreeMap, time::Duration};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use relsync_cluster::clock;
use relsync_payload::{CertificateSpec, Generate};
use serde_json::{Value, json};

const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const DEFAULT_VALIDITY: Duration = Duration::from_hours(10 * 365 * 24);
const MAX_VALIDITY: Duration = Duration::from_hours(100 * 365 * 24);
/// A certificate is valid from a little earlier, for nodes whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// A new value for the parameter `name`.
pub fn value(name: &str, how: &Generate) -> Result<Value, String> {
    let made = match &how.certificate {
        Some(spec) => certificate(name, spec),
        None => password(how.password.clone().unwrap_or_default().length).map(Value::from),
    };
    made.map_err(|cause| format!("parameter {name} cannot be generated: {cause}"))
}

/// The value of a certificate parameter in the `data` of a TLS Secret.
pub(crate) fn certificate_in(data: &BTreeMap<String, Vec<u8>>) -> Option<Value> {
    let text = |key: &str| {
        str::from_utf8(data.get(key)?)
            .ok()
            .filter(|it| !it.is_empty())
    };
    Some(
        json!({"cert": text("tls.crt")?, "key": text("tls.key")?, "ca": text("ca.crt").unwrap_or_default()}),
    )
}

fn password(length: usize) -> Result<String, String> {
    let mut password = String::new();
    while password.len() < length {
        let mut bytes = [0; 64];
        getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
        // Six bits that are past the alphabet's end are dropped, so that no character is favoured.
        let characters = bytes
            .iter()
            .filter_map(|byte| ALPHABET.get(usize::from(byte & 63)));
        password.extend(characters.map(|it| char::from(*it)));
    }
    password.truncate(length);
    Ok(password)
}

fn certificate(name: &str, spec: &CertificateSpec) -> Result<Value, String> {
    let validity = match &spec.duration {
        Some(text) => text
            .parse::<relsync_api::Duration>()
            .map_err(|error| format!("duration: {error}"))?
            .get(),
        None => DEFAULT_VALIDITY,
    };
    if validity.is_zero() || validity > MAX_VALIDITY {
        return Err("duration must be more than 0, and at most 100 years".into());
    }
    if let Some(bad) = spec
        .ip_addresses
        .iter()
        .find(|it| it.parse::<std::net::IpAddr>().is_err())
    {
        return Err(format!("{bad:?} in ipAddresses is no IP address"));
    }
    let common_name = spec.common_name.as_ref().or(spec.dns_names.first());
    issue(
        common_name.map_or(name, String::as_str),
        [&spec.dns_names[..], &spec.ip_addresses].concat(),
        validity,
    )
    .map_err(|error| error.to_string())
}

/// The CA's key is dropped, so the CA vouches for this one certificate.
fn issue(common_name: &str, names: Vec<String>, validity: Duration) -> Result<Value, rcgen::Error> {
    let now = rcgen::date_time_ymd(1970, 1, 1)
        + Duration::from_secs(clock::timestamp().as_second().unsigned_abs());
    let params = |common_name: &str, names| {
        let mut params = CertificateParams::new(names)?;
        (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + validity);
        params.distinguished_name = DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::CommonName, common_name);
        Ok::<_, rcgen::Error>(params)
    };
    let (mut ca, ca_key) = (
        params(&format!("{common_name} CA"), Vec::new())?,
        KeyPair::generate()?,
    );
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let (mut leaf, key) = (params(common_name, names)?, KeyPair::generate()?);
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    leaf.use_authority_key_identifier_extension = true;
    Ok(json!({
        "ca": ca.self_signed(&ca_key)?.pem(),
        "cert": leaf.signed_by(&key, &Issuer::new(ca, ca_key))?.pem(),
        "key": key.serialize_pem(),
    }))
}
