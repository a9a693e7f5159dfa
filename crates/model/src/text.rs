//! Keeping messages within the size that status and Events allow.

/// The start of `text`, at most `limit` bytes of it, marked if it was cut.
pub fn truncate(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))]
    )
}

/// The first `shown` of `items` in a row, with a count of the rest.
pub fn join_limited<T: std::fmt::Display>(
    items: impl IntoIterator<Item = T>,
    shown: usize,
) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> = items
        .by_ref()
        .take(shown)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => first.join("; "),
        rest => format!("{}; and {rest} more", first.join("; ")),
    }
}
