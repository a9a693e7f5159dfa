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

/// `text` from the cluster for a message: on one line, with digests shortened, and within `limit` bytes.
pub fn brief(text: &str, limit: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    truncate(&shorten_digests(&line), limit)
}

/// `text` with the first 12 digits of each SHA-256 digest in it.
pub fn shorten_digests(text: &str) -> String {
    let shorten = |part: &str| match part.get(..64) {
        Some(digest) if digest.bytes().all(|it| it.is_ascii_hexdigit()) => {
            format!("{}…{}", &part[..12], &part[64..])
        }
        _ => part.to_owned(),
    };
    let parts: Vec<_> = text.split("sha256:").map(shorten).collect();
    parts.join("sha256:")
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
