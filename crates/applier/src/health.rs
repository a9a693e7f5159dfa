//! Whether an object is healthy, on positive evidence about its current generation.

mod workloads;

use relsync_cluster::{JobEnd, Live};
use relsync_payload::{Expression, Object};
use serde_json::Value;

/// The verdict on one object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Healthy,
    /// It may still get there, and this is what is missing.
    Waiting(Box<str>),
    /// Its own controller says that it has gone wrong.
    Failed(Box<str>),
}

/// Each check gives way to the next, or ends with the verdict.
type HealthCheck = Result<(), Health>;

fn require(holds: bool, missing: impl FnOnce() -> String) -> HealthCheck {
    if holds {
        Ok(())
    } else {
        Err(Health::Waiting(missing().into()))
    }
}

/// Groups whose kinds, unless they are named below, are healthy once they exist.
const BUILT_IN: [&str; 10] = [
    "admissionregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub(crate) fn of(object: &Object, live: &Live) -> Health {
    let status = Status {
        fields: live.field("status"),
        generation: live.meta.generation,
    };
    let spec = || live.field("spec");
    let health = match (&*object.id.group, &*object.id.kind) {
        _ if let Some(source) = &object.directives.ready_when => ready_when(source, live, &status),
        _ if object.is_component() => component(&object.directives.expected_versions, &status),
        ("apps", "Deployment") => workloads::deployment(&live.meta, &spec(), &status),
        ("apps", "StatefulSet") => workloads::stateful_set(&spec(), &status),
        ("apps", "DaemonSet") => workloads::daemon_set(&spec(), &status),
        ("apps", "ReplicaSet") => workloads::replica_set(&spec(), &status),
        ("batch", "Job") => return of_job(live.job_end().as_ref()),
        ("", "Pod") => workloads::pod(&spec(), &status),
        ("", "Service") => service(&spec(), &status),
        ("", "PersistentVolumeClaim") => claim(&status),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => status
            .fail_on("NamesAccepted", "False")
            .and_then(|()| status.wait_for("Established")),
        ("apiregistration.k8s.io", "APIService") => status.wait_for("Available"),
        (group, _) if !group.contains('.') || BUILT_IN.contains(&group) => Ok(()),
        _ => kstatus(&status),
    };
    health.err().unwrap_or(Health::Healthy)
}

pub(crate) fn of_job(end: Option<&JobEnd>) -> Health {
    match end {
        Some(JobEnd::Complete) => Health::Healthy,
        Some(JobEnd::Failed(why)) => Health::Failed(format!("failed: {why}").into()),
        None => Health::Waiting("has not finished".into()),
    }
}

struct Status {
    fields: Value,
    generation: Option<i64>,
}

impl Status {
    fn count(&self, field: &str) -> i64 {
        self.fields[field].as_i64().unwrap_or(0)
    }

    fn condition(&self, type_: &str) -> Option<&Value> {
        self.fields["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == type_)
    }

    fn is_current(&self, observed: &Value) -> HealthCheck {
        let behind = observed
            .as_i64()
            .zip(self.generation)
            .filter(|(seen, current)| seen < current);
        require(behind.is_none(), || self.unobserved())
    }

    fn unobserved(&self) -> String {
        format!(
            "its controller has not yet seen generation {}",
            self.generation.unwrap_or(0)
        )
    }

    /// For controllers that always say which generation they have seen.
    fn observed(&self) -> HealthCheck {
        require(self.fields["observedGeneration"].is_i64(), || {
            self.unobserved()
        })?;
        self.not_stale()
    }

    /// For controllers that may say so, at the top or in the conditions that we go by.
    fn not_stale(&self) -> HealthCheck {
        self.is_current(&self.fields["observedGeneration"])?;
        (["Ready", "Available", "Stalled"]
            .iter()
            .filter_map(|type_| self.condition(type_)))
        .try_for_each(|condition| self.is_current(&condition["observedGeneration"]))
    }

    fn wait_for(&self, type_: &str) -> HealthCheck {
        let condition = self.condition(type_);
        require(
            condition.is_some_and(|condition| condition["status"] == "True"),
            || condition.map_or_else(|| format!("does not report {type_} yet"), describe),
        )
    }

    fn fail_on(&self, type_: &str, status: &str) -> HealthCheck {
        let found = self
            .condition(type_)
            .filter(|condition| condition["status"] == status);
        found.map_or(Ok(()), |condition| {
            Err(Health::Failed(describe(condition).into()))
        })
    }
}

fn describe(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    let state = format!(
        "{}={}",
        text("type").unwrap_or("?"),
        text("status").unwrap_or("?")
    );
    match text("message").or(text("reason")) {
        Some(why) => format!("{state}: {}", relsync_model::truncate(why, 400)),
        None => state,
    }
}

fn ready_when(source: &str, live: &Live, status: &Status) -> HealthCheck {
    status.not_stale()?;
    let expression =
        Expression::compile(source).map_err(|error| Health::Failed(error.to_string().into()))?;
    match expression.evaluate(&live.value()) {
        Ok(holds) => require(holds, || format!("ready-when `{source}` does not hold yet")),
        // Most often the status that it reads is not there yet.
        Err(error) => require(false, || {
            format!("ready-when `{source}` does not hold yet: {error}")
        }),
    }
}

fn component(expected: &[(String, String)], status: &Status) -> HealthCheck {
    status.not_stale()?;
    let reported = status.fields["versions"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let versions = expected.iter().try_for_each(|(name, wanted)| {
        let found = reported.iter().find(|entry| entry["name"] == **name);
        let found = found.and_then(|entry| entry["version"].as_str());
        require(found == Some(wanted), || match found {
            Some(found) => format!("reports {name} {found}, not yet {wanted}"),
            None => format!("does not report {name} {wanted} yet"),
        })
    });
    status
        .fail_on("Degraded", "True")
        .and(versions)
        .and_then(|()| status.wait_for("Available"))
}

/// A resource with no status is healthy, since many never get one; `ready-when` says otherwise.
fn kstatus(status: &Status) -> HealthCheck {
    status.not_stale()?;
    status.fail_on("Stalled", "True")?;
    if let Some(busy) = status.condition("Reconciling") {
        require(busy["status"] != "True", || describe(busy))?;
    }
    status
        .condition("Ready")
        .map_or(Ok(()), |_| status.wait_for("Ready"))
}

fn service(spec: &Value, status: &Status) -> HealthCheck {
    let has_address = !status.fields["loadBalancer"]["ingress"][0].is_null();
    require(spec["type"] != "LoadBalancer" || has_address, || {
        "has no load balancer address yet".into()
    })
}

fn claim(status: &Status) -> HealthCheck {
    match status.fields["phase"].as_str() {
        Some("Lost") => Err(Health::Failed("has lost its volume".into())),
        phase => require(phase == Some("Bound"), || "is not bound yet".into()),
    }
}

#[cfg(test)]
mod tests;
