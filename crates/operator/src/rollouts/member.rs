//! Reading a ClusterRelease as a member of a rollout, and writing to one.

use relsync_api::ClusterRelease;
use relsync_cluster::{ApiResource, Detail, Live, Query};
use relsync_fleet::{CLAIM_ANNOTATION, Member, MemberWrite};
use relsync_model::{decode_spec, decode_status};
use serde_json::{Value, json};

use super::mirror::Versioned;

/// What is kept of a ClusterRelease.
pub(super) struct Watched {
    pub member: Member,
    has_annotations: bool,
}

impl Watched {
    pub fn of(live: &Live) -> Option<Self> {
        let release = ClusterRelease {
            metadata: serde_json::from_value(live.field("metadata")).ok()?,
            spec: decode_spec(live.field("spec")).0,
            status: Some(decode_status(live.field("status")).0),
        };
        Some(Self {
            member: Member::of(&release),
            has_annotations: !live.meta.annotations.is_empty(),
        })
    }
}

pub(super) fn query() -> Query {
    Query::all(ApiResource::cluster_releases(), Detail::Whole)
}

/// The JSON patch for `write`. It fails if the member has changed in any way since it was `seen`.
pub(super) fn patch(seen: &Versioned<Watched>, write: &MemberWrite) -> Value {
    let Watched {
        member,
        has_annotations,
    } = &*seen.value;
    let mut patch = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": seen.resource_version}),
    ];
    let mut set = |path: &str, value: Value| {
        patch.push(json!({"op": "add", "path": path, "value": value}));
        if value.is_null() {
            // After the add, since removing a field that is absent is an error.
            patch.push(json!({"op": "remove", "path": path}));
        }
    };
    if !has_annotations {
        set("/metadata/annotations", json!({}));
    }
    let claim = write.claim.as_ref().map(|it| json!(it).to_string());
    set(
        &format!(
            "/metadata/annotations/{}",
            CLAIM_ANNOTATION.replace('/', "~1")
        ),
        json!(claim),
    );
    if write.preflight != member.preflight {
        set("/spec/preflight", json!(write.preflight));
    }
    if write.desired_update != member.desired_update {
        set("/spec/desiredUpdate", json!(write.desired_update));
    }
    patch.into()
}
