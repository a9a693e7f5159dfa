//! Parses a payload and renders it for one cluster, in the sandbox.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use relsync_api::PatchType;
use relsync_cluster::off_thread;
use relsync_model::RenderSettings;
use relsync_payload::{
    ImageMirror, Limits, Patch, PatchKind, PatchTarget, Payload, Release, Settings,
};
use relsync_source::Digest;
use relsync_store::PackedPayload;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    LoadContext, LoadError, LoadErrorKind,
    budget::Reservation,
    held_payload::{HeldPayload, Summary},
    sandbox::{Frames, Job, Kept, Reply, SandboxError},
};

const MAX_SUMMARY_BYTES: usize = 4 << 20;
/// How many of a payload's kinds are looked up at a time.
const LOOKUPS: usize = 32;

/// Parses `payload`, once for all releases that hold it.
pub(crate) async fn parse<'a>(
    context: &LoadContext,
    payload: &'a HeldPayload,
) -> Result<&'a Summary, LoadError> {
    let parse = async || {
        let job = ParseJob(context.options.payload_limits.clone());
        let reply = run(context, &job, payload, MAX_SUMMARY_BYTES).await;
        let parsed = reply
            .map_err(|error| error.during("parsing the payload"))?
            .output;
        Ok::<_, LoadError>(parsed.map_err(|cause| LoadErrorKind::Payload.because(cause)))
    };
    let summary = payload.summary.get_or_try_init(parse).await?;
    summary.as_ref().map_err(Clone::clone)
}

/// The objects of `payload`, which came from `image`, as this cluster is to have them.
pub(crate) async fn render(
    context: &LoadContext,
    payload: &HeldPayload,
    image: &str,
    render_settings: &RenderSettings,
    capabilities_in_use: &BTreeSet<String>,
) -> Result<(Arc<Release>, Reservation), LoadError> {
    // A kind that cannot be looked up is left to the payload's own CRDs and the built-in table.
    let scope = |(group, version, kind): (String, String, String)| async move {
        let resource = context.target.resolve(&group, &version, &kind).await.ok()?;
        Some(((group, kind), resource.is_namespaced()))
    };
    let kinds = stream::iter(parse(context, payload).await?.kinds.clone());
    let scopes: Vec<_> = kinds.map(scope).buffered(LOOKUPS).collect().await;
    let job = RenderJob {
        limits: context.options.payload_limits.clone(),
        owner: context.name.to_string(),
        image: image.to_owned(),
        settings: render_settings.clone(),
        capabilities_in_use: capabilities_in_use.clone(),
        scopes: scopes.into_iter().flatten().collect(),
    };
    let capacity = &context.options.capacity;
    let limit = capacity.limits.rendered_bytes;
    // An estimate. A release that turns out larger is rendered again, with room for it.
    let size = payload.packed.unpacked_size();
    let mut room = size
        .saturating_add(size.min(2 << 20) * 8 + (32 << 10))
        .min(limit);
    loop {
        let mut reservation = capacity.budget.rendered.reserve(room).await;
        match run(context, &job, payload, room).await {
            Ok(Reply { output, parts }) => {
                let (release, warnings) =
                    output.map_err(|cause| LoadErrorKind::Render.because(cause))?;
                for warning in &warnings {
                    tracing::warn!(warning, "while rendering");
                }
                let release = off_thread(move || with_bodies(release, parts)).await?;
                reservation.shrink_to(size_of_release(&release));
                return Ok((Arc::new(release), reservation));
            }
            Err(SandboxError::TooLarge(needed)) if needed <= limit => room = needed,
            Err(SandboxError::TooLarge(needed)) => {
                return Err(LoadErrorKind::Exhausted.because(format!(
                    "the rendered release, with {needed} bytes, is over the limit rendered-bytes={limit}; make it smaller or raise the limit"
                )));
            }
            Err(error) => return Err(error.during("rendering the payload")),
        }
    }
}

/// About how much memory `release` takes.
pub(crate) fn size_of_release(release: &Release) -> usize {
    const PER_OBJECT: usize = 512;
    (release
        .objects
        .iter()
        .map(|object| object.body.get().len() + PER_OBJECT))
    .sum()
}

async fn run<J: Job>(
    context: &LoadContext,
    job: &J,
    payload: &HeldPayload,
    max_reply: usize,
) -> Result<Reply<J::Output>, SandboxError> {
    let (sandbox, packed) = (&context.options.capacity.sandbox, &payload.packed);
    let input = vec![Bytes::from_owner(packed.clone())];
    sandbox
        .run(job, input, packed.unpacked_size(), max_reply)
        .await
}

