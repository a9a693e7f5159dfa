//! A unit of work for the sandbox, and its form on the pipes.
//!
//! A frame is its length, as 8 bytes in little-endian order, and then its bytes. A request is the
//! job's name, the job as JSON, any input, and an empty frame. A reply is its size and its number of
//! parts, 8 bytes each, and then a frame with the output as JSON and one for each part.

use std::any::Any;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::SandboxError;

/// The frames of a job's input. None is empty.
pub(crate) type Frames<'a> = &'a mut dyn Iterator<Item = Vec<u8>>;

/// What a job leaves in the process for the next, which may be another release's.
pub(crate) type Kept = Option<Box<dyn Any>>;

/// Work whose result depends on nothing but the job and its input. `jobs.rs` lists them all.
pub(crate) trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;
    /// Unless this is set, what the last job kept is freed first.
    const USES_KEPT: bool = false;

    type Output: Serialize + DeserializeOwned + Send + 'static;

    fn run(self, input: Frames<'_>, kept: &mut Kept) -> Reply<Self::Output>;
}

/// A job's result. Bulk data goes into `parts`, which are not copied through JSON.
pub(crate) struct Reply<T> {
    pub output: T,
    pub parts: Vec<Vec<u8>>,
}

impl<T> From<T> for Reply<T> {
    fn from(output: T) -> Self {
        Self {
            output,
            parts: Vec::new(),
        }
    }
}

/// A reply with its output as JSON.
pub(crate) type RawReply = Reply<Vec<u8>>;

impl RawReply {
    /// The memory that it takes once decoded. Short strings take about three times their JSON.
    pub(super) fn size(&self) -> usize {
        3 * self.output.len() + self.parts.iter().map(Vec::len).sum::<usize>()
    }

    pub(super) fn decode<T: DeserializeOwned>(self) -> Result<Reply<T>, SandboxError> {
        // serde's message could quote a Secret.
        let unreadable = |_| SandboxError::Failed("its reply is unreadable".into());
        Ok(Reply {
            output: serde_json::from_slice(&self.output).map_err(unreadable)?,
            parts: self.parts,
        })
    }
}

/// The first two frames of a request.
pub(super) fn encode<J: Job>(job: &J) -> Result<[Bytes; 2], SandboxError> {
    let json = serde_json::to_vec(job).map_err(|error| SandboxError::Failed(error.to_string()))?;
    Ok([J::NAME.into(), json.into()])
}
