//! What can go wrong with one call to the API server.

use relsync_model::truncate;
use serde::Deserialize;

/// A failed call. It never quotes a Secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The server answered with an error.
    #[error("{message}")]
    Status {
        /// The HTTP status.
        code: u16,
        /// The server's explanation.
        message: String,
        /// The fields that it objects to.
        causes: Vec<Cause>,
    },
    /// The server has no such kind, or not yet.
    #[error("the cluster does not serve {0}; install its CRD or use a served version")]
    NotServed(String),
    /// No usable answer came. A write may or may not have happened.
    #[error("no answer from the API server: {0}")]
    Unreachable(String),
    /// This process is not the leader.
    #[error("this process no longer holds the lease")]
    Fenced,
}

/// One field that the server objects to.
#[derive(Clone, Debug)]
pub struct Cause {
    pub(crate) field: String,
    pub(crate) immutable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    reason: String,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<StatusCause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusCause {
    field: String,
    message: String,
}

impl StatusCause {
    /// Kubernetes has no reason code for this. The tests look only at the server's own words, at
    /// either end of the message, and not at the value quoted between them.
    fn is_immutable(&self) -> bool {
        const ENDINGS: [&str; 3] = [
            "is immutable",
            "cannot change roleRef",
            "may not change once set",
        ];
        const FORBIDDEN: [&str; 5] = [
            "field is immutable",
            "updates to ",
            "pod updates may not change",
            "spec is immutable",
            "may not be changed in an update",
        ];
        let message = self.message.trim_end_matches('.');
        ENDINGS.iter().any(|ending| message.ends_with(ending))
            || message
                .strip_prefix("Forbidden: ")
                .is_some_and(|rest| FORBIDDEN.iter().any(|start| rest.starts_with(start)))
    }
}

impl ApiError {
    pub(crate) fn from_reply(code: u16, body: &[u8], about_secret: bool) -> Self {
        let status = serde_json::from_slice(body).unwrap_or_else(|_| Status {
            message: format!("HTTP {code}: {}", String::from_utf8_lossy(body).trim()),
            ..Status::default()
        });
        let causes: Vec<_> = (status.details.into_iter())
            .flat_map(|details| details.causes)
            .map(|cause| Cause {
                immutable: cause.is_immutable(),
                field: cause.field,
            })
            .collect();
        // Validation and admission quote the values that they dislike, in any encoding.
        let harmless = matches!(code, 401 | 404 | 409 | 410 | 429)
            || (code == 403 && status.message.contains(" is forbidden: User "));
        let message = if about_secret && !harmless {
            let fields: Vec<_> = causes.iter().map(|cause| cause.field.as_str()).collect();
            let what = format!("HTTP {code} {} {}", status.reason, fields.join(", "));
            format!(
                "{} (the server's words are withheld, since they may quote the Secret)",
                what.trim_end()
            )
        } else {
            truncate(&status.message, 1000)
        };
        Self::Status {
            code,
            message,
            causes,
        }
    }

    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(Some(error), |error| error.source()).last();
        Self::Unreachable(truncate(&root.unwrap_or(error).to_string(), 300))
    }

    /// serde's own message may quote the reply, which may be a Secret.
    pub(crate) fn malformed(error: serde_json::Error) -> Self {
        Self::Unreachable(format!("its reply is malformed at byte {}", error.column()))
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same call may soon succeed although nobody changes anything.
    pub fn is_transient(&self) -> bool {
        match self {
            // The server reports an unknown or mistyped field in an apply as its own fault.
            Self::Status {
                code: 500, message, ..
            } => !message.contains("failed to create typed"),
            Self::Status { code, .. } => matches!(code, 401 | 404 | 408 | 409 | 410 | 429 | 501..),
            Self::NotServed(_) | Self::Unreachable(_) | Self::Fenced => true,
        }
    }

    pub(crate) fn causes(&self) -> &[Cause] {
        match self {
            Self::Status { causes, .. } => causes,
            _ => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn invalid(cause: &str, about_secret: bool) -> ApiError {
        let causes = [json!({"field": "data[a]", "message": cause})];
        let body = json!({"reason": "Invalid", "message": cause, "details": {"causes": causes}});
        ApiError::from_reply(422, body.to_string().as_bytes(), about_secret)
    }

    #[test]
    fn an_error_about_a_secret_names_the_field_and_not_the_value() {
        let message = invalid("Invalid value: \"hunter2\": too short", true).to_string();
        assert!(
            message.contains("data[a]") && !message.contains("hunter2"),
            "{message}"
        );
    }

    #[test]
    fn a_quoted_value_cannot_pass_for_an_immutable_field() {
        assert!(invalid("Invalid value: {}: field is immutable", false).causes()[0].immutable);
        let quoted = invalid(
            "Invalid value: \"field is immutable\": must be a label",
            false,
        );
        assert!(!quoted.causes()[0].immutable);
    }
}
