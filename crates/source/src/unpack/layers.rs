//! Downloading an image's layers and unpacking them are separate, so that another process can unpack.

use std::{collections::BTreeMap, future::ready, pin::pin};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{
    Contents,
    archive::{self, Format, Usage},
    pipe,
    tree::Tree,
    without_folder,
};
use crate::{
    Digest, Image, Limits,
    error::{ErrorKind, Result},
    image_store::ImageStore,
    manifest::Descriptor,
};

/// The layers of a verified image, ready to be downloaded.
pub struct Layers {
    pub(super) image: Image,
    pub(super) descriptors: Vec<Descriptor>,
    pub(super) unpacker: Unpacker,
}

/// One step of a download.
#[derive(Clone, Debug, PartialEq)]
pub enum LayerEvent {
    /// More bytes of the current layer.
    Data(Bytes),
    /// The current layer is complete, and matches its digest.
    End,
    /// The download of the current layer failed. It may start again, from another mirror.
    Restart,
}

/// How to turn one image's layers into files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unpacker {
    pub(super) layers: Vec<(Digest, Format)>,
    /// The folder that `oras push` put before every path.
    pub(super) folder: Option<String>,
    pub(super) version_annotation: Option<String>,
    pub(super) limits: Limits,
}

impl Layers {
    /// Their size as downloaded.
    pub fn size(&self) -> u64 {
        (self.descriptors.iter()).fold(0, |sum, layer| sum.saturating_add(layer.size))
    }

    /// What turns the events of [`Self::download`] into files.
    pub fn unpacker(&self) -> &Unpacker {
        &self.unpacker
    }

    /// Sends each layer in turn to `events`, from the first mirror that has it intact.
    pub async fn download(&self, events: mpsc::Sender<LayerEvent>) -> Result<()> {
        for layer in &self.descriptors {
            let events = &events;
            let from = |store| async move {
                let result = stream_layer(store, layer, events).await;
                let last = if result.is_ok() {
                    LayerEvent::End
                } else {
                    LayerEvent::Restart
                };
                send(events, last).await;
                result
            };
            self.image.try_stores(from).await?;
        }
        Ok(())
    }

    /// Downloads and unpacks in this process.
    pub(crate) async fn unpack(&self) -> Result<Contents> {
        let (sender, mut receiver) = mpsc::channel(1);
        let events = futures::stream::poll_fn(|context| receiver.poll_recv(context));
        let mut unpack = pin!(self.unpacker.unpack(events));
        tokio::select! {
            biased;
            downloaded = self.download(sender) => downloaded?,
            contents = &mut unpack => return contents,
        }
        unpack.await
    }
}

async fn stream_layer(
    store: &ImageStore,
    layer: &Descriptor,
    events: &mpsc::Sender<LayerEvent>,
) -> Result<()> {
    let mut content = store.blob(layer).await?;
    while let Some(chunk) = content.try_next().await? {
        send(events, LayerEvent::Data(chunk)).await;
    }
    Ok(())
}

async fn send(events: &mpsc::Sender<LayerEvent>, event: LayerEvent) {
    // A receiver that is gone has its result, and its owner is about to drop this future.
    if events.send(event).await.is_err() {
        std::future::pending().await
    }
}

impl Unpacker {
    /// Keeps the payload's files. It needs no async runtime.
    pub async fn unpack(&self, events: impl Stream<Item = LayerEvent>) -> Result<Contents> {
        let mut events = pin!(events.map(Some).chain(futures::stream::iter([None])));
        let (mut tree, mut usage) = (Tree::default(), Usage::default());
        for (digest, format) in &self.layers {
            let read = loop {
                let (format, limits, mut is_restarted) = (format.clone(), self.limits, false);
                let content = (events.by_ref())
                    .take_while(|event| ready(*event != Some(LayerEvent::End)))
                    .map(|event| match event {
                        Some(LayerEvent::Data(chunk)) => Ok(chunk),
                        other => {
                            is_restarted = other.is_some();
                            Err(ErrorKind::Retrieve.because("the download ended early"))
                        }
                    });
                let read = pipe::feed(content, move |reader| {
                    archive::read(reader, &format, &limits, usage)
                })
                .await;
                if !is_restarted {
                    break read?;
                }
            };
            // A fault in content that matches its digest is the same on every mirror.
            let (changes, used) = read.map_err(|error| error.context(format!("layer {digest}")))?;
            tree.apply(changes);
            usage = used;
        }
        let mut files: BTreeMap<_, _> = tree.into_files()?;
        if let Some(folder) = &self.folder {
            files = without_folder(files, folder);
        }
        Ok(Contents {
            files,
            version_annotation: self.version_annotation.clone(),
        })
    }
}
