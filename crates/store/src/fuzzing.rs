//! What the `records` target in `fuzz/` runs. Test builds compile it too.

use serde::{Serialize, de::DeserializeOwned};

use super::blob;

/// Reads `data` as a stored `T`, as it is and compressed. What is read must survive being stored.
pub fn record<T: Serialize + DeserializeOwned>(data: &[u8]) {
    let packed = zstd::encode_all(data, 1).expect("compress in memory");
    for read in [data, &packed].into_iter().flat_map(blob::unpack::<T>) {
        let stored = blob::pack(&read);
        let again: T = blob::unpack(&stored).expect("a stored record is read");
        assert_eq!(blob::pack(&again), stored);
    }
}
