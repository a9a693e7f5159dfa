//! Removes the admission rules that keep the loader from storing a release that drops them.

use std::sync::Arc;

use relsync_cluster::{ApiError, Cluster, Patch};
use relsync_model::DroppedRule;
use serde_json::json;

/// A failure is only logged, since the loader asks again for as long as its write is blocked.
pub(super) async fn remove(target: Cluster, release: Arc<str>, rule: DroppedRule) {
    if let Err(error) = try_remove(&target, &release, &rule).await {
        tracing::warn!(object = %rule.id, %error, "cannot remove an admission rule that blocks the store");
    }
}

async fn try_remove(
    target: &Cluster,
    release: &Arc<str>,
    rule: &DroppedRule,
) -> Result<(), ApiError> {
    let address = target.locate(&rule.id, &rule.version, "").await?;
    let Some(live) = (target.get(&address).await?).filter(|it| it.meta.owner() == Some(release))
    else {
        return Ok(());
    };
    if rule.is_whole {
        if live.meta.opts_out_of_pruning() {
            return Ok(());
        }
        target.delete(&address, &live.meta).await?;
    } else {
        let webhooks = live.field("webhooks");
        let webhooks = webhooks.as_array().map_or(&[][..], Vec::as_slice);
        let mut patch = Vec::new();
        for (index, webhook) in webhooks.iter().enumerate().rev() {
            if rule.names.iter().any(|name| webhook["name"] == **name) {
                patch.push(json!({"op": "test", "path": format!("/webhooks/{index}/name"), "value": webhook["name"]}));
                patch.push(json!({"op": "remove", "path": format!("/webhooks/{index}")}));
            }
        }
        if patch.is_empty() {
            return Ok(());
        }
        target.patch(&address, Patch::Json(&patch.into())).await?;
    }
    tracing::info!(object = %rule.id, "removed an admission rule that the next release drops, since the store is blocked");
    Ok(())
}
