//! The fixed names and the format numbers of the store.

use relsync_model::{ApplierRecord, EngineRecord, LoaderRecord};

/// The label, on every Secret of the store, whose value is the release's name.
pub const STORE_LABEL: &str = "relsync.dev/store";
/// The label on a Lease of relsync, whose value is the kind that its holder manages.
pub const OPERATOR_LABEL: &str = "relsync.dev/operator";
pub(crate) const PART_LABEL: &str = "relsync.dev/store-part";
/// The format that every version of relsync reads.
pub(crate) const FIRST_FORMAT: u32 = 1;

/// The name of the Lease that `relsync apply` holds while it runs `release`. It stays afterwards, and
/// shows that the release exists although it has no ClusterRelease.
pub fn apply_lease(release: &str) -> String {
    format!("relsync-apply.{release}")
}

/// The content of a record, which has a format number of its own.
///
/// relsync can update and roll back itself, so a record keeps the lowest number under which an
/// earlier version reads it correctly. A field that an earlier version may ignore raises nothing.
pub trait Versioned {
    /// The highest number that this version reads.
    const NEWEST_FORMAT: u32;

    /// The number to write this content with.
    fn format(&self) -> u32 {
        FIRST_FORMAT
    }
}

impl Versioned for LoaderRecord {
    const NEWEST_FORMAT: u32 = 2;

    /// Only the accepted release counts, so a rollback from a newer format lowers the number again.
    fn format(&self) -> u32 {
        let format = self.accepted().and_then(|accepted| accepted.format);
        // An earlier version would drop a patch's selectors, and cannot decode one with no target.
        let has_new_patch = self.releases.iter().enumerate().any(|(age, release)| {
            let patches = &release.info.render_settings.patches;
            (patches.iter()).any(|it| it.target.omitted || (age == 0 && it.target.needs_manifest()))
        });
        let of_patches = if has_new_patch { 2 } else { FIRST_FORMAT };
        format.map_or(FIRST_FORMAT, u32::from).max(of_patches)
    }
}

impl Versioned for relsync_model::ChannelRecord {
    const NEWEST_FORMAT: u32 = 1;
}

impl Versioned for relsync_model::ValuesRecord {
    const NEWEST_FORMAT: u32 = 1;
}

impl Versioned for ApplierRecord {
    const NEWEST_FORMAT: u32 = 1;
}

impl Versioned for EngineRecord {
    const NEWEST_FORMAT: u32 = 1;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_loaders_record_has_the_format_of_the_accepted_release_alone() {
        let release = |format: Option<u32>| {
            let info = json!({"revision": 1, "image": "a", "signers": [], "shaping": {}});
            json!({"version": "1.0.0", "verdict": info, "objects": {"sha256": "", "chunks": 1}, "format": format})
        };
        let format = |formats: [Option<u32>; 2]| {
            let record = json!({"releases": formats.map(release)});
            serde_json::from_value::<LoaderRecord>(record)
                .unwrap()
                .format()
        };
        assert_eq!(format([Some(2), None]), 2);
        assert_eq!(format([None, Some(2)]), 1);
    }

    #[test]
    fn a_patch_raises_the_format_only_if_an_earlier_version_would_misread_it() {
        let format = |patch: serde_json::Value| {
            let info = json!({"revision": 1, "image": "a", "signers": [], "shaping": {"patches": [patch]}});
            let release = json!({"version": "1.0.0", "verdict": info, "objects": {"sha256": "", "chunks": 1}});
            let record: LoaderRecord =
                serde_json::from_value(json!({"releases": [release]})).unwrap();
            assert_eq!(
                json!(record.releases[0].info.render_settings.patches),
                json!([patch])
            );
            record.format()
        };
        assert_eq!(format(json!({"patch": "a", "target": {}})), 1);
        assert_eq!(
            format(json!({"patch": "a", "target": {"labelSelector": "a"}})),
            2
        );
        assert_eq!(format(json!({"patch": "a"})), 2);
    }
}
