//! Every job that a sandbox process can run.

use std::io;

use crate::{
    checks,
    render::{ParseJob, RenderJob},
    sandbox::{handler, serve},
    unpack::UnpackJob,
};

/// The `main` of a sandbox process, which may take `memory_bytes`.
pub fn run_sandbox(memory_bytes: u64) -> io::Result<()> {
    let of_loading = [
        handler::<UnpackJob>(),
        handler::<ParseJob>(),
        handler::<RenderJob>(),
    ];
    serve(memory_bytes, &[&of_loading[..], &checks::jobs()].concat())
}
