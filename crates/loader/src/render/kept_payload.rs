//! Runs jobs on a payload, which a sandbox process parses once and keeps between them.

use bytes::Bytes;
use relsync_payload::{Limits, Payload, refuse_unrendered};
use relsync_source::Digest;
use relsync_store::PackedPayload;

use crate::{
    LoadContext,
    held_payload::HeldPayload,
    sandbox::{Frames, Job, Kept, Reply, SandboxError},
};

/// Runs `job`, whose input is `payload` and then the frames in `more`.
pub(super) async fn run<J: Job>(
    context: &LoadContext,
    job: &J,
    payload: &HeldPayload,
    more: &[Bytes],
    max_reply: usize,
) -> Result<Reply<J::Output>, SandboxError> {
    let (sandbox, packed) = (&context.options.capacity.sandbox, &payload.packed);
    let input = [&[Bytes::from_owner(packed.clone())], more].concat();
    let size = packed.unpacked_size() + more.iter().map(Bytes::len).sum::<usize>();
    sandbox.run(job, input, size, max_reply).await
}

/// The payload in `input`. It is kept for the next job, which usually renders it.
pub(super) fn parsed<'a>(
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
        refuse_unrendered(&files, limits).map_err(|it| it.to_string())?;
        let payload =
            Payload::parse(files, hint.as_deref(), limits).map_err(|it| it.to_string())?;
        *kept = Some(Box::new((digest, payload)));
    }
    let parsed = kept.as_ref().and_then(|it| it.downcast_ref::<Parsed>());
    Ok(&parsed.ok_or("the payload was not kept")?.1)
}
