//! cosign's key signatures, made by cosign and judged by `relsync verify`.

use relsync_lab::MockServer;
use relsync_lab::prelude::*;

pub fn release(registry: &Registry, version: &str) -> String {
    registry.push_payload(
        "platform",
        version,
        &[("app.yaml", &config_map("settings", version))],
    )
}

pub fn verify(image: &str, signer: &Signer) -> Run {
    relsync(&["verify", image, "--key", &signer.public_key_file()])
}

/// The tag under which cosign lists an image's bundles. With `.sig`, its older signatures.
pub fn referrers_tag(image: &str) -> String {
    digest_of(image).replace(':', "-")
}

#[track_caller]
pub fn assert_rejected(run: Run, cause: &str) {
    let error = run.fails();
    assert!(error.contains(cause), "no {cause:?} in: {error}");
}

#[test]
fn keys_of_every_algorithm_verify_in_both_formats() {
    let registry = Registry::start();
    let algorithms = [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_RSA_SHA256,
        &rcgen::PKCS_ED25519,
    ];
    for (major, algorithm) in algorithms.into_iter().enumerate() {
        let [signer, untrusted] =
            [(); 2].map(|()| Signer::with_key(rcgen::KeyPair::generate_for(algorithm).unwrap()));
        for (minor, format) in [SignatureFormat::Bundle, SignatureFormat::Legacy]
            .into_iter()
            .enumerate()
        {
            let image = release(&registry, &format!("{major}.{minor}.0"));
            assert_rejected(verify(&image, &signer), "no signature found");
            signer.cosign(&registry, &image, format);
            let verdict = verify(&image, &signer).args(["-o", "json"]).json();
            assert_eq!(
                (&verdict["image"], &verdict["signer"]["name"]),
                (&json!(image), &json!("key.pub"))
            );
            assert_rejected(verify(&image, &untrusted), "bad signature");
        }
    }
}

#[test]
fn bundles_are_found_and_mirrored_with_and_without_the_referrers_api() {
    let (registry, signer) = (Registry::start(), Signer::generate());
    let modern = MockServer::with_referrers(&registry);
    let hidden = release(&registry, "1.0.0");
    let image = hidden.replace(registry.host(), modern.host());
    signer.cosign(&registry, &image, SignatureFormat::Bundle);
    assert_rejected(verify(&hidden, &signer), "no signature found");
    verify(&image, &signer).ok();

    for (host, path, tagged) in [
        (registry.host(), "plain", true),
        (modern.host(), "modern", false),
    ] {
        relsync(&["mirror", &image, "--to", &format!("{host}/{path}")]).ok();
        let repository = format!("{path}/{}/platform", modern.host().replace(':', "-"));
        verify(&format!("{host}/{repository}:1.0.0"), &signer).ok();
        assert_eq!(
            registry
                .manifest(&repository, &referrers_tag(&image))
                .is_some(),
            tagged
        );
    }
}

#[test]
fn a_signature_of_another_image_never_passes() {
    let (registry, signer) = (Registry::start(), Signer::generate());
    for (minor, format, suffix) in [
        (0, SignatureFormat::Bundle, ""),
        (1, SignatureFormat::Legacy, ".sig"),
    ] {
        let [signed, other] = [1, 2].map(|major| release(&registry, &format!("{major}.{minor}.0")));
        signer.cosign(&registry, &signed, format);
        let signatures = registry
            .manifest("platform", &(referrers_tag(&signed) + suffix))
            .unwrap();
        registry.push_manifest("platform", &(referrers_tag(&other) + suffix), &signatures);
        assert_rejected(
            verify(&other, &signer),
            &format!("is of another image, {}", digest_of(&signed)),
        );
    }
}

#[test]
fn an_attestation_by_a_trusted_key_is_no_signature() {
    let (registry, signer) = (Registry::start(), Signer::generate());
    let image = release(&registry, "1.0.0");
    let attest = Run::tool(
        "cosign",
        &[
            "attest",
            "--yes",
            "--key",
            &signer.cosign_key_file(),
            "--type=https://scan.example/v1",
            "--predicate=-",
            &image,
        ],
    );
    attest
        .args(["--use-signing-config=false", "--tlog-upload=false"])
        .env("COSIGN_PASSWORD", "")
        .stdin(r#"{"passed": false}"#)
        .ok();
    assert_rejected(verify(&image, &signer), "only attestations");
}

#[test]
fn bad_signatures_do_not_hide_a_good_one() {
    let (registry, signer, untrusted) = (Registry::start(), Signer::generate(), Signer::generate());
    let image = release(&registry, "1.0.0");
    for signer in [&untrusted, &signer, &untrusted] {
        signer.sign(&registry, &image);
    }
    untrusted.cosign(&registry, &image, SignatureFormat::Bundle);
    verify(&image, &signer).ok();

    let bundle = &registry
        .manifest("platform", &referrers_tag(&image))
        .unwrap()["manifests"][0];
    registry.corrupt_blob(&registry.layer_digest(&format!(
        "{}/platform@{}",
        registry.host(),
        bundle["digest"].as_str().unwrap()
    )));
    verify(&image, &signer).ok();
    for limit in ["signatures=1", "signature-bytes=100"] {
        assert_rejected(verify(&image, &signer).args(["--limit", limit]), limit);
    }
}

#[test]
fn an_index_is_verified_and_then_a_real_child_is_read() {
    let (registry, signer) = (Registry::start(), Signer::generate());
    let entry = |version: &str, os: &str, architecture: &str| {
        let image = release(&registry, version);
        let manifest = registry.manifest("platform", version).unwrap();
        json!({
            "mediaType": manifest["mediaType"],
            "digest": digest_of(&image),
            "size": manifest.to_string().len(),
            "platform": {"os": os, "architecture": architecture},
        })
    };
    let manifests = [
        entry("0.0.1", "unknown", "unknown"),
        entry("1.0.0", "linux", "s390x"),
    ];
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": manifests});
    let index = registry.push_manifest("platform", "multi", &index);
    signer.sign(&registry, &release(&registry, "1.0.0"));
    assert_rejected(verify(&index, &signer), "no signature found");

    signer.sign(&registry, &index);
    verify(&index, &signer).ok();
    assert_eq!(
        relsync(&["render", &index, "-o", "json"]).json()["items"][0]["data"]["value"],
        "1.0.0"
    );
}
