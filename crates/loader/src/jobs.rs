//! Every job that a sandbox process can run.

use std::io;

use crate::{
    checks,
    render::{BindJob, ChartsJob, ParseJob, RenderJob, ServedApisJob},
    sandbox::{handler, serve},
    schema_jobs::{ManifestsJob, StoredObjectsJob},
    unpack::UnpackJob,
};

/// The `main` of a sandbox process, which may take `memory_bytes`.
pub fn run_sandbox(memory_bytes: u64) -> io::Result<()> {
    let shared = [
        handler::<UnpackJob>(),
        handler::<ParseJob>(),
        handler::<BindJob>(),
        handler::<ChartsJob>(),
        handler::<ServedApisJob>(),
        handler::<RenderJob>(),
        handler::<StoredObjectsJob>(),
        handler::<ManifestsJob>(),
    ];
    serve(memory_bytes, &[&shared[..], &checks::jobs()].concat())
}
