//! Bytes to text, however an editor saved them.

use std::borrow::Cow;

/// A fault at a line of a file, before the file's name is attached.
#[derive(Debug, PartialEq)]
pub(crate) struct LineError {
    pub line: u32,
    pub cause: String,
}

impl LineError {
    pub fn new(line: u32, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }
}

/// Decodes UTF-8, or UTF-16 if a byte-order mark says so, drops the mark, and ends lines
/// with a line feed alone, as YAML does inside values.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, LineError> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => decode_utf16(rest, u16::from_le_bytes)?.into(),
        [0xFE, 0xFF, rest @ ..] => decode_utf16(rest, u16::from_be_bytes)?.into(),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => {
            Cow::Borrowed(str::from_utf8(rest).map_err(|error| {
                let line = line_at(rest, error.valid_up_to());
                LineError::new(line, "this is not UTF-8; save the file as UTF-8")
            })?)
        }
    };
    match text.find('\0') {
        Some(offset) => Err(LineError::new(
            line_at(text.as_bytes(), offset),
            "a NUL byte, so this is no text or is UTF-16 without a byte-order mark; \
             save the file as UTF-8",
        )),
        None if text.contains('\r') => Ok(text.replace("\r\n", "\n").replace('\r', "\n").into()),
        None => Ok(text),
    }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, LineError> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    match text {
        Ok(text) if odd.is_empty() => Ok(text),
        _ => Err(LineError::new(0, "broken UTF-16; save the file as UTF-8")),
    }
}

/// The line, counted from 1, on which `offset` falls.
pub(crate) fn line_at(bytes: &[u8], offset: usize) -> u32 {
    let breaks = bytes[..offset].iter().filter(|&&b| b == b'\n').count();
    u32::try_from(breaks + 1).unwrap_or(u32::MAX)
}

/// `json` for a reader that parses it as YAML, which forbids some characters and takes others for line breaks.
pub fn json_as_yaml(json: &str) -> std::borrow::Cow<'_, str> {
    let is_misread = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if (json.is_ascii() && !json.contains('\u{7f}')) || !json.contains(is_misread) {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match is_misread(character) {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped.into()
}
