//! Chooses how an object is judged, and reads what that needs from the cluster.

use std::{collections::HashMap, sync::Arc};

use relsync_api::HealthRule;
use relsync_cluster::{ApiError, ApiResource, Cluster, Live, off_thread};
use relsync_payload::{Object, Release};
use serde_json::Value;

use super::{
    Health, Verdict, conclude,
    conventions::{self, StateColumn},
    kinds::{self, Subject},
    rules::{Evaluator, Rules, Source},
    status::{Status, text},
};

/// The scheduler sets it on a claim once a Pod needs the volume.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Judges objects of one cluster. It keeps compiled rules and CRDs' columns, so it suits one rollout or one command.
pub struct HealthJudge {
    /// CRDs and StorageClasses are read as the operator, like discovery.
    cluster: Cluster,
    evaluator: Arc<Evaluator>,
    columns: tokio::sync::Mutex<HashMap<ApiResource, Vec<StateColumn>>>,
}

/// What one object says by itself.
#[derive(Debug)]
pub(super) enum Finding {
    Final(Verdict),
    /// A custom resource that gives no state. It is healthy unless its CRD prints one.
    Silent,
    /// A claim that no Pod has asked for. It is healthy if its StorageClass binds on first use.
    Unbound {
        class: String,
        waiting: Health,
    },
}

impl HealthJudge {
    /// A judge of the objects in `cluster`.
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.as_operator(),
            evaluator: Arc::default(),
            columns: tokio::sync::Mutex::default(),
        }
    }

    /// Judges `live`, which is a `resource` and whose manifest is the object at `index` of `release`.
    pub async fn judge(
        &self,
        (release, index): (&Arc<Release>, usize),
        site_rules: &Arc<[HealthRule]>,
        resource: &ApiResource,
        live: &Live,
    ) -> Verdict {
        let object = &release.objects[index];
        let rules = Rules::find(object, site_rules, release);
        let finding = if rules.ready.or(rules.failed).is_some() {
            // An expression may take a second, which the async threads cannot spare.
            let (evaluator, live) = (self.evaluator.clone(), live.clone());
            let (release, site_rules) = (release.clone(), site_rules.clone());
            off_thread(move || {
                let object = &release.objects[index];
                let rules = Rules::find(object, &site_rules, &release);
                examine(object, rules, &evaluator, &live)
            })
            .await
        } else {
            examine(object, rules, &self.evaluator, live)
        };
        match finding {
            Finding::Final(verdict) => verdict,
            Finding::Silent => self.of_silent(object, resource, live).await,
            Finding::Unbound { class, waiting } => self.of_unbound(&class, waiting).await,
        }
    }

    async fn of_silent(&self, object: &Object, resource: &ApiResource, live: &Live) -> Verdict {
        let columns = self.columns(resource, &object.version).await;
        Verdict {
            depends_on_others: columns.is_err(),
            without_guess: Some(Health::Healthy),
            health: match columns {
                Ok(columns) => conclude(conventions::await_state(&live.value(), &columns)),
                Err(error) => Health::Waiting(format!("its CRD cannot be read: {error}").into()),
            },
        }
    }

    async fn columns(
        &self,
        resource: &ApiResource,
        version: &str,
    ) -> Result<Vec<StateColumn>, ApiError> {
        let mut known = self.columns.lock().await;
        if let Some(columns) = known.get(resource) {
            return Ok(columns.clone());
        }
        let (api, kind) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        let crds = ApiResource::new(api, kind, "customresourcedefinitions", false);
        let name = format!("{}.{}", resource.plural(), resource.group());
        let crd = match self.cluster.get(&crds.at("", &name)).await {
            Err(error) if error.is_transient() => return Err(error),
            // An aggregated API has no CRD, and a restricted operator may not read any.
            result => result.ok().flatten(),
        };
        let columns = crd.map_or(Vec::new(), |crd| StateColumn::all(&crd.value(), version));
        known.insert(resource.clone(), columns.clone());
        Ok(columns)
    }

    async fn of_unbound(&self, class: &str, waiting: Health) -> Verdict {
        let classes =
            ApiResource::new("storage.k8s.io/v1", "StorageClass", "storageclasses", false);
        let found = self.cluster.get(&classes.at("", class)).await;
        Verdict {
            depends_on_others: !matches!(found, Ok(Some(_))),
            without_guess: None,
            health: match found {
                Ok(Some(it)) if it.field("volumeBindingMode") == "WaitForFirstConsumer" => {
                    Health::Healthy
                }
                Ok(None) => Health::Waiting(
                    format!("is not bound, and its StorageClass {class} does not exist").into(),
                ),
                Ok(Some(_)) | Err(_) => waiting,
            },
        }
    }
}

