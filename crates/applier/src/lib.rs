//! The applier: rolls the accepted release out, prunes what it dropped, and keeps it in place.
//!
//! It knows nothing of registries or candidates. Its inputs are the accepted release and the
//! `ApplyPolicy`, so nothing that happens to a candidate can reach it.
//!
//! `task` is the loop. `rollout` decides what to do next, synchronously. `request` does it, one
//! object at a time.

mod health;
mod order;

mod reconcile;
mod repair_backoff;
mod rollout;
mod state;
mod task;
#[cfg(test)]
mod testing;

pub use state::{ApplyEvent, ApplyState, Blocked, ComponentReport, Notes};
pub use task::Applier;
