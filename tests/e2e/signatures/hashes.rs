//! Signatures that OpenSSL or a KMS made, and other tools' referrers beside ours.

use base64::prelude::{BASE64_STANDARD, Engine};
use relsync_lab::{MockServer, prelude::*};

use super::cosign::{assert_rejected, referrers_tag, release, verify};

/// The two numbers of an ASN.1 signature by a P-256 key, without the framing.
fn bare(der: &[u8]) -> Vec<u8> {
    let (r, s) = der[4..].split_at(der[3].into());
    let padded = [r, &s[2..]].map(|number| [&[0; 32], number].concat());
    padded
        .iter()
        .flat_map(|it| it[it.len() - 32..].to_vec())
        .collect()
}

#[test]
fn each_hash_and_encoding_that_cosign_verifies_is_verified() {
    if !tools::available(&["openssl"]) {
        return;
    }
    let (registry, dir) = (Registry::start(), scratch_dir("hashes"));
    let openssl = |command: &str| {
        Run::tool("openssl", &[])
            .args(command.split(' '))
            .dir(&dir)
            .ok()
    };
    let image = release(&registry, "1.0.0");
    let payload = Run::tool("cosign", &["generate", &image]).ok();
    write_files(&dir, &[("payload", &payload)]);
    let attach = |signature: &[u8]| {
        let media_type = "application/vnd.dev.cosign.simplesigning.v1+json";
        let mut layer = registry.push_blob("platform", media_type, payload.as_bytes());
        layer["annotations"] =
            json!({"dev.cosignproject.cosign/signature": BASE64_STANDARD.encode(signature)});
        registry.push_image(
            "platform",
            &format!("{}.sig", referrers_tag(&image)),
            &[layer],
        );
        relsync(&["verify", &image, "--key=k.pub"]).dir(&dir)
    };
    let sign = |hash: &str| {
        openssl(&format!("dgst -{hash} -sign k.pem -out raw payload"));
        std::fs::read(dir.join("raw")).unwrap()
    };
    for curve in ["P-521", "P-384", "P-256"] {
        openssl(&format!(
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:{curve} -out k.pem"
        ));
        openssl("pkey -in k.pem -pubout -out k.pub");
        for hash in ["sha224", "sha256", "sha384", "sha512"] {
            attach(&sign(hash)).ok();
        }
    }
    assert_rejected(attach(&sign("sha1")), "bad signature");
    attach(&bare(&sign("sha256"))).ok();

    openssl("genpkey -algorithm RSA -out k.pem");
    openssl("rsa -in k.pem -RSAPublicKey_out -out k.pub");
    for hash in ["sha256", "sha384", "sha512"] {
        attach(&sign(hash)).ok();
    }
}

#[test]
fn an_unreadable_referrer_hides_no_signature() {
    let (registry, signer) = (Registry::start(), Signer::generate());
    let image = release(&registry, "1.0.0");
    signer.cosign(&registry, &image, SignatureFormat::Bundle);
    let mut index = registry
        .manifest("platform", &referrers_tag(&image))
        .unwrap();
    let sbom = json!({"digest": format!("sha512:{}", "a".repeat(128)), "size": 9, "artifactType": "application/spdx+json"});
    index["manifests"].as_array_mut().unwrap().push(sbom);
    for path in ["/referrers/", "/manifests/sha256-"] {
        let (host, index) = (registry.host().to_owned(), index.to_string());
        let front = MockServer::start(move |request| match &request.target {
            target if target.ends_with(".sig") => MockServer::reply(404, ""),
            target if target.contains(path) => MockServer::reply(200, index.clone()),
            target if target.contains("/sha256-") => MockServer::reply(404, ""),
            _ => request.forward(&host),
        });
        verify(&image.replace(registry.host(), front.host()), &signer).ok();
    }
}
