//! An object's JSON, parsed no further than it is looked at.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, value::RawValue};

/// Why reading back cannot fail.
const CHECKED: &str = "the reader wrote this JSON, within the nesting limit";

/// The top-level fields of an object. Each stays text until it is asked for, so that a CRD's
/// schema is only ever copied.
pub(crate) struct Body<'a>(BTreeMap<String, Field<'a>>);

enum Field<'a> {
    Text(&'a RawValue),
    Parsed(Value),
}

impl<'a> Body<'a> {
    /// Opens a map that came from [`crate::yaml::Node::to_json`] or [`Self::to_json`].
    pub fn open(json: &'a RawValue) -> Self {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).expect(CHECKED);
        let unparsed = |(key, text)| (key, Field::Text(text));
        Self(fields.into_iter().map(unparsed).collect())
    }

    pub fn keys(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub fn field(&mut self, key: &str) -> Option<&mut Value> {
        let field = self.0.get_mut(key)?;
        if let Field::Text(text) = field {
            *field = Field::Parsed(parse(text));
        }
        match field {
            Field::Parsed(value) => Some(value),
            Field::Text(_) => None,
        }
    }

    /// The value at a path such as `spec/template/spec`.
    pub fn at(&mut self, path: &str) -> Option<&mut Value> {
        let mut keys = path.split('/');
        let field = self.field(keys.next()?)?;
        keys.try_fold(field, |value, key| value.get_mut(key))
    }

    pub fn metadata(&mut self) -> Option<&mut Map<String, Value>> {
        self.field("metadata")?.as_object_mut()
    }

    /// Sets an entry of `metadata.labels` or `metadata.annotations`.
    pub fn mark(&mut self, section: &str, key: &str, value: String) {
        if let Some(metadata) = self.metadata() {
            metadata.entry(section).or_insert(Value::Null)[key] = value.into();
        }
    }

    pub fn insert(&mut self, key: &str, value: Value) {
        self.0.insert(key.to_owned(), Field::Parsed(value));
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub fn to_json(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(&self.0).expect("JSON can be written as JSON")
    }
}

/// Parses all of what [`Body::open`] could open, or any part of it.
pub(crate) fn parse(json: &RawValue) -> Value {
    serde_json::from_str(json.get()).expect(CHECKED)
}

/// Calls `visit` on each value at a path such as `volumes/*/secret`, where `*` is every item.
pub(crate) fn each(value: &mut Value, path: &str, visit: &mut dyn FnMut(&mut Value)) {
    if path.is_empty() {
        return visit(value);
    }
    let (key, rest) = path.split_once('/').unwrap_or((path, ""));
    match value {
        Value::Array(items) if key == "*" => {
            items.iter_mut().for_each(|item| each(item, rest, visit));
        }
        Value::Object(map) => map
            .get_mut(key)
            .map_or((), |inner| each(inner, rest, visit)),
        _ => {}
    }
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => text.serialize(serializer),
            Self::Parsed(value) => value.serialize(serializer),
        }
    }
}
