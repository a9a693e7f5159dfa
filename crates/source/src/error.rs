//! The one error type: a kind to act on and a message for people.

use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The message says what to do about it and holds no credentials.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    is_not_found: bool,
}

/// The class of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A reference, URL, CA or credential that the caller gave is malformed.
    Invalid,
    /// A server or folder could not be reached, refused the request or lacks the image.
    Retrieve,
    /// The bytes that arrived do not match their digest.
    Corrupt,
    /// One of the [`Limits`](crate::Limits) was passed.
    Limit,
    /// The bytes arrived intact, but are not what they should be.
    Content,
    /// The image has no signature at all.
    NoSignature,
    /// The image has signatures, and none is a trusted signer's signature of it.
    BadSignature,
    /// The trust policy is empty or unreadable.
    Policy,
    /// A registry or folder could not be written to.
    Write,
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
            is_not_found: false,
        }
    }

    /// The place answered, and has no such tag or repository.
    pub(crate) fn not_found(self, message: impl Into<String>) -> Error {
        Error {
            is_not_found: true,
            ..self.because(message)
        }
    }
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether every place that was asked answered that the tag or repository does not exist.
    pub fn is_not_found(&self) -> bool {
        self.is_not_found
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self {
            message: format!("{context}: {}", self.message),
            ..self
        }
    }

    /// One error for several places that were tried in turn. A bad answer is more specific
    /// than no answer, so it decides the kind.
    pub(crate) fn all(errors: &[Error]) -> Self {
        let kind = errors
            .iter()
            .map(Error::kind)
            .find(|kind| *kind != ErrorKind::Retrieve);
        let messages: Vec<_> = errors.iter().map(|error| error.message.as_str()).collect();
        Self {
            kind: kind.unwrap_or(ErrorKind::Retrieve),
            message: messages.join("; "),
            is_not_found: errors.iter().all(Self::is_not_found),
        }
    }
}

/// Text from outside, made fit for a message: short, and with no control characters.
pub(crate) fn excerpt(text: impl Display) -> String {
    const MAX_CHARS: usize = 240;
    let text = text.to_string();
    let mut chars = text
        .trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    let mut short: String = chars.by_ref().take(MAX_CHARS).collect();
    if chars.next().is_some() {
        short.push('…');
    }
    short
}
