//! The logic of a ReleaseRollout. Nothing here does I/O or reads a clock.
//!
//! [`survey`] finds each member's wave and state, and [`step`] says what to write next. All that they
//! go by is in the cluster: the rollout's status, and a [`Claim`] on each member that is written
//! together with its spec. So a restart loses nothing.

mod claim;
mod member;
mod rollout;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod waves;

pub use claim::{CLAIM_ANNOTATION, Cause, Claim, Stage};
pub use member::Member;
pub use rollout::Rollout;
pub use step::{Clock, MemberWrite, Step, step};
pub use survey::{MemberState, Surveyed, named_counts, survey};
pub use waves::wave_names;
