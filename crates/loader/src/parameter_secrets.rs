//! Adds the values of `spec.parametersFrom` to each request, so that a changed Secret is a changed request.

use std::{collections::BTreeMap, convert::Infallible, future::pending, sync::Arc};

use relsync_api::ParameterSource;
use relsync_model::SecretValue;
use tokio::sync::watch;

use crate::{LoadContext, LoadErrorKind, Request, Secrets, secrets::Unreadable};

/// After this many failed reads in a row, the failure is the value. Until then an outage makes no candidate.
const TRIES: u32 = 3;

type Values = BTreeMap<String, SecretValue>;

/// The request to start from, until [`follow`] has read the Secrets of `asked`.
pub(crate) fn initial(asked: &Arc<Request>) -> Arc<Request> {
    match asked.render_settings.parameters_from.is_empty() {
        true => asked.clone(),
        false => Arc::new(Request::paused()),
    }
}

/// Passes each request from `asked` on to `complete` with its Secrets' values, and again when those change.
pub(crate) async fn follow(
    context: &LoadContext,
    mut asked: watch::Receiver<Arc<Request>>,
    complete: watch::Sender<Arc<Request>>,
) -> Infallible {
    let (mut sources, mut values, mut secrets) = (Vec::new(), Values::new(), context.secrets());
    let (mut is_stale, mut failures) = (false, 0);
    loop {
        let request = asked.borrow_and_update().clone();
        let wanted = &request.render_settings.parameters_from;
        if *wanted != sources {
            (sources, values, is_stale, failures) = (wanted.clone(), Values::new(), true, 0);
        }
        if std::mem::take(&mut is_stale) {
            secrets = context.secrets();
            let (read, is_whole) = Box::pin(read(&sources, &mut secrets)).await;
            failures = if is_whole { 0 } else { failures + 1 };
            if is_whole || (values.is_empty() && failures >= TRIES) {
                values = read;
            }
        }
        if sources.is_empty() || !values.is_empty() {
            let next = request.with_secret_values(values.clone());
            if **complete.borrow() != next {
                complete.send_replace(Arc::new(next));
            }
        }
        let due = async {
            match failures {
                0 => secrets.changed().await,
                _ => LoadErrorKind::Configuration.backoff().sleep(failures).await,
            }
        };
        tokio::select! {
            changed = asked.changed() => if changed.is_err() {
                return pending().await;
            },
            () = due => is_stale = true,
        }
    }
}

/// The value of each source, and whether the API server answered for all of them.
pub(crate) async fn read(sources: &[ParameterSource], secrets: &mut Secrets) -> (Values, bool) {
    let (mut values, mut is_whole) = (Values::new(), true);
    for source in sources {
        let value =
            secrets
                .parameter(&source.secret_ref)
                .await
                .unwrap_or_else(|Unreadable(cause)| {
                    is_whole = false;
                    SecretValue::Missing(cause)
                });
        values.insert(source.name.clone(), value);
    }
    (values, is_whole)
}