fn with_bodies(mut release: Release, bodies: Vec<Vec<u8>>) -> Result<Release, LoadError> {
    for (object, body) in release.objects.iter_mut().zip(bodies) {
        let body = String::from_utf8(body)
            .ok()
            .and_then(|text| RawValue::from_string(text).ok());
        object.body = body.ok_or_else(|| {
            LoadErrorKind::Bug.because(format!("the sandbox gave no JSON for {}", object.id))
        })?;
    }
    Ok(release)
}

/// The payload in `input`. It is kept for the next job, which usually renders it.
fn parsed<'a>(
    input: Frames<'_>,
    limits: &Limits,
    kept: &'a mut Kept,
) -> Result<&'a Payload, String> {
    type Parsed = (Digest, Payload);
    let packed = PackedPayload::from(input.next().unwrap_or_default());
    let digest = Digest::of(packed.as_ref());
    kept.take_if(|it| {
        it.downcast_ref::<Parsed>()
            .is_none_or(|(known, _)| *known != digest)
    });
    if kept.is_none() {
        let (files, hint) = packed.unpack().map_err(|error| error.to_string())?;
        drop(packed);
        let payload =
            Payload::parse(files, hint.as_deref(), limits).map_err(|it| it.to_string())?;
        *kept = Some(Box::new((digest, payload)));
    }
    let parsed = kept.as_ref().and_then(|it| it.downcast_ref::<Parsed>());
    Ok(&parsed.ok_or("the payload was not kept")?.1)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ParseJob(Limits);

impl Job for ParseJob {
    const NAME: &str = "parse";
    const USES_KEPT: bool = true;
    type Output = Result<Summary, String>;

    fn run(self, input: Frames<'_>, kept: &mut Kept) -> Reply<Self::Output> {
        let summary = |payload: &Payload| Summary {
            version: payload.version().clone(),
            kinds: payload.kinds().into_iter().collect(),
        };
        parsed(input, &self.0, kept).map(summary).into()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RenderJob {
    limits: Limits,
    owner: String,
    image: String,
    settings: RenderSettings,
    capabilities_in_use: BTreeSet<String>,
    /// Whether a group and kind is namespaced.
    scopes: Vec<((String, String), bool)>,
}

impl Job for RenderJob {
    const NAME: &str = "render";
    const USES_KEPT: bool = true;
    /// The release and the warnings. The objects' bodies are the parts.
    type Output = Result<(Release, Vec<String>), String>;

    fn run(self, input: Frames<'_>, kept: &mut Kept) -> Reply<Self::Output> {
        let (render_settings, scopes) = (self.settings, HashMap::<_, _>::from_iter(self.scopes));
        let settings = Settings {
            owner: Some(self.owner),
            image: Some(self.image),
            default_namespace: render_settings.default_namespace.clone(),
            profile: render_settings.profile.clone(),
            capabilities: render_settings
                .capabilities
                .clone()
                .map(|names| names.into_iter().collect()),
            capabilities_in_use: self.capabilities_in_use,
            patches: render_settings.patches.iter().map(patch).collect(),
            image_mirrors: (render_settings.image_mirrors.iter())
                .map(|mirror| ImageMirror {
                    source: mirror.source.clone(),
                    mirror: mirror.mirror.clone(),
                })
                .collect(),
            openshift: render_settings.rendering.clone(),
        };
        let scope = |group: &str, kind: &str| scopes.get(&(group.into(), kind.into())).copied();
        let rendered = parsed(input, &self.limits, kept).and_then(|payload| {
            payload
                .render(&settings, &scope)
                .map_err(|it| it.to_string())
        });
        let mut parts = Vec::new();
        let output = rendered.map(|mut rendered| {
            for object in &mut rendered.release.objects {
                let body = Box::<str>::from(std::mem::take(&mut object.body));
                parts.push(body.into_string().into_bytes());
            }
            (rendered.release, rendered.warnings)
        });
        Reply { output, parts }
    }
}

fn patch(patch: &relsync_api::Patch) -> Patch {
    let relsync_api::Selector {
        group,
        kind,
        namespace,
        name,
        version,
        label_selector,
        annotation_selector,
        omitted,
    } = patch.target.clone();
    Patch {
        target: (!omitted).then_some(PatchTarget {
            group,
            version,
            kind,
            namespace,
            name,
            label_selector,
            annotation_selector,
        }),
        kind: patch.type_.map(|type_| match type_ {
            PatchType::Merge => PatchKind::Merge,
            PatchType::Strategic => PatchKind::Strategic,
            PatchType::Json => PatchKind::Json,
        }),
        patch: patch.patch.clone(),
    }
}
