//! Judges the health of an object that is in place, from the cache if that is enough.

use relsync_cluster::{Live, ObjectRef};
use relsync_model::{Applied, CachedMeta, JobEnd, is_workload};
use relsync_payload::ContentHash;

use super::{InPlace, ObjectReconciler, Observation, ReleaseObject};
use crate::health::{self, Health};

impl ObjectReconciler<'_> {
    fn basis(&self, manifest: &ReleaseObject) -> Option<ContentHash> {
        health::basis(
            manifest,
            &self.request.policy.health_rules,
            &manifest.release,
        )
    }

    /// The outcome if the policy says not to judge the object.
    fn unjudged(&self, manifest: &ReleaseObject, applied: Option<Applied>) -> Option<InPlace> {
        let (policy, directives) = (&self.request.policy, &manifest.directives);
        if policy.waits_for_health(&manifest.id) {
            return None;
        }
        let has_health = health::has_health(manifest)
            || directives.ready_when.is_some()
            || directives.failed_when.is_some()
            || self.basis(manifest).is_some();
        Some(InPlace {
            observation: match has_health && !policy.ignores_health(&manifest.id) {
                true => Observation::Unchecked,
                false => Observation::Exempt,
            },
            ..InPlace::new(applied, Health::Healthy)
        })
    }

    /// The outcome for an object that is up to date, if the cache alone tells its health.
    pub(super) fn in_place_by_cache(
        &self,
        manifest: &ReleaseObject,
        cached: &CachedMeta,
    ) -> Option<InPlace> {
        let applied = self.request.entry.applied_as(manifest);
        let mut applied = applied.filter(|it| it.is_current(cached))?.clone();
        if applied.resource_version != cached.resource_version {
            (applied.resource_version, applied.healthy) = (cached.resource_version.clone(), false);
        }
        if manifest.is_component() {
            return None;
        }
        if let Some(found) = self.unjudged(manifest, Some(applied.clone())) {
            return Some(found);
        }
        let (basis, directives) = (self.basis(manifest), &manifest.directives);
        let has_rule =
            basis.is_some() || directives.ready_when.is_some() || directives.failed_when.is_some();
        let is_healthy = (applied.healthy && applied.healthy_by == basis)
            || (!has_rule && cached.job_end == Some(JobEnd::Complete));
        is_healthy.then(|| InPlace::new(Some(applied), Health::Healthy))
    }

    /// The outcome for `live`, which matches its manifest as `applied` records.
    pub(super) async fn assess(
        &self,
        manifest: &ReleaseObject,
        address: &ObjectRef,
        live: &Live,
        mut applied: Option<Applied>,
    ) -> InPlace {
        let (context, request) = (self.context, self.request);
        let healthy_by = request.entry.applied.as_ref().and_then(|it| it.healthy_by);
        if let Some(applied) = &mut applied {
            applied.healthy_by = healthy_by;
        }
        if let Some(found) = self.unjudged(manifest, applied.clone()) {
            return found;
        }
        let (rules, object) = (
            &request.policy.health_rules,
            (&manifest.release, manifest.index),
        );
        let verdict = context
            .judge
            .judge(object, rules, &address.resource, live)
            .await;
        let basis = self.basis(manifest);
        if let Some(applied) = applied
            .as_mut()
            .filter(|_| verdict.health == Health::Healthy)
        {
            (applied.healthy, applied.healthy_by) = (true, basis);
        }
        // The object completed a rollout without ever passing this guess, as under an earlier
        // relsync. The guess may not suit its kind, so it shows in `Healthy` and fails nothing.
        let is_unproven = request.has_completed && healthy_by != basis;
        let health = match verdict.without_guess {
            Some(health) if is_unproven && verdict.health != Health::Healthy => health,
            _ => verdict.health.clone(),
        };
        // `--wait` ends at a failure, so the first report of one must have the cause.
        let cause = match health {
            Health::Failed(_) if is_workload(&manifest.id) => {
                health::root_cause(&context.target, live)
                    .await
                    .ok()
                    .flatten()
            }
            _ => None,
        };
        InPlace {
            observation: Observation::Judged(verdict.health),
            cause: cause.map(Into::into),
            depends_on_others: verdict.depends_on_others,
            ..InPlace::new(applied, health)
        }
    }
}
