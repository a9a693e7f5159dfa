//! Red Hat's and OpenShift CI's own signatures, and reading policies. cosign and GnuPG make the
//! signatures of the end-to-end tests.

use super::*;
use crate::ErrorKind;
use crate::testing::{PUBLIC_KEY as KEY, corpus};

const RED_HAT: &str = "e3f12513a4b22a2d7c0e7c9207f52128113758d9d68c7d06b11a0ac7672966f7";
const OPENSHIFT_CI: &str = "edd9824f0404f1a139688017e7001370e2f3fbc088b94da84506653b473fe140";

#[test]
fn real_openpgp_signatures_verify_with_their_own_key_and_digest_alone() {
    let Some(dir) = corpus("signatures") else {
        return;
    };
    let result = |keyring: &str, signed: &str, asked: &str| {
        let mut policy = Policy::default();
        policy
            .add_key(
                keyring,
                std::fs::read(dir.join("keyrings").join(keyring)).unwrap(),
            )
            .unwrap();
        let message =
            std::fs::read(dir.join(format!("signatures/sha256={signed}/signature-1"))).unwrap();
        match Signature::OpenPgp(message.into())
            .check(format!("sha256:{asked}").parse().unwrap(), &policy)
        {
            Ok(signer) if policy.trusts(&signer) => signer.identity,
            Err(Rejection::Bad(why)) => why,
            _ => panic!("neither trusted nor bad"),
        }
    };
    for (keyring, signed, asked, expected) in [
        // This one is a version 3 packet.
        ("redhat.txt", RED_HAT, RED_HAT, "199E2F91FD431D51"),
        (
            "verifier-public-key-redhat-release",
            RED_HAT,
            RED_HAT,
            "199E2F91FD431D51",
        ),
        ("combined.txt", RED_HAT, RED_HAT, "199E2F91FD431D51"),
        (
            "combined.txt",
            OPENSHIFT_CI,
            OPENSHIFT_CI,
            "28B76E05B923888E",
        ),
        ("simple.txt", OPENSHIFT_CI, OPENSHIFT_CI, "28B76E05B923888E"),
        ("simple.txt", RED_HAT, RED_HAT, "any trusted key"),
        ("combined.txt", RED_HAT, OPENSHIFT_CI, "another image"),
    ] {
        let got = result(keyring, signed, asked);
        assert!(got.contains(expected), "{keyring}: {got}");
    }
}

#[test]
fn a_key_is_the_same_however_it_was_saved_or_named() {
    let mut clean = Policy::default();
    clean.add_key("old-name", KEY).unwrap();
    let signer = &clean.cosign_keys[0].signer;
    assert!(!Policy::default().trusts(signer));
    let utf16 = format!("\u{feff}{KEY}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        utf16,
        format!("\u{feff}{}", KEY.replace('\n', "\r\n  ")).into_bytes(),
        format!("Ours:\n{KEY}{KEY}").into_bytes(),
    ] {
        let mut policy = Policy::default();
        policy.add_key("new-name", saved).unwrap();
        assert!(policy.trusts(signer));
    }
}

#[test]
fn what_is_no_public_key_is_rejected_without_being_quoted() {
    let block =
        |label: &str| format!("-----BEGIN {label}-----\n\nhunter22\n-----END {label}-----\n");
    let texts = [
        "ENCRYPTED SIGSTORE PRIVATE KEY",
        "PUBLIC KEY",
        "PGP PUBLIC KEY BLOCK",
        "CERTIFICATE",
    ]
    .map(block);
    for text in texts.iter().map(String::as_str).chain(["", "hunter22"]) {
        let mut policy = Policy::default();
        let error = policy.add_key("mine", text).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Policy && policy.is_empty(),
            "{error}"
        );
        assert!(
            error.to_string().contains("mine") && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_folder_that_is_missing_empty_or_partly_unreadable_is_no_policy() {
    let dir = tempfile::tempdir().unwrap();
    let rejection = |path: &std::path::Path| Policy::from_dir(path).unwrap_err().to_string();
    assert!(rejection(&dir.path().join("missing")).contains("cannot read"));
    std::fs::create_dir(dir.path().join("..data")).unwrap();
    assert!(rejection(dir.path()).contains("holds no key"));
    std::fs::write(dir.path().join("good.pub"), KEY).unwrap();
    assert!(!Policy::from_dir(dir.path()).unwrap().is_empty());
    std::fs::write(dir.path().join("torn.pub"), &KEY[..40]).unwrap();
    assert!(rejection(dir.path()).contains("torn.pub"));
}

proptest::proptest! {
    #[test]
    fn noise_is_never_a_signature(noise: Vec<u8>) {
        let mut policy = Policy::default();
        policy.add_key("key", KEY).unwrap();
        for signature in [Signature::OpenPgp(noise.clone().into()), Signature::Bundle(noise.into())] {
            assert!(signature.check(Digest::of(b""), &policy).is_err());
        }
    }
}
