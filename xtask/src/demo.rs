//! `cargo xtask demo`: shows on real servers that a rejected update does not interrupt the accepted release.

mod fleet;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use relsync_lab::tools::{relsync_binary, workspace_root};
use relsync_lab::{
    Client, ControlPlane, Object, Operator, Registry, Release, SignatureFormat, Signer, Value,
    json, relsync,
};

use crate::{shell, tools};

const NAME: &str = "demo";
const NAMESPACE: &str = "relsync-system";

#[derive(clap::Args)]
pub struct Args {
    /// Leave everything running until Ctrl-C, with a small fleet and the web view
    #[arg(long)]
    keep: bool,
    /// Release this folder of manifests instead of the example
    #[arg(long, value_name = "DIR")]
    payload: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    tools::provide(&["etcd", "kube-apiserver", "kubectl", "cosign", "crane"])?;
    shell::build_relsync()?;
    let example = workspace_root().join("xtask/demo");
    let payload = args.payload.as_deref().unwrap_or(&example);
    // Before any server starts, so that a mistake in the user's folder costs no time.
    let rendered = relsync(&["render", "-o", "json"]).arg(payload).output();
    ensure!(
        rendered.status.success(),
        "cannot release {}:\n{}",
        payload.display(),
        rendered.stderr
    );
    let rendered: Value = serde_json::from_str(&rendered.stdout)?;

    say("Starting etcd, kube-apiserver, a registry and the operator, all on loopback");
    let plane = ControlPlane::private();
    let registry = Registry::start_any();
    let cluster = plane.client();
    plane.install_crds();
    cluster.create_namespace(NAMESPACE);
    let mut operator = Operator::new(plane.kubeconfig("operator"), NAMESPACE);
    operator.start();

    let signer = Signer::generate();
    println!("This cluster has no nodes, so the release is told not to wait for Pods.");
    let spec = json!({"verification": signer.verification(), "rollout": {"waitForHealth": false}});
    let release = Release::new(&cluster, NAME, json!({}), spec);
    let demo = Demo {
        plane: &plane,
        registry,
        signer,
        release,
    };
    let outcome = demo.narrate(payload, &object_to_delete(&cluster, &rendered)?);

    if args.keep {
        if let Err(error) = outcome {
            eprintln!("error: {error:#}");
        }
        demo.keep_running();
    }
    outcome
}

struct Demo<'a> {
    plane: &'a ControlPlane,
    registry: Registry,
    signer: Signer,
    release: Release,
}

impl Demo<'_> {
    fn narrate(&self, payload: &Path, object_to_delete: &Object) -> Result<()> {
        say("Building 1.0.0, signing it with cosign, and asking for it");
        let first = self.registry.build(NAME, "1.0.0", payload);
        self.signer
            .cosign(&self.registry, &first, SignatureFormat::Bundle);
        self.release.request(&first);
        self.await_outcome("1.0.0", |_| true)?;

        say("Asking for 1.1.0, which nobody has signed");
        let second = self.registry.build(NAME, "1.1.0", payload);
        self.release.request(&second);
        self.release.wait_rejected("VerifyPayload");
        self.show_status();

        say(&format!(
            "Deleting {object_to_delete} while the update is rejected"
        ));
        let uid = object_to_delete.uid();
        let start = Instant::now();
        object_to_delete.delete();
        object_to_delete.wait("is back", |object| object["metadata"]["uid"] != uid);
        println!(
            "It was back after {} ms: 1.0.0 is still kept in place.",
            start.elapsed().as_millis()
        );

        say("Signing 1.1.0, and changing nothing in the cluster");
        self.signer
            .cosign(&self.registry, &second, SignatureFormat::Bundle);
        self.await_outcome("1.1.0", |reason| reason != "VerifyPayload")?;

        say("The rejected update never interrupted the accepted release");
        Ok(())
    }

    /// A user's folder may be rejected or fail. The demo then ends with relsync's error message.
    fn await_outcome(&self, version: &str, is_final: impl Fn(&Value) -> bool) -> Result<()> {
        let mut completed = false;
        self.release
            .within(relsync_lab::TIMEOUT * 5)
            .wait("has an outcome", |release| {
                let status = &release["status"];
                completed = status["history"][0]["version"] == version
                    && status["history"][0]["state"] == "Completed";
                let mut conditions = status["conditions"].as_array().into_iter().flatten();
                completed
                    || conditions.any(|it| match it["type"].as_str() {
                        Some("ReleaseAccepted") => {
                            it["status"] == "False" && is_final(&it["reason"])
                        }
                        Some("Failing") => it["status"] == "True",
                        _ => false,
                    })
            });
        self.show_status();
        if !completed {
            bail!("{version} did not go through");
        }
        Ok(())
    }

    fn show_status(&self) {
        println!("$ relsync status {NAME}");
        let output = self.plane.relsync(&["status", NAME]).output();
        print!("{}{}", output.stdout, output.stderr);
    }

    fn keep_running(&self) -> ! {
        say("Adding a fleet of twelve sites, and a rollout that two of them hold back");
        fleet::start(self);
        let address = format!("127.0.0.1:{}", relsync_lab::free_port());
        let mut ui = self.plane.relsync(&["ui", "--listen", &address]).start();
        let url = format!("http://{address}/");
        ui.wait_ready("relsync ui", || relsync_lab::http::get(&url).is_ok());
        say(&format!("The web view is at {url}"));

        say("Everything keeps running until you press Ctrl-C. In another terminal:");
        let quoted =
            |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        let folders = [relsync_binary(), relsync_lab::tools::path("kubectl")];
        let folders = folders.map(|program| quoted(program.parent().unwrap_or(&program)));
        println!(
            "export KUBECONFIG={}",
            quoted(&self.plane.kubeconfig("admin"))
        );
        println!("export PATH={}:\"$PATH\"", folders.join(":"));
        println!("export REGISTRY={}", self.registry.host());
        println!(
            "export COSIGN_KEY={} COSIGN_PASSWORD=",
            quoted(self.signer.cosign_key_file().as_ref())
        );
        println!("relsync status {NAME}");
        fleet::print_next_steps();
        loop {
            std::thread::park();
        }
    }
}

/// An object to delete: a Deployment for effect, else one that no finalizer or opt-out holds up.
fn object_to_delete(cluster: &Client, rendered: &Value) -> Result<Object> {
    let objects = rendered["items"]
        .as_array()
        .context("`relsync render` printed no List")?;
    let plain = objects.iter().rev().filter(|object| {
        let metadata = &object["metadata"];
        let lingers = [
            "Namespace",
            "CustomResourceDefinition",
            "Job",
            "PersistentVolumeClaim",
            "PersistentVolume",
        ];
        let mut annotations = metadata["annotations"].as_object().into_iter().flatten();
        lingers.iter().all(|kind| object["kind"] != *kind)
            && metadata["finalizers"].is_null()
            && !annotations.any(|(key, _)| key.starts_with("relsync.dev/"))
    });
    let object = plain.min_by_key(|object| object["kind"] != "Deployment");
    let object = object.context("the payload has no object that the demo could delete")?;
    let text = |at| object.pointer(at).and_then(Value::as_str);
    let cluster = cluster.in_namespace(text("/metadata/namespace").unwrap_or("default"));
    let kind = [text("/apiVersion"), text("/kind")]
        .map(Option::unwrap_or_default)
        .join("/");
    Ok(cluster.object(&kind, text("/metadata/name").unwrap_or_default()))
}

fn say(step: &str) {
    println!("\n{}", console::style(format!("==> {step}")).bold());
}
