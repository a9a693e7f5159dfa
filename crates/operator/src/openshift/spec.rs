//! Reads a ClusterVersion's spec as a ClusterRelease's.

use relsync_api::{ClusterReleaseSpec, ClusterReleaseStatus};
use relsync_model::{UnreadableField, decode_spec};
use serde_json::{Value, json};

use super::{Settings, capabilities, items, text};

/// CVO never gives up on a rollout, and a whole cluster's may well take hours.
const PROGRESS_DEADLINE: &str = "6h";
/// The `desiredUpdate.mode` that checks a release and does not update to it.
const PREFLIGHT: &str = "Preflight";

pub(super) fn read(
    spec: &Value,
    status: &ClusterReleaseStatus,
    settings: &Settings,
) -> (ClusterReleaseSpec, Vec<UnreadableField>) {
    let requested = capabilities::requested(&spec["capabilities"]);
    let mut capabilities = requested.clone().unwrap_or_default();
    if let Some((wanted, observed_status)) = capabilities.as_mut().zip(status.capabilities.as_ref())
    {
        // None can be turned off again.
        wanted.extend(observed_status.enabled.iter().cloned());
    }
    let named = |name: &Option<String>| name.as_ref().map(|name| json!({"name": name}));
    let update = desired_update(&spec["desiredUpdate"], status);
    // A mode that this relsync does not know must not start an update either.
    let mode = text(&spec["desiredUpdate"]["mode"]);
    let unknown_mode = mode
        .filter(|it| *it != PREFLIGHT)
        .map(|mode| UnreadableField {
            name: "desiredUpdate".into(),
            cause: format!("spec.desiredUpdate.mode: {mode:?} is not {PREFLIGHT}"),
        });
    let (spec, mut unreadable) = decode_spec(json!({
        "desiredUpdate": update.as_ref().filter(|_| mode.is_none()),
        "preflight": update.as_ref().filter(|_| mode == Some(PREFLIGHT)),
        "channel": text(&spec["channel"]),
        "upstream": text(&spec["upstream"]),
        "verification": {"signatureStores": items(&spec["signatureStores"])},
        "registry": {
            "pullSecretRef": named(&settings.pull_secret),
            "caRef": named(&settings.ca_secret),
        },
        "profile": settings.profile,
        "capabilities": capabilities,
        "overrides": items(&spec["overrides"]),
        "rollout": {"installOrder": "Parallel", "progressDeadline": PROGRESS_DEADLINE},
    }));
    unreadable.extend(unknown_mode);
    let name = "capabilities".to_owned();
    unreadable.extend(requested.err().map(|cause| UnreadableField { name, cause }));
    (spec, unreadable)
}

fn desired_update(update: &Value, status: &ClusterReleaseStatus) -> Option<Value> {
    let version = text(&update["version"]);
    // A version alone may also name a release that ran here before.
    let earlier = status
        .history
        .iter()
        .find(|entry| Some(&*entry.version) == version);
    let image = text(&update["image"]).or(earlier.map(|entry| &*entry.image));
    image.or(version)?;
    Some(json!({"image": image, "version": version, "force": update["force"] == true}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(spec: Value, status: Value) -> Result<ClusterReleaseSpec, String> {
        let settings = Settings {
            release_image: "registry.example/release:1".parse().unwrap(),
            profile: None,
            rendering: Default::default(),
            pull_secret: None,
            ca_secret: None,
        };
        let (spec, unreadable) = read(&spec, &super::super::status::read(&status), &settings);
        unreadable
            .first()
            .map_or(Ok(spec), |field| Err(field.to_string()))
    }

    #[test]
    fn no_mode_but_the_default_asks_for_an_update() {
        let with = |mode| {
            translate(
                json!({"desiredUpdate": {"image": "r/a:2", "mode": mode}}),
                Value::Null,
            )
        };
        let images = |spec: ClusterReleaseSpec| {
            (
                spec.desired_update.and_then(|it| it.image),
                spec.preflight.and_then(|it| it.image),
            )
        };
        assert_eq!(with("").map(images), Ok((Some("r/a:2".into()), None)));
        assert_eq!(
            with("Preflight").map(images),
            Ok((None, Some("r/a:2".into())))
        );
        assert!(
            with("Rehearse")
                .unwrap_err()
                .contains("spec.desiredUpdate.mode")
        );
    }

    #[test]
    fn empty_strings_ask_for_nothing() {
        let spec =
            json!({"channel": "", "desiredUpdate": {"image": "", "version": "", "force": false}});
        let spec = translate(spec, Value::Null).unwrap();
        assert_eq!((spec.desired_update, spec.channel), (None, None));
    }

    #[test]
    fn capabilities_are_the_baseline_the_additions_and_those_already_enabled() {
        let spec = |set| json!({"capabilities": {"baselineCapabilitySet": set, "additionalEnabledCapabilities": ["Build"]}});
        let status = json!({"capabilities": {"enabledCapabilities": ["Console"]}});
        let enabled = |set| {
            translate(spec(set), status.clone())
                .map(|spec| spec.capabilities.map(|names| names.join(" ")))
        };
        assert_eq!(enabled("vCurrent"), Ok(None));
        assert_eq!(enabled("None"), Ok(Some("Build Console".into())));
        assert_eq!(
            enabled("v4.11"),
            Ok(Some(
                "Build Console MachineAPI baremetal marketplace openshift-samples".into()
            ))
        );
        assert!(
            enabled("latest")
                .unwrap_err()
                .contains("baselineCapabilitySet")
        );
    }
}
