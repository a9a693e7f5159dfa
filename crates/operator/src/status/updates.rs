//! What status says of the channel.

use relsync_api::{ConditionStatus, conditions::RETRIEVED_UPDATES};

use super::{
    StatusInput,
    conditions::{ConditionDraft, draft},
};

pub(super) fn retrieved_updates(input: &StatusInput) -> ConditionDraft {
    let says = |status: ConditionStatus, reason: &str, message: String| {
        draft(RETRIEVED_UPDATES, status, reason, message)
    };
    let Some(channel) = &input.spec.channel else {
        return says(false.into(), "NoChannel", "No channel is set.".into());
    };
    // After a restart, what the last process found stands until this one knows better.
    let observed_status = input
        .observed_status
        .condition(RETRIEVED_UPDATES)
        .filter(|it| it.observed_generation == Some(input.generation));
    match (
        input.channel.and_then(|state| state.outcome.as_ref()),
        observed_status,
    ) {
        (Some(Ok(())), _) => says(
            true.into(),
            "Retrieved",
            format!("Channel {channel} was read."),
        ),
        (Some(Err(failure)), _) => says(
            false.into(),
            failure.reason,
            format!(
                "Cannot get updates from channel {channel}: {}",
                failure.message
            ),
        ),
        (None, Some(observed_status)) => says(
            observed_status.status,
            &observed_status.reason,
            observed_status.message.clone(),
        ),
        (None, None) => says(
            ConditionStatus::Unknown,
            "Retrieving",
            format!("Reading channel {channel}."),
        ),
    }
}
