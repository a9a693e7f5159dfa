//! What the deciders of all releases in one process share.

use std::{pin::Pin, sync::Arc};

use relsync_model::crd::{Judgement, Reading, StoredObject};

use crate::PeerCache;

/// The result of [`Reading::judge_all`], or why there is none.
pub type PendingJudgement = Pin<Box<dyn Future<Output = Result<Judgement, String>> + Send>>;

/// Runs [`Reading::judge_all`] where its cost is bounded, since a schema's author chooses that cost.
pub type SchemaJudge = Arc<dyn Fn(Reading, Vec<StoredObject>) -> PendingJudgement + Send + Sync>;

/// What a [`Decider`](crate::Decider) shares with those of other releases.
#[derive(Clone)]
pub struct DeciderContext {
    /// Validates stored objects against a CRD's schema.
    pub judge: SchemaJudge,
    /// What is known of all releases.
    pub peers: Arc<PeerCache>,
}
