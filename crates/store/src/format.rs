//! The fixed names and the number of the stored format.

/// The label, on every Secret of the store, whose value is the release's name.
pub const STORE_LABEL: &str = "relsync.dev/store";
pub(crate) const PART_LABEL: &str = "relsync.dev/store-part";
pub(crate) const FORMAT: u32 = 1;
