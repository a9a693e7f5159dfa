//! Why no signature counted, in words.

use crate::Image;
use crate::error::{Error, ErrorKind};

/// More reasons than this would crowd out the advice.
const MAX_REASONS: usize = 3;

#[derive(Default)]
pub(super) struct SearchFailures {
    /// Each completes "a signature …".
    pub rejections: Vec<String>,
    pub attestations: bool,
    pub errors: Vec<Error>,
    /// Whether the search was complete enough to say that there is no signature.
    pub conclusive: bool,
}

impl SearchFailures {
    pub fn merge(mut self, other: Self) -> Self {
        self.rejections.extend(other.rejections);
        self.errors.extend(other.errors);
        self.attestations |= other.attestations;
        self.conclusive |= other.conclusive;
        self
    }

    pub fn into_error(self, image: &Image) -> Error {
        let image = image.location();
        if let Some(limit) = self
            .errors
            .iter()
            .find(|error| error.kind() == ErrorKind::Limit)
        {
            return limit
                .clone()
                .context(format!("no trusted signature of {image} within the limits"));
        }
        let errors = distinct(self.errors);
        let lookup_error = (!errors.is_empty()).then(|| Error::all(&errors));
        let aside = lookup_error
            .as_ref()
            .map(|error| format!(" (also: {error})"))
            .unwrap_or_default();
        if !self.rejections.is_empty() {
            let reasons = distinct(self.rejections).join("; one ");
            return ErrorKind::BadSignature.because(format!(
                "bad signature on {image}: a signature {reasons}; sign it with a trusted key, or trust its signer{aside}"
            ));
        }
        match lookup_error {
            Some(error) if !self.conclusive => {
                error.context(format!("cannot look up the signatures of {image}"))
            }
            _ => {
                let attestations = if self.attestations {
                    ", only attestations"
                } else {
                    ""
                };
                ErrorKind::NoSignature.because(format!(
                    "no signature found for {image}{attestations}; sign it with cosign sign, or copy its signatures along with it{aside}"
                ))
            }
        }
    }
}

fn distinct<T: PartialEq>(items: Vec<T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if kept.len() < MAX_REASONS && !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
