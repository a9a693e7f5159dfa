//! What status says of the channel.

use relsync_api::{
    ConditionStatus,
    conditions::{RECALLED, RETRIEVED_UPDATES},
};
use relsync_model::Reason;

use super::{
    StatusInput,
    draft::{ConditionDraft, draft},
};

pub(super) fn retrieved_updates(input: &StatusInput) -> ConditionDraft {
    let says = |status: ConditionStatus, reason: Reason, message: String| {
        draft(RETRIEVED_UPDATES, status, reason, message)
    };
    let Some(channel) = &input.spec.channel else {
        return says(false.into(), Reason::NoChannel, "No channel is set.".into());
    };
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
            Reason::Retrieved,
            format!("Channel {channel} was read."),
        ),
        (Some(Err(failure)), _) => draft(
            RETRIEVED_UPDATES,
            false,
            failure.reason,
            format!(
                "Cannot get updates from channel {channel}: {}",
                failure.message
            ),
        ),
        (None, Some(earlier)) => ConditionDraft::carried_over(RETRIEVED_UPDATES, earlier),
        (None, None) => says(
            ConditionStatus::Unknown,
            Reason::Retrieving,
            format!("Reading channel {channel}."),
        ),
    }
}

/// None unless the release follows a signed channel.
pub(super) fn recalled(input: &StatusInput) -> Option<ConditionDraft> {
    let version = input.load.accepted.as_ref()?.version.to_string();
    let channel = input.channel.filter(|it| it.is_signed())?;
    Some(
        match channel.recalls.iter().find(|it| it.version == version) {
            Some(recall) => draft(
                RECALLED,
                true,
                Reason::Recalled,
                format!("{version} is recalled by its publisher: {}", recall.reason),
            ),
            None if channel.is_known() => draft(RECALLED, false, Reason::AsExpected, ""),
            None => match input
                .observed_status
                .condition(RECALLED)
                .filter(|it| it.status == false.into())
            {
                Some(earlier) => ConditionDraft::carried_over(RECALLED, earlier),
                None => draft(
                    RECALLED,
                    ConditionStatus::Unknown,
                    Reason::Retrieving,
                    "The channel has not been read.",
                ),
            },
        },
    )
}
