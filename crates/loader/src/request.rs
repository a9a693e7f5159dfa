//! What the loader is asked for.

use std::borrow::Cow;

use relsync_api::ClusterReleaseSpec;
use relsync_model::RenderSettings;
use relsync_payload::{ContentHash, OpenShiftSettings};
use semver::Version;

use crate::{AutoUpdateTarget, ChannelInput, attempt::LoadTarget};

/// The part of a spec that concerns the loader. A change of it cancels the attempt under way.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub(crate) spec: ClusterReleaseSpec,
    /// The revision to roll back from, because its rollout has passed the progress deadline.
    pub(crate) abandon: Option<u64>,
    /// None without a channel.
    pub(crate) channel_input: Option<ChannelInput>,
    rendering: Option<OpenShiftSettings>,
}

impl Request {
    /// The request in `spec`. `overdue` is the revision whose rollout has passed its deadline.
    pub fn new(spec: &ClusterReleaseSpec, overdue: Option<u64>) -> Self {
        let abandon = overdue.filter(|_| spec.rollout.auto_rollback);
        // These steer the applier alone, and must not interrupt a download.
        let spec = ClusterReleaseSpec {
            rollout: Default::default(),
            drift: Default::default(),
            suspend: false,
            deletion_policy: Default::default(),
            // What these come to is in the guidance.
            upstream: None,
            channel: None,
            auto_update: None,
            ..spec.clone()
        };
        Self {
            spec,
            abandon,
            channel_input: None,
            rendering: None,
        }
    }

    /// The same request, with render settings that a spec has no fields for.
    pub fn rendered_with(self, rendering: Option<OpenShiftSettings>) -> Self {
        Self { rendering, ..self }
    }

    /// The same request, with what the channel says of it.
    pub fn with_channel(self, channel_input: Option<ChannelInput>) -> Self {
        Self {
            channel_input,
            ..self
        }
    }

    /// The guidance, unless it is about another version than the `accepted` one.
    pub(crate) fn channel_input(&self, accepted: Option<&Version>) -> Option<&ChannelInput> {
        self.channel_input
            .as_ref()
            .filter(|it| it.from.as_ref() == accepted)
    }

    pub(crate) fn awaits_channel(&self, accepted: Option<&Version>) -> bool {
        self.channel_input.is_some() && self.channel_input(accepted).is_none_or(|it| it.is_awaited)
    }

    pub(crate) fn automatic(&self, accepted: &Version) -> Option<&AutoUpdateTarget> {
        self.channel_input(Some(accepted))?.automatic.as_ref()
    }

    /// The spec that `load_target` is judged by. `force` was for the requested release, and for no later one.
    pub(crate) fn spec_for(&self, load_target: &LoadTarget) -> Cow<'_, ClusterReleaseSpec> {
        let mut spec = Cow::Borrowed(&self.spec);
        if load_target.automatic
            && let Some(desired) = &mut spec.to_mut().desired_update
        {
            desired.force = false;
        }
        spec
    }

    pub(crate) fn image(&self) -> Option<&str> {
        self.spec.desired_update.as_ref()?.image.as_deref()
    }

    pub(crate) fn version(&self) -> Option<&str> {
        self.spec.desired_update.as_ref()?.version.as_deref()
    }

    pub(crate) fn is_forced(&self) -> bool {
        self.spec
            .desired_update
            .as_ref()
            .is_some_and(|desired| desired.force)
    }

    pub(crate) fn render_settings(&self) -> RenderSettings {
        RenderSettings {
            rendering: self.rendering.clone(),
            ..RenderSettings::from(&self.spec)
        }
    }

    /// Stays the same for as long as the candidate does, so that a new key is a retry. A new waiver
    /// is not: whoever waits for its outcome would take the standing refusal for the answer.
    /// The edits that change it also say "try it again" after an automatic rollback.
    pub(crate) fn candidate_id(&self) -> ContentHash {
        hash(&(&self.spec.desired_update, self.render_settings()))
    }

    /// The same for an automatic update, which the spec does not name.
    pub(crate) fn automatic_id(&self, load_target: &LoadTarget) -> ContentHash {
        hash(&(&load_target.version, self.render_settings()))
    }

    /// Stays the same for as long as the spec names the same release.
    pub(crate) fn target_id(&self) -> ContentHash {
        hash(&(self.image(), self.version()))
    }
}

fn hash<T: serde::Serialize>(value: &T) -> ContentHash {
    ContentHash::of(&serde_json::to_vec(value).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// If they moved, an upgrade of the operator would retry a release that was rolled back. So a
    /// new field of what they cover must not be serialized while it has its default.
    #[test]
    fn the_identities_in_the_store_stay_what_they_were() {
        let spec = json!({
            "desiredUpdate": {"image": "r/a:1", "version": "1.0.0", "waive": [{"check": "A", "version": "1.0.0"}]},
            "patches": [{"target": {"name": "a"}, "patch": "{}"}],
            "imageMirrors": [{"source": "a", "mirror": "b"}],
        });
        let request = Request::new(&serde_json::from_value(spec).unwrap(), None);
        let ids = [
            request.candidate_id(),
            request.target_id(),
            request.render_settings().id(),
        ];
        assert_eq!(
            ids.map(|id| id.to_string()),
            ["f6e844a77e457b76", "a0cf0919807dff39", "9eed95b2bef89b4d"]
        );
    }

    #[test]
    fn so_do_those_of_automatic_updates_and_of_openshift_settings() {
        let spec = json!({"profile": "edge", "capabilities": ["a"]});
        let request = Request::new(&serde_json::from_value(spec).unwrap(), None)
            .rendered_with(serde_json::from_value(json!({"featureSet": "X"})).unwrap());
        let load_target = LoadTarget {
            image: "r.example/a:1".parse().unwrap(),
            version: Some("1.0.0".into()),
            render_settings: request.render_settings(),
            recovering: false,
            automatic: true,
        };
        let ids = [
            request.automatic_id(&load_target),
            request.render_settings().id(),
        ];
        assert_eq!(
            ids.map(|id| id.to_string()),
            ["fa6ab60c30501dca", "7e0acd05fe3fa930"]
        );
    }
}