/// Judges `live` without asking the cluster anything.
pub(super) fn examine(
    object: &Object,
    rules: Rules,
    evaluator: &Evaluator,
    live: &Live,
) -> Finding {
    let (is_custom, has_rules) = (kinds::is_custom(object), rules.ready.or(rules.failed));
    if !is_custom && has_rules.is_none() {
        return by_kind(object, live);
    }
    let value = live.value();
    let status = Status::of(&value);
    let kstatus = conclude(status.kstatus());

    let by_rule = |source: Source, health: Health| {
        let explain =
            || conclude(conventions::judge(&value).and_then(|()| conventions::judge_parts(&value)));
        let (guessed, is_built_in) = (is_custom.then(explain), source == Source::BuiltIn);
        let said = (guessed.as_ref().and_then(Health::message)).or(kstatus.message());
        Finding::Final(Verdict {
            without_guess: is_built_in.then(|| kstatus.clone()),
            ..with_cause(health, said, is_built_in).into()
        })
    };
    if has_rules.is_some()
        && let Err(stale) = status.not_stale()
    {
        return Finding::Final(stale.into());
    }
    if let Some(rule) = rules.failed
        && let Some(failed) = evaluator.failure(rule, &value)
    {
        return by_rule(rule.source, failed);
    }
    match rules.ready {
        Some(rule) => by_rule(rule.source, evaluator.readiness(rule, &value)),
        None if !is_custom => by_kind(object, live),
        None => by_convention(
            &value,
            kstatus.clone(),
            conclude(conventions::judge(&value)),
        ),
    }
}

/// Puts what the object `said` of itself first. A built-in rule's own wording adds nothing to that.
fn with_cause(health: Health, said: Option<&str>, is_built_in: bool) -> Health {
    let message = |rule: Box<str>| match said {
        Some(said) if is_built_in => said.into(),
        Some(said) => format!("{said}; {rule}").into(),
        None => rule,
    };
    match health {
        Health::Waiting(rule) => Health::Waiting(message(rule)),
        Health::Failed(rule) => Health::Failed(message(rule)),
        other => other,
    }
}

fn by_convention(object: &Value, kstatus: Health, guessed: Health) -> Finding {
    match (kstatus, guessed) {
        (Health::Healthy, Health::Healthy) if !conventions::reports_state(object) => {
            Finding::Silent
        }
        (Health::Healthy, health) => Finding::Final(Verdict {
            without_guess: Some(Health::Healthy),
            ..health.into()
        }),
        (kstatus, _) => Finding::Final(kstatus.into()),
    }
}

fn by_kind(object: &Object, live: &Live) -> Finding {
    let Some(check) = kinds::check_for(object) else {
        return Finding::Final(Health::Healthy.into());
    };
    // A CRD's spec is large, and no check reads it.
    let is_crd = &*object.id.kind == "CustomResourceDefinition";
    let spec = if is_crd {
        Value::Null
    } else {
        live.field("spec")
    };
    let health = conclude(check(&Subject {
        manifest: object,
        live,
        spec: &spec,
        status: Status {
            fields: &live.field("status"),
            generation: live.meta.generation,
        },
    }));
    let is_unasked = object.id.is("", "PersistentVolumeClaim")
        && matches!(health, Health::Waiting(_))
        && text(&spec, "volumeName").is_none()
        && !live.meta.annotations.contains_key(SELECTED_NODE);
    match text(&spec, "storageClassName").filter(|_| is_unasked) {
        Some(class) => Finding::Unbound {
            class: class.to_owned(),
            waiting: health,
        },
        None => Finding::Final(health.into()),
    }
}
