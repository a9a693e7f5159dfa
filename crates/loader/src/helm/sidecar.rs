//! Helm in a container of its own, behind a Unix socket.
//!
//! A connection carries one request and its reply. Each is two frames: JSON, and then the chart or
//! its manifests. A frame is its length, as 8 bytes in little-endian order, and then its bytes.

use std::{convert::Infallible, io, path::Path};

use relsync_payload::ChartInput;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use super::program::{self, HelmError};
use crate::SandboxLimits;

const MAX_JSON_BYTES: usize = 16 << 20;

/// Renders charts for whoever connects to `socket`, one at a time.
pub async fn serve(socket: &Path) -> Result<Infallible, HelmError> {
    program::find().map_err(|_| {
        HelmError::Unavailable(
            "this image has no Helm; build it with `cargo xtask image --with-helm`".into(),
        )
    })?;
    // The volume outlives a restart of the container.
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    loop {
        let (stream, _) = listener.accept().await?;
        // The operator gives up on a candidate by closing the connection.
        let _ = answer(stream).await;
    }
}

async fn answer(mut stream: UnixStream) -> io::Result<()> {
    let (input, limits): (ChartInput, SandboxLimits) =
        serde_json::from_slice(&receive(&mut stream, MAX_JSON_BYTES).await?)?;
    let archive = receive(&mut stream, limits.sandbox_bytes).await?;
    let rendered = tokio::select! {
        rendered = program::template(&input, &archive, limits) => rendered,
        _ = stream.read_u8() => return Ok(()),
    };
    let error = serde_json::to_vec(&rendered.as_ref().err())?;
    send(&mut stream, [&error, &rendered.unwrap_or_default()]).await
}

pub(super) async fn template(
    socket: &Path,
    input: &ChartInput,
    archive: &[u8],
    limits: SandboxLimits,
) -> Result<Vec<u8>, HelmError> {
    let exchange = async {
        let mut stream = UnixStream::connect(socket).await?;
        send(
            &mut stream,
            [&serde_json::to_vec(&(input, limits))?, archive],
        )
        .await?;
        let error: Option<HelmError> =
            serde_json::from_slice(&receive(&mut stream, MAX_JSON_BYTES).await?)?;
        let output = receive(&mut stream, limits.rendered_bytes).await?;
        io::Result::Ok(error.map_or(Ok(output), Err))
    };
    exchange.await.unwrap_or_else(|error| {
        Err(HelmError::Unavailable(format!("the Helm sidecar did not answer ({error}); see the state and the log of the container helm in the operator's Pod")))
    })
}

async fn send(stream: &mut UnixStream, frames: [&[u8]; 2]) -> io::Result<()> {
    for frame in frames {
        stream.write_u64_le(frame.len() as u64).await?;
        stream.write_all(frame).await?;
    }
    Ok(())
}

async fn receive(stream: &mut UnixStream, most: usize) -> io::Result<Vec<u8>> {
    let length = usize::try_from(stream.read_u64_le().await?)
        .ok()
        .filter(|it| *it <= most);
    let mut frame = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)?];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}
