//! The applier: rolls the accepted release out, prunes what it dropped, and repairs drift.
//!
//! It knows nothing of registries or candidates. Its inputs are the accepted release and the
//! `ApplyPolicy`, so nothing that happens to a candidate can reach it.
//!
//! `task` is the loop. `rollout` chooses, synchronously, which objects to reconcile next.
//! `reconcile` reads one object, asks the model what to do with it, and does that.

mod health;
mod hook;
mod order;
mod probe;
mod reconcile;
mod repair_backoff;
mod rollout;
mod state;
mod task;
#[cfg(test)]
mod testing;

pub use health::{Health, HealthJudge, Verdict, pods_of, root_cause};
pub use state::{
    ApplyEvent, ApplyState, Blocked, ComponentReport, HealthReport, Notes, UnmatchedOverride,
};
pub use task::Applier;
