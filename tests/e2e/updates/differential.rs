//! A few dozen generated updates. `cargo xtask chaos updates` runs a thousand.

use relsync_lab::{differential, prelude::*};

#[test]
fn an_update_equals_a_fresh_install_and_its_plan() {
    let found = differential::run(&Fixture::new("differential"), 0..70);
    let findings = [found.unlike_install, found.unlike_plan].concat();
    assert!(findings.is_empty(), "{}", findings.join("\n"));
    assert!(found.changed > 60, "only {} objects changed", found.changed);
}
