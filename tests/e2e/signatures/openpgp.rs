//! OpenPGP signatures, made by skopeo and GnuPG as OpenShift makes its own.

use std::fs;
use std::path::PathBuf;

use relsync_lab::MockServer;
use relsync_lab::prelude::*;

use crate::signatures::cosign::{assert_rejected, release};

/// A GnuPG home with one key, made in 2020.
pub struct Gpg {
    home: PathBuf,
    fingerprint: String,
}

impl Gpg {
    pub fn new(algorithm: &str, usage: &str) -> Self {
        let mut gpg = Self {
            home: scratch_dir("gpg"),
            fingerprint: String::new(),
        };
        gpg.at(
            "2020",
            &[
                "--quick-generate-key",
                "Release <release@example.com>",
                algorithm,
                usage,
                "never",
            ],
        )
        .ok();
        gpg.fingerprint = gpg.fingerprints().remove(0);
        gpg
    }

    /// Runs gpg as if at the start of `year`.
    fn at(&self, year: &str, args: &[&str]) -> Run {
        Run::tool(
            "gpg",
            &[
                "--batch",
                "--no-tty",
                "--yes",
                "--passphrase=",
                "--pinentry-mode=loopback",
            ],
        )
        .arg(format!("--faked-system-time={year}0101T000000!"))
        .args(args)
        .env("GNUPGHOME", &self.home)
    }

    fn fingerprints(&self) -> Vec<String> {
        let listing = self.at("2025", &["--list-keys", "--with-colons"]).ok();
        listing
            .lines()
            .filter_map(|line| Some(line.strip_prefix("fpr:")?.trim_matches(':').to_owned()))
            .collect()
    }

    pub fn public_key(&self) -> String {
        self.at("2025", &["--armor", "--export"]).ok()
    }

    fn path(&self, name: &str) -> String {
        self.home.join(name).display().to_string()
    }

    /// Signs with skopeo, now.
    pub fn sign(&self, registry: &Registry, image: &str) -> Vec<u8> {
        let (manifest, signature) = (self.path("manifest.json"), self.path("signature"));
        fs::copy(registry.blob_path(digest_of(image)), &manifest).unwrap();
        Run::tool(
            "skopeo",
            &[
                "standalone-sign",
                &manifest,
                "registry.example/platform:1",
                &self.fingerprint,
                "-o",
                &signature,
            ],
        )
        .env("GNUPGHOME", &self.home)
        .ok();
        fs::read(signature).unwrap()
    }

    /// Signs with gpg in 2021, to the file that [`verify`](Self::verify) hands in.
    fn sign_with(&self, image: &str, options: &[&str]) {
        let claim = json!({"critical": {
            "type": "atomic container signature",
            "image": {"docker-manifest-digest": digest_of(image)},
            "identity": {"docker-reference": "registry.example/platform:1"},
        }, "optional": {}});
        self.at("2021", options)
            .args(["--output", &self.path("signature"), "--sign"])
            .stdin(&claim.to_string())
            .ok();
    }

    fn key_file(&self) -> String {
        fs::write(self.path("key.asc"), self.public_key()).unwrap();
        self.path("key.asc")
    }

    fn verify(&self, image: &str) -> Run {
        relsync(&[
            "verify",
            image,
            "--key",
            &self.key_file(),
            "--signature",
            &self.path("signature"),
        ])
    }
}

impl Drop for Gpg {
    fn drop(&mut self) {
        Run::tool("gpgconf", &["--kill", "gpg-agent"])
            .env("GNUPGHOME", &self.home)
            .output();
    }
}

/// A signature store with these signatures of `image`.
pub fn store(image: &str, signatures: Vec<Vec<u8>>) -> MockServer {
    let prefix = format!("/{}/signature-", digest_of(image).replace(':', "="));
    MockServer::start(move |request| {
        let number = request
            .target
            .strip_prefix(&prefix)
            .and_then(|number| number.parse::<usize>().ok());
        match number.and_then(|number| signatures.get(number - 1)) {
            Some(signature) => MockServer::reply(200, signature.clone()),
            None => MockServer::reply(404, ""),
        }
    })
}

