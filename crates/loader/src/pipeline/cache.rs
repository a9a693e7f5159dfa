//! What a candidate keeps from one attempt to the next.

use std::{sync::Arc, time::Duration};

use relsync_model::{RenderSettings, Signer};
use relsync_source::{Digest, Reference};

use crate::{
    LoadError, budget::Budget, candidate::Loaded, downloads::Download, held_payload::HeldPayload,
    render::size_of_release,
};

/// A larger release is rendered again for each attempt. Its payload is compressed and shared, and its objects are not.
const MAX_WAITING_RELEASE_BYTES: usize = 2 << 20;
/// A candidate that must be rendered again spends at most about a twentieth of its time on that.
const PAUSE_PER_RENDER: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_mins(10);
/// The pause for a candidate that must be downloaded again.
const DOWNLOAD_PAUSE: Duration = Duration::from_mins(1);

/// What earlier attempts got, so that a retry downloads nothing.
#[derive(Default)]
pub(crate) struct Cache {
    /// The trusted roots under which it was verified.
    pub(super) roots: Vec<Digest>,
    /// With the version that was requested.
    pub(super) download: Option<(Option<String>, Downloaded)>,
    /// With the settings that were requested.
    pub(super) rendered: Option<(RenderSettings, Loaded)>,
    /// How long the last attempt took to render, with the wait for its turn.
    pub(super) render_time: Duration,
}

/// A verified image.
#[derive(Clone)]
pub(super) struct Downloaded {
    /// By digest.
    pub image: Reference,
    pub signers: Vec<Signer>,
    /// Its payload, or why it holds none.
    pub payload: Result<Arc<HeldPayload>, LoadError>,
    /// Keeps the download available to other releases.
    pub shared: Arc<Download>,
}

impl Cache {
    /// Ends an attempt: keeps what the budget for waiting candidates has room for, and drops the
    /// rest. Returns the least pause before a retry, given what that must do again.
    pub fn shrink(&mut self, budget: &Budget) -> Duration {
        let render_time = std::mem::take(&mut self.render_time);
        let has_no_room = |(_, it): &mut (_, Downloaded)| {
            it.payload.as_ref().is_ok_and(|it| !it.may_wait(budget))
        };
        let lost_download = self.download.take_if(has_no_room).is_some();
        self.rendered =
            self.rendered
                .take()
                .filter(|_| !lost_download)
                .and_then(|(settings, mut loaded)| {
                    let size = Some(size_of_release(&loaded.release))
                        .filter(|it| *it <= MAX_WAITING_RELEASE_BYTES)?;
                    loaded.reservation = None;
                    loaded.reservation = Some(Arc::new(budget.waiting.try_reserve(size)?));
                    Some((settings, loaded))
                });
        let of_render = if self.has_objects() {
            Duration::ZERO
        } else {
            render_time * PAUSE_PER_RENDER
        };
        of_render.clamp(
            if lost_download {
                DOWNLOAD_PAUSE
            } else {
                Duration::ZERO
            },
            MAX_PAUSE,
        )
    }

    /// The download that it holds, which stays available for as long as the result is held.
    pub fn shared_download(&self) -> Option<Arc<Download>> {
        self.download.as_ref().map(|(_, it)| it.shared.clone())
    }

    /// Whether it holds the rendered objects.
    pub fn has_objects(&self) -> bool {
        self.rendered.is_some()
    }
}

#[cfg(test)]
mod tests {
    use relsync_store::PackedPayload;

    use super::*;
    use crate::testing::{image, release};

    /// After an attempt that took a second to render a payload of `mebibytes`.
    fn cache(budget: &Budget, mebibytes: usize) -> Cache {
        let reservation = budget.downloads.try_reserve(mebibytes << 20).unwrap();
        let downloaded = Downloaded {
            image: image("1.0.0"),
            signers: Vec::new(),
            payload: Ok(HeldPayload::new(
                PackedPayload::from(Vec::new()),
                reservation,
            )),
            shared: Arc::default(),
        };
        let loaded = Loaded {
            image: image("1.0.0"),
            signers: Vec::new(),
            release: release("1.0.0"),
            reservation: None,
            payload: None,
            render_settings: RenderSettings::default(),
            rollback_settings: None,
        };
        Cache {
            roots: Vec::new(),
            download: Some((None, downloaded)),
            rendered: Some((RenderSettings::default(), loaded)),
            render_time: Duration::from_secs(1),
        }
    }

    #[test]
    fn waiting_candidates_never_use_up_the_room_for_downloads() {
        let (budget, mut waiting) = (Budget::new(1 << 20), Vec::new());
        for _ in 0..10 {
            let mut cache = cache(&budget, 10);
            let pause = cache.shrink(&budget);
            assert_eq!(
                pause,
                if cache.has_objects() {
                    Duration::ZERO
                } else {
                    DOWNLOAD_PAUSE
                }
            );
            waiting.push(cache);
        }
        assert_eq!(waiting.iter().filter(|it| it.download.is_some()).count(), 2);
        assert!(budget.downloads.try_reserve(64 << 20).is_some());
    }

    #[test]
    fn a_candidate_that_must_be_rendered_again_pauses_in_proportion() {
        let budget = Budget::new(1 << 20);
        let mut cache = Cache {
            rendered: None,
            ..cache(&budget, 1)
        };
        assert_eq!(cache.shrink(&budget), Duration::from_secs(20));
    }
}
