//! The servers and releases that all runs share.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use relsync_lab::{ControlPlane, Recorder, Registry, Signer};

use super::Counters;
use super::payloads::{self, GROUP, OVERSIZED, SIGNED, UNSIGNED};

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
    /// A lab for many runs at once. They cannot all own the one CRD, so it is installed beforehand.
    pub fn start() -> Self {
        let lab = Self::new(Arc::default(), false);
        let client = lab.plane.client();
        client.apply(payloads::definition("none"));
        client
            .object("CustomResourceDefinition", &format!("gadgets.{GROUP}"))
            .wait_condition("Established", "True");
        lab
    }

    /// A lab for one run, whose releases ship the CRD.
    pub fn private(counters: Arc<Counters>) -> Self {
        Self::new(counters, true)
    }

    fn new(counters: Arc<Counters>, ships_crd: bool) -> Self {
        let plane = ControlPlane::builder()
            .flag(Recorder::FLAG)
            .calling_webhooks()
            .start();
        plane.install_crds();
        let registry = Registry::start_any();
        let signer = Signer::generate();
        let publish = |version| {
            let mut files = payloads::files(version);
            files.extend(
                ships_crd.then(|| ("5-crd/crd.yaml".into(), payloads::definition(version))),
            );
            let files = Vec::from_iter(files.iter().map(|(path, text)| (&**path, &**text)));
            let image = registry.push_payload("chaos", version, &files);
            if version != UNSIGNED {
                signer.sign(&registry, &image);
            }
            (version, image.replace(registry.host(), ""))
        };
        Self {
            images: SIGNED
                .into_iter()
                .chain([UNSIGNED, OVERSIZED])
                .map(publish)
                .collect(),
            recorder: Recorder::start(&plane),
            counters,
            uptime: RwLock::default(),
            plane,
            registry,
            signer,
        }
    }
}
