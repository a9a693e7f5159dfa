//! Rebuilds a lost inventory from the cluster, so that what a release dropped is still pruned.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use relsync_cluster::{ApiError, Cluster, Detail, Meta, Query};
use relsync_model::InventoryEntry;
use relsync_payload::{Object, ObjectId, RELEASE_LABEL, Release};

use super::record_writer::RETRY;

/// Repairs wait for these lists, so a kind that cannot be listed is soon given up. A teardown has no
/// repairs, and would orphan that kind's objects.
const TRIES: u32 = 4;

/// What relsync has applied for the release `name`, among the kinds that `releases` have.
pub(super) async fn inventory(
    target: &Cluster,
    name: &str,
    releases: &[Arc<Release>],
    is_teardown: bool,
) -> Vec<InventoryEntry> {
    let objects = || releases.iter().rev().flat_map(|release| &release.objects);
    let known: BTreeMap<_, _> = objects().map(|object| (&object.id, object)).collect();
    let kinds: BTreeMap<_, _> = objects()
        .map(|object| ((&object.id.group, &object.id.kind), object))
        .collect();

    let namespaces = objects()
        .map(|it| &*it.id.namespace)
        .filter(|it| !it.is_empty())
        .collect();
    let (mut entries, tries) = (Vec::new(), if is_teardown { u32::MAX } else { TRIES });
    for ((group, kind), example) in kinds {
        for found in applied(target, name, example, &namespaces, tries).await {
            let id = |namespace| ObjectId::new(group, kind, namespace, &found.name);
            // A manifest of a kind that was unknown at the time may name no namespace.
            entries.push(
                match known
                    .get(&id(&found.namespace))
                    .or_else(|| known.get(&id("")))
                {
                    Some(manifest) => InventoryEntry::new(manifest),
                    None => entry_without_manifest(id(&found.namespace), &found, example),
                },
            );
        }
    }
    entries
}

/// The release's objects of the same kind as `example`.
async fn applied(
    target: &Cluster,
    name: &str,
    example: &Object,
    namespaces: &BTreeSet<&str>,
    tries: u32,
) -> Vec<Meta> {
    let list = async || {
        let (id, mut found) = (&example.id, Vec::new());
        let resource = target
            .resolve(&id.group, &example.version, &id.kind)
            .await?;
        let query =
            Query::all(resource, Detail::Metadata).labelled(&format!("{RELEASE_LABEL}={name}"));
        target
            .as_operator()
            .list_or_in(&query, namespaces, |live| found.push(live.meta))
            .await?;
        found.retain(Meta::is_applied_by_relsync);
        Ok(found)
    };
    for failures in 1..=tries {
        match list().await {
            Ok(found) => return found,
            Err(
                ApiError::NotServed(_)
                | ApiError::Status {
                    code: 404 | 405, ..
                },
            ) => break,
            Err(error) => {
                tracing::warn!(kind = %example.id.kind, %error, "cannot look for the release's objects")
            }
        }
        RETRY.sleep(failures).await;
    }
    Vec::new()
}

/// An object whose manifest is lost too. It is pruned in its turn with `example`, of the same kind.
fn entry_without_manifest(id: ObjectId, meta: &Meta, example: &Object) -> InventoryEntry {
    let flag = |name: &str| Some(meta.annotations.get(&format!("relsync.dev/{name}"))? == "true");
    InventoryEntry {
        prune: flag("prune").unwrap_or(!id.holds_data()),
        versioned: flag("versioned").unwrap_or(false),
        id,
        ..InventoryEntry::new(example)
    }
}
