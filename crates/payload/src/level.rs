//! Reads run levels from the paths of files.

pub(crate) const DEFAULT_LEVEL: u32 = 50;

/// The run level of the manifests in the file `path`.
pub(crate) fn level_of(path: &str) -> u32 {
    let of_folder = || split_level(path.split_once('/')?.0);
    numbered(path)
        .or_else(of_folder)
        .map_or(DEFAULT_LEVEL, |(level, _)| level)
}

/// Reads `0000_20_etcd_03_config.yaml`.
pub(crate) fn numbered(path: &str) -> Option<(u32, &str)> {
    let rest = path.strip_prefix("0000_").filter(|r| !r.contains('/'))?;
    let (level, rest) = split_level(rest.rsplit_once('.')?.0)?;
    Some((level, rest.split('_').find(|part| !part.is_empty())?))
}

/// Reads `20-etcd` or `20_etcd`.
pub(crate) fn split_level(name: &str) -> Option<(u32, &str)> {
    let (level, rest) = name.split_once(['-', '_'])?;
    let is_number = level.bytes().all(|b| b.is_ascii_digit());
    (is_number && !rest.is_empty()).then_some((level.parse().ok()?, rest))
}
