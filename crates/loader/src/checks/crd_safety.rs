//! `CRDUpgradeSafety`: what is stored under a CRD survives the candidate's version of it.

mod definition;
mod inspection;
mod schema;
mod shape;

pub(super) use definition::Definition;

use std::collections::HashSet;

use relsync_cluster::{ApiError, Cluster, Detail, Query, Resource, off_thread};
use relsync_payload::Object;

use self::{definition::Reading, inspection::Inspection};
use super::{
    Delta, Evidence, Rewrite, Subject,
    finding::{Finding, Objections, count, each, some_of},
};

/// A parsed CRD can take several megabytes.
const AT_ONCE: usize = 2;
/// With more new CRDs than this, one list is cheaper than asking for each.
const FEW: usize = 2;

#[derive(Default)]
struct Verdict {
    objections: Objections,
    warnings: Vec<String>,
    exists: bool,
    objects: usize,
}

pub(super) async fn check(subject: Subject<'_>, delta: &Delta<'_>) -> Finding {
    let is_rewritten =
        |o: &&Object| o.id.is_crd() && !o.directives.create_only && delta.changes_spec(o);
    let mut crds: Vec<_> = delta.candidate().filter(is_rewritten).collect();
    let new = crds
        .iter()
        .filter(|crd| delta.before(&crd.id).is_none())
        .count();
    if new > FEW
        && let Ok(existing) = existing(&subject.target.as_operator()).await
    {
        crds.retain(|crd| existing.contains(&*crd.id.name));
    }

    let verdicts = each(&crds, AT_ONCE, |crd| examine(subject.target, delta, crd)).await;
    let (mut objections, mut warnings) = (Objections::default(), Vec::new());
    let (mut changed, mut objects) = (0, 0);
    for (crd, verdict) in crds.iter().zip(verdicts) {
        let verdict = verdict.unwrap_or_else(|error| {
            let mut verdict = Verdict::default();
            (verdict.objections.doubts).push(format!("{}: {error}", crd.id));
            verdict
        });
        objections.absorb(verdict.objections);
        warnings.extend(verdict.warnings);
        changed += usize::from(verdict.exists);
        objects += verdict.objects;
    }
    let advice = "Migrate or delete what is stored, or ship a CRD that still admits it";
    objections.refusal(advice).unwrap_or_else(|| {
        let mut message = match changed {
            0 => "no CRD in the cluster changes".to_owned(),
            _ => format!(
                "checked {} and {}",
                count(changed, "changed CRD"),
                count(objects, "stored object")
            ),
        };
        if !warnings.is_empty() {
            message += &format!(". Warning: {}", some_of(warnings));
        }
        Finding::passed(message)
    })
}

fn definitions() -> Resource {
    let (kind, plural) = ("CustomResourceDefinition", "customresourcedefinitions");
    Resource::new("apiextensions.k8s.io/v1", kind, plural, false)
}

async fn existing(cluster: &Cluster) -> Result<HashSet<String>, ApiError> {
    let (query, mut names) = (Query::all(definitions(), Detail::Metadata), HashSet::new());
    cluster
        .list(&query, |crd| names.extend([crd.meta.name.to_string()]))
        .await?;
    Ok(names)
}

/// Reads as the release's account: a schema could otherwise probe objects that it may not see.
async fn examine(cluster: &Cluster, delta: &Delta<'_>, crd: &Object) -> Result<Verdict, String> {
    let address = definitions().at("", &crd.id.name);
    let live = cluster
        .get(&address)
        .await
        .map_err(|error| format!("cannot read it: {error}"))?;
    let Some(live) = live else {
        return Ok(Verdict::default());
    };
    let evidence = Evidence::new(cluster, address, Some(&live));
    let body = crd.body.clone();
    let comparison = off_thread(move || {
        let old: Definition = live.decode().map_err(|error| error.to_string())?;
        let new =
            Definition::parse(body.get()).map_err(|error| format!("it is malformed: {error}"))?;
        Ok::<_, String>(old.compare(&new))
    });
    let comparison = comparison.await?;

    let about_crd = |text| format!("{} ({}) {text}", crd.id, crd.origin);
    let mut verdict = Verdict {
        exists: true,
        warnings: comparison.unjudged.into_iter().map(about_crd).collect(),
        ..Verdict::default()
    };
    if !comparison.faults.is_empty() {
        verdict.objections.faults = comparison.faults.into_iter().map(about_crd).collect();
        verdict.objections.evidence.push(evidence);
        return Ok(verdict);
    }
    for reading in comparison.readings {
        let resource = reading.resource.clone();
        let inspection = inspect(cluster, delta, reading).await?;
        verdict.objects = verdict.objects.max(inspection.objects);
        verdict
            .warnings
            .extend(inspection.warnings().into_iter().map(about_crd));
        verdict
            .objections
            .faults
            .extend(inspection.faults(&crd.origin));
        for misfit in inspection.misfits {
            verdict.objections.evidence.push(Evidence {
                cluster: cluster.clone(),
                address: resource.at(&misfit.id.namespace, &misfit.id.name),
                resource_version: Some(misfit.resource_version),
            });
        }
    }
    Ok(verdict)
}

/// Holds one page of stored objects at a time against the new schema.
async fn inspect(
    cluster: &Cluster,
    delta: &Delta<'_>,
    reading: Reading,
) -> Result<Inspection, String> {
    let query = Query::all(reading.resource.clone(), Detail::Whole);
    // A manifest says nothing of the fields of a version that a webhook converts it to.
    let only_version = reading.is_converted.then(|| reading.version.clone());
    let fits = |manifest: &Object| {
        only_version
            .as_ref()
            .is_none_or(|it| **it == *manifest.version)
    };
    let (mut inspection, mut token) = (Inspection::new(reading), String::new());
    loop {
        let page = cluster.page(&query, &token).await;
        let page = page.map_err(|error| format!("cannot list its objects: {error}"))?;
        let mut objects = Vec::new();
        for live in page.objects {
            let id = inspection.id_of(&live);
            if !delta.removes(&id) {
                let rewrite =
                    Rewrite::of(&id, delta).filter(|_| delta.after(&id).is_some_and(fits));
                objects.push((live, rewrite));
            }
        }
        inspection = off_thread(move || inspection.add(objects).map(|()| inspection)).await?;
        match page.next {
            Some(next) => token = next,
            None => return Ok(inspection),
        }
    }
}
