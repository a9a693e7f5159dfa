//! The dry run of one object, as the DryRun check and `relsync plan` both make it.

use relsync_cluster::{ApiError, Cluster, Live, ObjectRef, Write, WriteError};
use relsync_model::Action;
use relsync_payload::Object;
use relsync_store::{Decider, StoreError};

use crate::checks::delta::Delta;

/// A write that preserves live fields names the resourceVersion that was read, which a status
/// update may overtake.
const TRIES: usize = 4;

/// What the applier would do with one object.
pub(crate) struct Simulated {
    /// `Recreate` if the dry run found that an update needs one.
    pub action: Action,
    /// The object as it is, if it was read and exists.
    pub live: Option<Live>,
    /// The object as it would become, if a dry run was made and did not end in `Recreate`.
    pub result: Option<Result<Live, WriteError>>,
}

/// Makes dry runs for the objects of one candidate.
#[derive(Clone, Copy)]
pub(crate) struct Simulator<'a> {
    pub cluster: &'a Cluster,
    pub delta: &'a Delta<'a>,
    pub decider: &'a Decider,
}

impl<'a> Simulator<'a> {
    /// Reads the object, decides, and makes a dry run if `wants_dry_run` says so of the action.
    pub async fn simulate(
        self,
        object: &'a Object,
        address: &ObjectRef,
        wants_dry_run: fn(&Action) -> bool,
    ) -> Result<Simulated, ApiError> {
        let (intent, entry) = self.delta.intent(object);
        let mut tries = 0;
        loop {
            tries += 1;
            let live = self.cluster.get(address).await?;
            let action =
                self.decider
                    .decide(intent, &entry, live.as_ref().into(), self.delta.policy());
            let action = action.await.map_err(|error| match error {
                StoreError::Api(error) => error,
                other => ApiError::Unreachable(other.to_string()),
            })?;
            let (action, result) = match wants_dry_run(&action) {
                true => match self.dry_run(object, address, live.as_ref()).await {
                    Err(WriteError::Api(error)) if error.code() == Some(409) && tries < TRIES => {
                        continue;
                    }
                    Err(WriteError::NeedsRecreate) if action.applies_manifest() => {
                        (Action::Recreate, None)
                    }
                    result => (action, Some(result)),
                },
                false => (action, None),
            };
            return Ok(Simulated {
                action,
                live,
                result,
            });
        }
    }

    pub async fn dry_run(
        self,
        object: &Object,
        address: &ObjectRef,
        live: Option<&Live>,
    ) -> Result<Live, WriteError> {
        let ignored = self.delta.policy().ignored_fields(&object.id);
        self.cluster
            .apply(
                Write {
                    object,
                    address,
                    ignored: &ignored,
                    dry_run: true,
                },
                live,
            )
            .await
    }

    /// Whether the live object has a say in what is written, or in whether anything is.
    pub fn must_read(self, object: &Object, address: &ObjectRef) -> bool {
        let ignored = self.delta.policy().ignored_fields(&object.id);
        let write = Write {
            object,
            address,
            ignored: &ignored,
            dry_run: true,
        };
        // All that a new workload could learn from the live one is its replica count.
        let is_new = self.delta.before(&object.id).is_none() && ignored.is_empty();
        object.directives.create_only
            || !self.delta.changes(object)
            || (write.needs_live() && !is_new)
    }
}
