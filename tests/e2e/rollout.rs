//! Applying, repairing and pruning the accepted release.

pub mod adoption;
mod applying;
mod costs;
mod drift;
mod health;
mod interruptions;
mod ordering;
pub mod pruning;
mod real_failures;
