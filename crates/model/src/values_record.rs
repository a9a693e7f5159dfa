//! The generated values of one site. These types are the stored format.

use std::collections::BTreeMap;

use relsync_payload::ParameterValues;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every value that was generated, or taken from an existing Secret. It outlives the releases that use them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ValuesRecord {
    /// By the parameter's name.
    pub values: BTreeMap<String, KeptValue>,
}

/// The newest value of one parameter.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptValue {
    /// A string, or a certificate's `cert`, `key` and `ca`.
    pub value: Value,
    /// The number in `spec.parameterRotations` that it was made for.
    pub rotation: u16,
}

impl ValuesRecord {
    /// Takes in the values of a release, unless newer ones are here. Says whether that changed anything.
    pub fn absorb(&mut self, parameters: &ParameterValues) -> bool {
        let mut is_changed = false;
        for (name, value, rotation) in parameters.kept() {
            if self
                .values
                .get(name)
                .is_none_or(|it| it.rotation < rotation)
            {
                let value = value.clone();
                self.values
                    .insert(name.clone(), KeptValue { value, rotation });
                is_changed = true;
            }
        }
        is_changed
    }
}
