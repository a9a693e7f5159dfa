//! Asking again for a rejected release.

use relsync_lab::prelude::*;

#[test]
fn update_wait_never_reports_a_rejection_from_before_the_request() {
    let mut t = Fixture::new("again");
    let image = t.publish_unsigned("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    t.release.request(&image);
    t.release.wait_rejected("VerifyPayload");
    let update = ["update", &t.name, "--to-image", &image, "--wait"];
    assert!(
        t.relsync(&update)
            .fails()
            .contains("rejected at VerifyPayload")
    );

    // With no operator, status can only be the old one, so the command must go on waiting.
    t.operator.kill();
    t.sign(&image);
    let said = t.relsync(&update).args(["--timeout", "1s"]).fails();
    assert!(said.contains("timed out"), "{said}");
    t.operator.start();
    t.relsync(&update).ok();
}