#[test]
fn a_stores_signature_is_found_past_bad_ones_and_travels_with_a_mirror() {
    if !tools::available(&["gpg", "skopeo"]) {
        return;
    }
    let (registry, gpg, untrusted) = (
        Registry::start(),
        Gpg::new("rsa2048", "sign"),
        Gpg::new("ed25519", "sign"),
    );
    let (image, other) = (release(&registry, "1.0.0"), release(&registry, "2.0.0"));
    let bad = vec![
        b"junk".to_vec(),
        untrusted.sign(&registry, &image),
        gpg.sign(&registry, &other),
    ];
    let good = store(
        &image,
        [bad.clone(), vec![gpg.sign(&registry, &image)]].concat(),
    );
    let (bad, hanging) = (store(&image, bad), HangingServer::start());
    let verify = |image: &str, store: &str| {
        relsync(&[
            "verify",
            image,
            "--key",
            &gpg.key_file(),
            "--signature-store",
            store,
        ])
    };

    assert_rejected(verify(&other, &good.url()), "no signature found");
    assert_rejected(verify(&image, &bad.url()), "bad signature");
    let broken = MockServer::start(|_| MockServer::reply(418, ""));
    assert_rejected(
        verify(&image, &broken.url()),
        "cannot look up the signatures",
    );
    let past_a_hang = verify(&image, &format!("http://{}", hanging.host()))
        .args(["--signature-store", &good.url()]);
    assert!(
        past_a_hang
            .timeout(Duration::from_secs(20))
            .ok()
            .contains(&gpg.fingerprint)
    );

    let copy = relsync(&["mirror", &image, "--signature-store", &good.url(), "--out"])
        .arg(scratch_dir("layout"))
        .ok();
    relsync(&["verify", &copy, "--key", &gpg.key_file()]).ok();
}

#[test]
fn an_expired_or_revoked_key_never_passes() {
    if !tools::available(&["gpg"]) {
        return;
    }
    let (registry, gpg) = (Registry::start(), Gpg::new("ed25519", "sign"));
    let image = release(&registry, "1.0.0");
    gpg.sign_with(&image, &["--default-sig-expire=1d"]);
    assert_rejected(gpg.verify(&image), "a signature has expired");
    gpg.sign_with(&image, &[]);
    gpg.verify(&image).ok();

    gpg.at("2022", &["--quick-set-expire", &gpg.fingerprint, "1d"])
        .ok();
    assert_rejected(gpg.verify(&image), "which has expired");
    gpg.at("2023", &["--quick-set-expire", &gpg.fingerprint, "never"])
        .ok();
    gpg.verify(&image).ok();

    write_files(&gpg.home, &[("before.asc", &gpg.public_key())]);
    let revocation =
        fs::read_to_string(gpg.path(&format!("openpgp-revocs.d/{}.rev", gpg.fingerprint))).unwrap();
    gpg.at("2024", &["--import"])
        .stdin(&revocation.replace(":-----BEGIN", "-----BEGIN"))
        .ok();
    assert_rejected(
        gpg.verify(&image).args(["--key", &gpg.path("before.asc")]),
        "which is revoked",
    );
}

#[test]
fn a_subkey_signs_until_it_or_its_primary_key_ends() {
    if !tools::available(&["gpg"]) {
        return;
    }
    let (registry, gpg) = (Registry::start(), Gpg::new("ed25519", "cert"));
    let image = release(&registry, "1.0.0");
    gpg.at(
        "2020",
        &[
            "--quick-add-key",
            &gpg.fingerprint,
            "rsa2048",
            "sign",
            "never",
        ],
    )
    .ok();
    gpg.sign_with(&image, &["--digest-algo=SHA1"]);
    assert_rejected(gpg.verify(&image), "broken hash");
    gpg.sign_with(&image, &[]);
    assert!(gpg.verify(&image).ok().contains(&gpg.fingerprints()[1]));

    gpg.at("2022", &["--quick-set-expire", &gpg.fingerprint, "1d"])
        .ok();
    assert_rejected(gpg.verify(&image), "which has expired");
    gpg.at("2023", &["--quick-set-expire", &gpg.fingerprint, "never"])
        .ok();
    gpg.at("2024", &["--command-fd=0", "--edit-key", &gpg.fingerprint])
        .stdin("key 1\nrevkey\ny\n0\n\ny\nsave\n")
        .ok();
    assert_rejected(gpg.verify(&image), "which is revoked");
}

#[test]
fn a_revocation_covers_a_subkey_that_only_another_copy_of_the_key_has() {
    if !tools::available(&["gpg"]) {
        return;
    }
    let (registry, gpg) = (Registry::start(), Gpg::new("ed25519", "cert"));
    let (image, before) = (release(&registry, "1.0.0"), gpg.public_key());
    gpg.at(
        "2021",
        &[
            "--quick-add-key",
            &gpg.fingerprint,
            "ed25519",
            "sign",
            "never",
        ],
    )
    .ok();
    gpg.sign_with(&image, &[]);
    gpg.verify(&image).ok();

    let revocation =
        fs::read_to_string(gpg.path(&format!("openpgp-revocs.d/{}.rev", gpg.fingerprint))).unwrap();
    let owner = Gpg {
        home: scratch_dir("gpg"),
        fingerprint: gpg.fingerprint.clone(),
    };
    for text in [before, revocation.replace(":-----BEGIN", "-----BEGIN")] {
        owner.at("2024", &["--import"]).stdin(&text).ok();
    }
    write_files(&owner.home, &[("revoked.asc", &owner.public_key())]);
    assert_rejected(
        gpg.verify(&image)
            .args(["--key", &owner.path("revoked.asc")]),
        "which is revoked",
    );
}
