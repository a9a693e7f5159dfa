//! The servers and releases that all runs share.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use relsync_lab::{ControlPlane, Recorder, Registry, Signer, scratch_dir, write_files};

use super::Counters;
use super::payloads::{self, SIGNED, UNSIGNED};

pub struct SharedLab {
    pub plane: Arc<ControlPlane>,
    pub recorder: Recorder,
    pub counters: Arc<Counters>,
    /// Held for writing while the API server is down, and for reading by whoever needs it up.
    pub uptime: RwLock<()>,
    pub registry: Registry,
    pub signer: Signer,
    /// By version, without the registry's host.
    pub images: BTreeMap<&'static str, String>,
}

impl SharedLab {
    pub fn start() -> Self {
        let plane = ControlPlane::builder().flag(Recorder::FLAG).start();
        plane.install_crds();
        let registry = Registry::start_any();
        let signer = Signer::generate();
        let publish = |version| {
            let dir = scratch_dir("payload");
            for (path, text) in payloads::files(version) {
                write_files(&dir, &[(&path, &text)]);
            }
            let image = registry.build("chaos", version, &dir);
            if version != UNSIGNED {
                signer.sign(&registry, &image);
            }
            (version, image.replace(registry.host(), ""))
        };
        Self {
            images: SIGNED.into_iter().chain([UNSIGNED]).map(publish).collect(),
            recorder: Recorder::start(&plane),
            counters: Arc::default(),
            uptime: RwLock::default(),
            plane,
            registry,
            signer,
        }
    }
}
