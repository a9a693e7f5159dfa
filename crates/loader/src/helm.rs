//! Renders a chart with the real `helm template`, in a child process or in the sidecar.

mod program;
mod sidecar;

pub use self::{program::HelmError, sidecar::serve};

use std::path::PathBuf;

use relsync_payload::ChartInput;
use tokio::sync::{Mutex, MutexGuard};

use crate::SandboxLimits;

/// Where Helm runs. By default it is `helm` on `PATH`.
#[derive(Default)]
pub struct Helm {
    sidecar: Option<PathBuf>,
    turn: Mutex<()>,
}

impl Helm {
    /// The sidecar that listens on `socket`.
    pub fn sidecar(socket: PathBuf) -> Self {
        Self {
            sidecar: Some(socket),
            ..Self::default()
        }
    }

    /// Waits until no other candidate is using Helm.
    pub(crate) async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// The manifests of the chart `archive`, with its CRDs and hooks. Dropping the future ends Helm.
    pub async fn template(
        &self,
        input: &ChartInput,
        archive: &[u8],
        limits: SandboxLimits,
    ) -> Result<Vec<u8>, HelmError> {
        match &self.sidecar {
            Some(socket) => sidecar::template(socket, input, archive, limits).await,
            None => program::template(input, archive, limits).await,
        }
    }
}
