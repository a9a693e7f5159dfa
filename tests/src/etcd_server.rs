//! The etcd of a control plane.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use rustix::process::Signal;

use crate::process::{Process, free_port};
use crate::{Run, http};

pub(crate) struct Etcd {
    dir: PathBuf,
    url: String,
    peer: String,
    process: Mutex<Option<Process>>,
}

impl Etcd {
    pub fn start(dir: &Path) -> Self {
        let [url, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = Self {
            dir: dir.to_owned(),
            url,
            peer,
            process: Mutex::default(),
        };
        etcd.run_on("etcd");
        etcd
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn pid(&self) -> u32 {
        self.process().as_ref().expect("etcd runs").pid()
    }

    /// etcd is frozen meanwhile, so the copy is what a crash would leave.
    pub fn back_up(&self) {
        let mut process = self.process();
        let process = process.as_mut().expect("etcd runs");
        process.signal(Signal::STOP);
        Run::program("cp")
            .args(["-a", "etcd", "etcd-backup"])
            .dir(&self.dir)
            .ok();
        process.signal(Signal::CONT);
    }

    pub fn restore(&self) {
        self.run_on("etcd-backup");
    }

    fn run_on(&self, data_dir: &str) {
        let mut process = self.process();
        *process = None;
        let (url, peer) = (&self.url, &self.peer);
        let mut etcd = Run::tool("etcd", &["--data-dir", data_dir, "--unsafe-no-fsync"])
            .arg("--experimental-watch-progress-notify-interval=1s")
            .args(["--listen-client-urls", url, "--advertise-client-urls", url])
            .args([
                "--listen-peer-urls",
                peer,
                "--initial-advertise-peer-urls",
                peer,
            ])
            .arg(format!("--initial-cluster=default={peer}"))
            // etcd 3.4 refuses to start on arm64 without this, and ignores it on amd64.
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .dir(&self.dir)
            .start();
        let health = format!("{url}/health");
        etcd.wait_ready("etcd", || {
            http::get(&health).is_ok_and(|answer| answer.is_success())
        });
        *process = Some(etcd);
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().expect("etcd's handle")
    }
}
