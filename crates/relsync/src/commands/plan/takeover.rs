//! What a plan means for the Helm releases whose objects it takes over.

use std::io;

use console::Style;
use relsync_cluster::Cluster;
use relsync_loader::plan::Plan;
use relsync_payload::ObjectId;
use serde::Serialize;

use crate::{
    field_paths, helm_records,
    output::{line, one_line},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Takeover {
    name: String,
    namespace: String,
    /// How many of its objects the release has too.
    shared_objects: usize,
    removed_fields: Vec<RemovedFields>,
    /// They stay in the cluster, and relsync does not manage them.
    only_in_helm: Vec<ObjectId>,
}

#[derive(Serialize)]
struct RemovedFields {
    #[serde(flatten)]
    id: ObjectId,
    fields: Vec<String>,
}

impl Takeover {
    pub async fn find(target: &Cluster, plan: &Plan) -> anyhow::Result<Vec<Self>> {
        let Some(release) = &plan.release else {
            return Ok(Vec::new());
        };
        let of_release = |helm: helm_records::HelmRelease| {
            let changes = plan
                .changes
                .iter()
                .filter(|it| helm.shared.contains(&it.id));
            let removed = changes.filter_map(|change| {
                let [before, after] = change.states.as_ref()?;
                let mut fields = field_paths::missing(before, after);
                // Helm's own marks go from every object.
                fields.retain(|it| {
                    !it.starts_with("metadata.annotations.meta.helm.sh/")
                        && it != "metadata.labels.app.kubernetes.io/managed-by"
                });
                (!fields.is_empty()).then(|| RemovedFields {
                    id: change.id.clone(),
                    fields,
                })
            });
            Self {
                removed_fields: removed.collect(),
                shared_objects: helm.shared.len(),
                only_in_helm: helm.others,
                name: helm.name,
                namespace: helm.namespace,
            }
        };
        Ok(helm_records::overlapping(target, release)
            .await?
            .into_iter()
            .map(of_release)
            .collect())
    }

    pub fn print(&self) -> io::Result<()> {
        let title = one_line(&format!("Helm release {}/{}", self.namespace, self.name));
        line(format_args!("\n{}", Style::new().bold().apply_to(title)))?;
        line(format_args!(
            "  It has {} of these objects, which `helm uninstall` would delete. After the rollout, run `relsync retire-helm`.",
            self.shared_objects
        ))?;
        for RemovedFields { id, fields } in &self.removed_fields {
            line(format_args!(
                "  {}",
                one_line(&format!("{id} loses {}", fields.join(", ")))
            ))?;
        }
        for id in &self.only_in_helm {
            line(format_args!(
                "  {}",
                one_line(&format!(
                    "{id} is only in Helm's release, and stays unmanaged"
                ))
            ))?;
        }
        Ok(())
    }
}
