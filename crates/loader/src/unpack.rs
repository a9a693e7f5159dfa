//! Turns an image's layers into a compressed payload. Only the sandbox reads their content.

use std::future::pending;

use bytes::Bytes;
use futures::{StreamExt, stream};
use relsync_source::{Contents, ErrorKind, LayerEvent, Layers, Unpacker};
use relsync_store::PackedPayload;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::{
    Capacity, LoadError, LoadErrorKind,
    budget::Reservation,
    sandbox::{Frames, Job, Kept, Reply, SandboxError},
};

/// Layers up to this size are downloaded first, so that a slow registry does not occupy the sandbox.
const MAX_BUFFERED_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct UnpackJob {
    unpacker: Unpacker,
    requested_version: Option<String>,
}

impl Job for UnpackJob {
    const NAME: &str = "unpack";
    /// The one part is the payload.
    type Output = Result<(), (ErrorKind, String)>;

    fn run(self, input: Frames<'_>, _: &mut Kept) -> Reply<Self::Output> {
        let events = stream::iter(input.map(from_frame));
        match futures::executor::block_on(self.unpacker.unpack(events)) {
            Ok(contents) => Reply {
                output: Ok(()),
                parts: vec![pack(contents, self.requested_version).into()],
            },
            Err(error) => Err((error.kind(), error.to_string())).into(),
        }
    }
}

pub(crate) fn pack(contents: Contents, requested_version: Option<String>) -> PackedPayload {
    let hint = contents.version_annotation.or(requested_version);
    PackedPayload::pack(&contents.files, hint.as_deref())
}

/// Downloads and unpacks `layers`, within the budget for downloads.
pub(crate) async fn unpack(
    layers: &Layers,
    requested_version: Option<&str>,
    capacity: &Capacity,
) -> Result<(PackedPayload, Reservation), LoadError> {
    let job = UnpackJob {
        unpacker: layers.unpacker().clone(),
        requested_version: requested_version.map(str::to_owned),
    };
    let size = usize::try_from(layers.size()).unwrap_or(usize::MAX);
    let buffered = Some(size).filter(|size| *size <= MAX_BUFFERED_BYTES);
    // An estimate. A payload that turns out larger is downloaded again, with room for it.
    let mut room = size.saturating_mul(3).min(MAX_BUFFERED_BYTES) + (32 << 10);
    loop {
        let mut reservation = capacity
            .budget
            .downloads
            .reserve(buffered.unwrap_or(0) + room)
            .await;
        let (sender, mut receiver) = mpsc::channel(1);
        let events = stream::poll_fn(move |context| receiver.poll_recv(context));
        let job = &job;
        let work = async move {
            if buffered.is_none() {
                return capacity
                    .sandbox
                    .run_streamed(job, events.map(to_frame), room)
                    .await;
            }
            let frames = events
                .fold(Buffer::default(), async |buffer, event| buffer.with(event))
                .await;
            // Manifests compress about tenfold.
            capacity
                .sandbox
                .run(job, frames.frames, size * 10, room)
                .await
        };
        let download = async {
            layers.download(sender).await?;
            pending().await
        };
        let reply = tokio::select! {
            biased;
            Err::<(), relsync_source::Error>(error) = download => return Err(error.into()),
            reply = work => reply,
        };
        match reply {
            Ok(Reply {
                output: Ok(()),
                mut parts,
            }) => {
                let payload = PackedPayload::from(parts.pop().unwrap_or_default());
                reservation.shrink_to(payload.as_ref().len());
                return Ok((payload, reservation));
            }
            Ok(Reply {
                output: Err((kind, cause)),
                ..
            }) => return Err(LoadErrorKind::Source(kind).because(cause)),
            Err(SandboxError::TooLarge(needed)) => room = needed,
            Err(error) => return Err(error.during("unpacking the image")),
        }
    }
}

/// The frames of the layers so far, without those of failed downloads.
#[derive(Default)]
struct Buffer {
    frames: Vec<Bytes>,
    /// The current layer. One frame for all of it makes the job the same however the bytes arrived.
    layer: Vec<u8>,
}

impl Buffer {
    fn with(mut self, event: LayerEvent) -> Self {
        match event {
            LayerEvent::Data(chunk) => self.layer.extend_from_slice(&chunk),
            LayerEvent::Restart => self.layer.clear(),
            LayerEvent::End => {
                let layer = LayerEvent::Data(std::mem::take(&mut self.layer).into());
                self.frames.extend([layer, LayerEvent::End].map(to_frame));
            }
        }
        self
    }
}

/// The last byte of a frame says which event it is.
fn to_frame(event: LayerEvent) -> Bytes {
    match event {
        LayerEvent::Data(chunk) => [&chunk[..], b"d"].concat().into(),
        LayerEvent::End => "e".into(),
        LayerEvent::Restart => "r".into(),
    }
}

fn from_frame(mut frame: Vec<u8>) -> LayerEvent {
    match frame.pop() {
        Some(b'd') => LayerEvent::Data(frame.into()),
        Some(b'e') => LayerEvent::End,
        _ => LayerEvent::Restart,
    }
}
