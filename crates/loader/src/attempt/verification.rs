//! The `VerifyPayload` step, and the exceptions that a [`AcceptancePolicy`](crate::Regime) makes to it.

use std::time::Duration;

use relsync_api::{Check, CheckResult, LoadStep, payload_digest};
use relsync_model::Signer;
use relsync_source::{Client, Image, Reference, VerifiedImage};
use tokio::time::timeout;

use super::{Attempt, Run};
use crate::trust;

/// How long a signature is looked for when the request can do without one.
const FORCED_VERIFY_TIMEOUT: Duration = Duration::from_secs(20);

impl Run<'_> {
    /// Verifies `found`, whose reference by digest is `image`.
    pub(super) async fn verify(
        &mut self,
        client: &Client,
        found: Image,
        image: &Reference,
    ) -> Result<(VerifiedImage, Vec<Signer>), String> {
        let Attempt {
            context,
            request,
            trust,
            ..
        } = self.attempt;
        if let Some(signers) = self.given(image) {
            self.end(Ok(format!("{image} is trusted as given")));
            return Ok((VerifiedImage::trusted_as_given(found), signers));
        }
        let search = async { trust.as_ref()?.verify(client, found.clone(), context).await };
        let (verified, signers) =
            if context.options.acceptance_policy.is_some() && request.is_forced() {
                let late = |_| {
                    Err(format!(
                        "no signature was found within {FORCED_VERIFY_TIMEOUT:?}"
                    ))
                };
                match timeout(FORCED_VERIFY_TIMEOUT, search)
                    .await
                    .unwrap_or_else(late)
                {
                    Ok(signed) => signed,
                    Err(message) => {
                        self.end(Ok(format!(
                            "{image} is forced, though not verified: {message}"
                        )));
                        self.unverified = Some(Check {
                            name: LoadStep::VerifyPayload.to_string(),
                            result: CheckResult::Waived,
                            message,
                        });
                        return Ok((VerifiedImage::trusted_as_given(found), Vec::new()));
                    }
                }
            } else {
                search.await?
            };
        self.end_verified(image, &signers);
        Ok((verified, signers))
    }

    pub(super) fn end_verified(&self, image: &Reference, signers: &[Signer]) {
        self.end(Ok(match signers {
            [] => format!("{image} is not verified, as insecureSkipVerify asks"),
            signers => format!("{image} is signed by {}", trust::names(signers)),
        }));
    }

    /// The signers to record, if `image` needs no signature: it is the first, or runs already.
    fn given(&self, image: &Reference) -> Option<Vec<Signer>> {
        let acceptance_policy = self.attempt.context.options.acceptance_policy.as_ref()?;
        let Some(accepted) = self.attempt.accepted.map(|accepted| accepted.info()) else {
            return Some(Vec::new());
        };
        let digest = image.digest()?;
        if payload_digest(&accepted.image) == digest.to_string() {
            return Some(accepted.signers.clone());
        }
        (acceptance_policy.starting_image.digest() == Some(digest)).then(Vec::new)
    }
}
