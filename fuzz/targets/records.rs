#![no_main]

use relsync_model::LoaderRecord;
use relsync_store::fuzzing::record;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    record::<LoaderRecord>(data);
    record::<relsync_model::ApplierRecord>(data);
    record::<relsync_payload::Release>(data);
});
