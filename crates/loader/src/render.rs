//! Renders a payload for one cluster.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::future::join_all;
use relsync_api::PatchType;
use relsync_model::RenderSettings;
use relsync_payload::{ImageMirror, Patch, PatchKind, PatchTarget, Payload, Release, Settings};
use relsync_store::PackedPayload;

use crate::{LoadContext, LoadError, LoadErrorKind};

/// Parses the files of `payload`.
pub(crate) async fn parse(
    context: &LoadContext,
    payload: PackedPayload,
) -> Result<Arc<Payload>, LoadError> {
    let limits = context.options.payload_limits.clone();
    let work = move || {
        let (files, hint) = payload.unpack().map_err(|error| error.to_string())?;
        Payload::parse(files, hint.as_deref(), &limits).map_err(|problems| problems.to_string())
    };
    let parsed = context.options.downloads.parse(work).await;
    parsed
        .map(Arc::new)
        .map_err(|cause| LoadErrorKind::Payload.because(cause))
}

/// The objects of `payload`, which came from `image`, as this cluster is to have them.
pub(crate) async fn render(
    context: &LoadContext,
    payload: Arc<Payload>,
    image: &str,
    render_settings: &RenderSettings,
    capabilities_in_use: &BTreeSet<String>,
) -> Result<Arc<Release>, LoadError> {
    // A kind that cannot be looked up is left to the payload's own CRDs and the built-in table.
    let scope = |(group, version, kind): (String, String, String)| async move {
        let resource = context.target.resolve(&group, &version, &kind).await.ok()?;
        Some(((group, kind), resource.is_namespaced()))
    };
    let scopes: HashMap<_, _> = join_all(payload.kinds().into_iter().map(scope))
        .await
        .into_iter()
        .flatten()
        .collect();
    let settings = Settings {
        owner: Some(context.name.to_string()),
        image: Some(image.to_owned()),
        default_namespace: render_settings.default_namespace.clone(),
        profile: render_settings.profile.clone(),
        capabilities: render_settings
            .capabilities
            .clone()
            .map(|names| names.into_iter().collect()),
        capabilities_in_use: capabilities_in_use.clone(),
        patches: render_settings.patches.iter().map(patch).collect(),
        image_mirrors: (render_settings.image_mirrors.iter())
            .map(|mirror| ImageMirror {
                source: mirror.source.clone(),
                mirror: mirror.mirror.clone(),
            })
            .collect(),
        openshift: render_settings.rendering.clone(),
    };
    let work = move || {
        payload.render(&settings, &|group, kind| {
            scopes.get(&(group.into(), kind.into())).copied()
        })
    };
    let rendered = context
        .options
        .downloads
        .parse(work)
        .await
        .map_err(|problems| LoadErrorKind::Render.because(problems))?;
    for warning in &rendered.warnings {
        tracing::warn!(warning, "while rendering");
    }
    Ok(Arc::new(rendered.release))
}

fn patch(patch: &relsync_api::Patch) -> Patch {
    let relsync_api::Selector {
        group,
        kind,
        namespace,
        name,
    } = patch.target.clone();
    Patch {
        target: PatchTarget {
            group,
            kind,
            namespace,
            name,
        },
        kind: patch.type_.map(|type_| match type_ {
            PatchType::Merge => PatchKind::Merge,
            PatchType::Strategic => PatchKind::Strategic,
            PatchType::Json => PatchKind::Json,
        }),
        patch: patch.patch.clone(),
    }
}
