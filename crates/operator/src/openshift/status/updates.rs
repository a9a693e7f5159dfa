//! Conditional updates, as a ClusterVersion has them.
//!
//! Its schema is stricter than an update graph's, and one odd risk must not get all of status refused.

use std::collections::HashSet;

use relsync_api::{ConditionalUpdate, Risk};
use serde_json::{Value, json};

use crate::openshift::{items, text};

const RECOMMENDED: &str = "Recommended";

pub(super) fn write(updates: &[ConditionalUpdate], before: &Value) -> Value {
    let with_risks = updates.iter().filter(|update| !update.risks.is_empty());
    with_risks
        .map(|update| write_update(update, before))
        .collect()
}

fn write_update(update: &ConditionalUpdate, before: &Value) -> Value {
    let status = json!(update.recommended);
    let since = (items(before).iter())
        .filter(|earlier| earlier["release"]["version"] == *update.release.version)
        .filter_map(recommended)
        .find(|earlier| earlier["status"] == status)
        .map_or_else(
            || json!(relsync_cluster::clock::now()),
            |earlier| earlier["lastTransitionTime"].clone(),
        );
    let is_word = update.reason.starts_with(|c: char| c.is_ascii_alphabetic())
        && update.reason.chars().all(|c| c.is_ascii_alphanumeric());
    let mut names = HashSet::new();
    let risks = update.risks.iter().filter(|risk| names.insert(&risk.name));
    json!({
        "release": update.release,
        "risks": risks.take(200).map(write_risk).collect::<Value>(),
        "conditions": [{
            "type": RECOMMENDED,
            "status": status,
            "reason": if is_word { &update.reason } else { "ExposedToRisks" },
            "message": update.message,
            "lastTransitionTime": since,
        }],
    })
}

fn write_risk(risk: &Risk) -> Value {
    let rules = risk
        .matching_rules
        .iter()
        .filter_map(|rule| match (&*rule.type_, &rule.promql) {
            ("Always", _) => Some(json!({"type": "Always"})),
            ("PromQL", Some(query)) => Some(json!({"type": "PromQL", "promql": {"promql": query}})),
            _ => None,
        });
    let mut rules: Vec<_> = rules.collect();
    if rules.is_empty() {
        // A risk that cannot be evaluated counts as one that applies.
        rules.push(json!({"type": "Always"}));
    }
    let or = |text: &str, fallback: &str| if text.is_empty() { fallback } else { text }.to_owned();
    let is_url = risk
        .url
        .parse::<http::Uri>()
        .is_ok_and(|url| url.scheme().is_some());
    json!({
        "name": or(&risk.name, "Unnamed"),
        "message": or(&risk.message, "The update graph gives no details."),
        "url": if is_url { &risk.url } else { "about:blank" },
        "matchingRules": rules,
    })
}

fn recommended(update: &Value) -> Option<&Value> {
    items(&update["conditions"])
        .iter()
        .find(|condition| condition["type"] == RECOMMENDED)
}

pub(super) fn read(updates: &Value) -> Vec<ConditionalUpdate> {
    items(updates).iter().filter_map(read_update).collect()
}

fn read_update(update: &Value) -> Option<ConditionalUpdate> {
    let info = recommended(update)?;
    // Only the message tells which of the risks apply. One that CVO wrote names none like this.
    let message = info["message"].as_str().unwrap_or_default();
    let says = |risk: &Value, words| {
        text(&risk["name"]).is_some_and(|name| message.contains(&format!("{name}{words}")))
    };
    let names_any = items(&update["risks"]).iter().any(|risk| says(risk, ": "));
    let applies = |risk: &Value| match info["status"].as_str() {
        Some("True") => "False",
        _ if says(risk, " cannot be evaluated") => "Unknown",
        Some("False") if says(risk, ": ") => "True",
        Some("False") if names_any => "False",
        _ => "Unknown",
    };
    let risks = items(&update["risks"]).iter().map(|risk| {
        let rules = items(&risk["matchingRules"]).iter();
        let rules =
            rules.map(|rule| json!({"type": rule["type"], "promql": rule["promql"]["promql"]}));
        json!({
            "name": risk["name"],
            "message": risk["message"],
            "url": risk["url"],
            "matchingRules": rules.collect::<Value>(),
            "applies": applies(risk),
        })
    });
    serde_json::from_value(json!({
        "release": update["release"],
        "risks": risks.collect::<Value>(),
        "recommended": info["status"],
        "reason": info["reason"],
        "message": info["message"],
    }))
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_risk_is_made_to_fit_the_schema_and_keeps_its_time() {
        let update = json!({
            "release": {"version": "4.20.1", "image": "r@b"},
            "risks": [{"name": "slow-etcd", "message": "", "matchingRules": [{"type": "Oracle"}], "applies": "Unknown"}],
            "recommended": "Unknown", "reason": "slow-etcd", "message": "m",
        });
        let mut written = write(&[serde_json::from_value(update).unwrap()], &Value::Null);
        let (risk, condition) = (&written[0]["risks"][0], &written[0]["conditions"][0]);
        assert_eq!(risk["matchingRules"], json!([{"type": "Always"}]));
        assert_eq!(
            (&risk["url"], &condition["reason"]),
            (&json!("about:blank"), &json!("ExposedToRisks"))
        );
        written[0]["conditions"][0]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
        assert_eq!(write(&read(&written), &written), written);
    }
}
