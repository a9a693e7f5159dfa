//! Has Helm render the charts whose values depend on the site.

use std::collections::BTreeSet;

use bytes::Bytes;
use relsync_payload::{ChartInput, Limits, ParameterValues, Redactor, Site, apis_in_output};
use serde::{Deserialize, Serialize};

use super::kept_payload::{parsed, run};
use crate::{
    LoadContext, LoadError, LoadErrorKind,
    held_payload::HeldPayload,
    helm::HelmError,
    sandbox::{Frames, Job, Kept, Reply},
};

const MAX_APIS_BYTES: usize = 4 << 20;

/// Helm's output for each chart of `payload` that `site` renders. A chart is told of the CRDs of those before it.
pub(super) async fn render(
    context: &LoadContext,
    payload: &HeldPayload,
    site: &Site,
) -> Result<Vec<Bytes>, LoadError> {
    let (options, capacity) = (&context.options, &context.options.capacity);
    // Only one candidate at a time holds archives and unfinished outputs.
    let _turn = options.helm.turn().await;
    let job = ChartsJob {
        limits: options.payload_limits.clone(),
        site: site.clone(),
    };
    let reply = run(context, &job, payload, &[], capacity.limits.rendered_bytes).await;
    let Reply { output, parts } =
        reply.map_err(|error| error.during("computing the charts' values"))?;
    let (inputs, values) = output.map_err(|cause| LoadErrorKind::Render.because(cause))?;
    let (mut outputs, mut earlier_apis) = (Vec::<Bytes>::new(), BTreeSet::new());
    let mut limits = capacity.limits;
    for (mut input, archive) in inputs.into_iter().zip(parts) {
        if let Some(last) = outputs.last() {
            let job = ServedApisJob(options.payload_limits.clone());
            let reply = capacity
                .sandbox
                .run(&job, vec![last.clone()], last.len(), MAX_APIS_BYTES)
                .await;
            earlier_apis.extend(
                reply
                    .map_err(|error| error.during("reading Helm's output"))?
                    .output,
            );
        }
        input.api_versions.extend(earlier_apis.iter().cloned());
        let mut output = options
            .helm
            .template(&input, &archive, limits)
            .await
            .map_err(|error| {
                let kind = match error {
                    HelmError::Unavailable(_) => LoadErrorKind::Configuration,
                    HelmError::Exhausted(_) => LoadErrorKind::Exhausted,
                    HelmError::Failed(_) => LoadErrorKind::Render,
                };
                kind.because(
                    Redactor::new([&values])
                        .text(&format!("chart {}: {error}", input.release_name)),
                )
            })?;
        // No frame of a job is empty.
        output.push(b'\n');
        limits.rendered_bytes = limits.rendered_bytes.saturating_sub(output.len());
        outputs.push(output.into());
    }
    Ok(outputs)
}

/// Computes what Helm is to be run with.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChartsJob {
    limits: Limits,
    site: Site,
}

impl Job for ChartsJob {
    const NAME: &str = "charts";
    const USES_KEPT: bool = true;
    /// The inputs, and the secrets in them. The archives are the parts.
    type Output = Result<(Vec<ChartInput>, ParameterValues), String>;

    fn run(self, input: Frames<'_>, kept: &mut Kept) -> Reply<Self::Output> {
        let found = parsed(input, &self.limits, kept)
            .and_then(|payload| payload.site_charts(&self.site).map_err(|it| it.to_string()));
        match found {
            Ok((charts, values)) => {
                let (inputs, parts) = charts
                    .into_iter()
                    .map(|(input, archive)| (input, archive.to_vec()))
                    .unzip();
                Reply {
                    output: Ok((inputs, values)),
                    parts,
                }
            }
            Err(cause) => Err(cause).into(),
        }
    }
}

/// Finds the APIs that the CRDs in one output of Helm serve.
#[derive(Serialize, Deserialize)]
pub(crate) struct ServedApisJob(Limits);

impl Job for ServedApisJob {
    const NAME: &str = "served-apis";
    /// The payload is rendered next.
    const USES_KEPT: bool = true;
    type Output = BTreeSet<String>;

    fn run(self, input: Frames<'_>, _: &mut Kept) -> Reply<Self::Output> {
        apis_in_output(&input.next().unwrap_or_default(), &self.0).into()
    }
}
