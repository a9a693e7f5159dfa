//! What the `records` target in `fuzz/` reads. Test builds compile it too.

use serde::{Deserialize, Serialize};

/// The applier's record.
#[derive(Serialize, Deserialize)]
pub struct Record(crate::applier_record::ApplierRecord);
