//! Works out, once for each accepted revision, whether it can be undone.

use std::sync::Arc;

use relsync_api::rollback_target;
use relsync_cluster::off_thread;
use relsync_model::{ApplierRecord, RollbackOutlook};
use relsync_payload::Release;
use relsync_store::{AcceptedRelease, Store};

/// Brings `record` up to date for `accepted`. `earlier` are the releases in memory, back to the last
/// completed one. If the release before cannot be read, the outlook stays unknown.
pub(super) async fn refresh(
    record: &mut ApplierRecord,
    store: &Store,
    accepted: &AcceptedRelease,
    earlier: &[Arc<Release>],
) {
    let revision = accepted.info().revision;
    record.rollback.take_if(|(known, _)| *known != revision);
    if record.rollback.is_some() {
        return;
    }
    let last_completed = record.history.iter().find(|it| it.is_completed());
    let previous = match rollback_target(&record.history, &accepted.info().image) {
        None => None,
        Some(target) => {
            let Some(stored) = accepted
                .earlier()
                .iter()
                .find(|it| it.info.revision == target.revision)
            else {
                return;
            };
            match earlier
                .last()
                .filter(|it| last_completed == Some(target) && it.info.version == stored.version)
            {
                Some(release) => Some(release.clone()),
                None => match store.objects(stored).await {
                    Ok(release) => Some(release),
                    Err(error) => return tracing::warn!(%error, "cannot read the release before"),
                },
            }
        }
    };
    let release = accepted.release().clone();
    let outlook = off_thread(move || RollbackOutlook::new(&release, previous.as_deref()));
    record.rollback = Some((revision, outlook.await));
}
