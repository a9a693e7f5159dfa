//! What a CRD's schema makes of objects, worked out as the API server does.
//!
//! [`Reading::judge_all`] and [`validate_manifests`] do all the work whose cost depends on a schema.

mod definition;
mod judge;
mod rules;
mod schema;
mod shape;
mod validator;

pub use definition::{Comparison, CustomKind, Definition, Reading};
pub use judge::{Judgement, ShippedObject, StoredObject, validate_manifests};
pub use validator::ObjectValidator;
pub(crate) use validator::conform_value;
