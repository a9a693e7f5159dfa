//! Server-side apply, and the few things that it needs help with.
//!
//! The applier, the DryRun check and `relsync plan` all write through here, so a dry run says
//! what the real write will do.

mod field_conflicts;
mod field_set;
mod managers;

mod preserve_fields;

use bytes::Bytes;
use http::Method;
use relsync_model::may_recreate;
use relsync_payload::{ContentHash, Object};
use serde_json::{Value, json};

use crate::{
    ApiError, Cluster, Live, ObjectRef, Patch,
    client::{Call, write_options},
};

/// One object to apply.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// The manifest.
    pub object: &'a Object,
    /// Where it goes.
    pub address: &'a ObjectRef,
    /// JSON pointers to fields that keep their live values.
    pub ignored: &'a [String],
    /// Whether to only ask what would happen.
    pub dry_run: bool,
}

/// Why an object was not applied.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    /// The only obstacle is that these fields cannot change on the live object.
    #[error(
        "{} cannot be changed; keep the value, rename the object or, unless it is storage, annotate it with relsync.dev/recreate: \"true\"",
        .0.join(", ")
    )]
    Immutable(Vec<String>),
    /// An immutable field changes, the object may be recreated, and a create would be admitted.
    #[error("an immutable field changes, so it must be recreated")]
    NeedsRecreate,
    /// A dry run cannot tell, since the live object's managedFields must be migrated first.
    #[error("its managedFields name an API version that is no longer served")]
    NeedsMigration,
    /// Anything else.
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Write<'_> {
    /// Whether the live object has a say in what is applied, and so must be read first.
    pub fn needs_live(&self) -> bool {
        !self.ignored.is_empty() || preserve_fields::is_scalable(self.object)
    }
}

impl Live {
    /// [`Live::content_hash`] under the manifest `object`, less the fields that others may change.
    pub fn managed_content_hash(&self, object: &Object, ignored: &[String]) -> ContentHash {
        let mut ignored: Vec<_> = ignored.iter().map(String::as_str).collect();
        if preserve_fields::leaves_replicas(object, self) {
            ignored.push(preserve_fields::REPLICAS);
        }
        self.content_hash(&ignored)
    }
}

impl Cluster {
    /// Applies `write`. `live` is the object as just read, if [`Write::needs_live`] and it exists.
    pub async fn apply(&self, write: Write<'_>, live: Option<&Live>) -> Result<Live, WriteError> {
        let applied = match self.apply_once(write, live).await {
            Ok(applied) => applied,
            Err(error) => self.recover_from_error(write, error).await?,
        };
        let Some(adoption) = managers::Adoption::of(write.object, &applied.meta) else {
            return Ok(applied);
        };
        if write.dry_run {
            // A dry run stores no managedFields for a second apply to go by, so the fields are removed here.
            let patch = adoption.removal_patch(&applied.value());
            return Ok(self.patch_at_version(write, &applied, patch).await?);
        }
        // Once relsync owns the former installer's fields, a second apply removes those that the manifest lacks.
        let live = self
            .patch_at_version(
                write,
                &applied,
                vec![managers::replace(adoption.into_entries())],
            )
            .await?;
        Ok(self.apply_once(write, Some(&live)).await?)
    }

    async fn apply_once(&self, write: Write<'_>, live: Option<&Live>) -> Result<Live, ApiError> {
        let body = match live.and_then(|live| preserve_fields::to_live(write, live)) {
            Some(preserved) => preserved.to_string().into(),
            None => Bytes::copy_from_slice(write.object.body.get().as_bytes()),
        };
        let path = format!(
            "{}{}&force=true",
            write.address.path(),
            write_options(write.dry_run)
        );
        let content_type = "application/apply-patch+yaml";
        let result = self
            .object(Call {
                content_type,
                body,
                ..Call::new(Method::PATCH, path)
            })
            .await;
        match result {
            Err(error) if error.is_unknown_kind() => {
                let resource = &write.address.resource;
                self.forget(resource);
                Err(ApiError::NotServed(format!(
                    "{} in {}",
                    resource.kind(),
                    resource.api_version()
                )))
            }
            result => result,
        }
    }

    /// Gets past an error that is due to the live object's past and not to the manifest.
    async fn recover_from_error(
        &self,
        write: Write<'_>,
        error: ApiError,
    ) -> Result<Live, WriteError> {
        let causes = error.causes();
        if !causes.is_empty() && causes.iter().all(|cause| cause.immutable) {
            if may_recreate(write.object) {
                self.could_create(write).await?;
                return Err(WriteError::NeedsRecreate);
            }
            return Err(WriteError::Immutable(
                causes.iter().map(|c| c.field.clone()).collect(),
            ));
        }
        let stale_version = error.is_stale_field_manager();
        if !stale_version && error.code() != Some(422) {
            return Err(error.into());
        }
        let Some(live) = self.get(write.address).await? else {
            return Err(error.into());
        };
        let operations = match (stale_version, write.dry_run) {
            (true, true) => return Err(WriteError::NeedsMigration),
            (true, false) => {
                let api_version = write.address.resource.api_version();
                vec![managers::replace(managers::migrate(
                    &live.meta,
                    api_version,
                ))]
            }
            (false, _) => {
                field_conflicts::operations(&manifest(write.object), &live.value(), causes)
            }
        };
        if operations.is_empty() {
            return Err(error.into());
        }
        match self.patch_at_version(write, &live, operations).await {
            // The patch holds only part of the manifest, so the rest has yet to be admitted.
            Ok(patched) if write.dry_run => Ok(self.could_create(write).await.map(|()| patched)?),
            Ok(patched) => Ok(self.apply_once(write, Some(&patched)).await?),
            Err(other) if other.is_transient() => Err(other.into()),
            // The manifest's own value is invalid, which the first error says best.
            Err(_) => Err(error.into()),
        }
    }

    /// Has the manifest judged by itself, such as before its object is deleted: a create may be refused
    /// where an update is not. The server finds that the name is taken only after it has admitted the object.
    async fn could_create(&self, write: Write<'_>) -> Result<(), ApiError> {
        let path = write.address.collection() + &write_options(true);
        let body = Bytes::copy_from_slice(write.object.body.get().as_bytes());
        match self
            .call(Call {
                body,
                ..Call::new(Method::POST, path)
            })
            .await
        {
            Err(error) if !error.is_already_taken() => Err(error),
            _ => Ok(()),
        }
    }

    /// Patches exactly the version of the object that `operations` were worked out from.
    async fn patch_at_version(
        &self,
        write: Write<'_>,
        live: &Live,
        mut operations: Vec<Value>,
    ) -> Result<Live, ApiError> {
        let version = &live.meta.resource_version;
        operations
            .push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let path = write.address.path() + &write_options(write.dry_run);
        self.patch_at(path, Patch::Json(&operations.into())).await
    }
}

fn manifest(object: &Object) -> Value {
    serde_json::from_str(object.body.get()).unwrap_or_default()
}
