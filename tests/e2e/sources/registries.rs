//! Logins, private CAs and proxies, on the command line.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use relsync_lab::MockServer;
use relsync_lab::prelude::*;

use crate::signatures::cosign::{assert_rejected, release, verify};

fn signed_release(registry: &Registry) -> (String, Signer) {
    let (image, signer) = (release(registry, "1.0.0"), Signer::generate());
    signer.sign(registry, &image);
    (image, signer)
}

#[test]
fn a_private_registry_needs_its_ca_and_a_login_and_says_which_is_missing() {
    let registry = Registry::builder().tls().password().start();
    let (image, signer) = signed_release(&registry);
    let dir = scratch_dir("login");
    let wrong =
        json!({"auths": {registry.host(): {"username": Registry::USER, "password": "hunter2"}}})
            .to_string();
    write_files(
        &dir,
        &[
            ("ca.crt", registry.ca().unwrap()),
            ("right.json", &registry.docker_config()),
            ("wrong.json", &wrong),
        ],
    );
    let with = |args: &[&str]| {
        verify(&image, &signer)
            .dir(&dir)
            .env("DOCKER_CONFIG", &dir)
            .args(args)
    };

    assert_rejected(
        with(&["--registry-config=right.json", "--plain-http"]),
        "private CA",
    );
    assert_rejected(with(&["--registry-ca=ca.crt"]), "wants credentials");
    let error = with(&["--registry-ca=ca.crt", "--registry-config=wrong.json"]).fails();
    assert!(
        error.contains("401") && !error.contains("hunter2"),
        "{error}"
    );
    with(&["--registry-ca=ca.crt", "--registry-config=right.json"]).ok();
    // As in a container image with no CA certificates.
    with(&["--registry-ca=ca.crt", "--registry-config=right.json"])
        .env("SSL_CERT_FILE", "/dev/null")
        .env("SSL_CERT_DIR", scratch_dir("none"))
        .ok();
}

#[test]
fn a_ca_for_one_registry_does_not_stop_plain_http_on_loopback() {
    let registry = Registry::start();
    let (image, signer) = signed_release(&registry);
    let dir = scratch_dir("ca");
    write_files(
        &dir,
        &[(
            "ca.crt",
            &relsync_lab::Certificate::new(&["other.example"]).ca,
        )],
    );
    verify(&image, &signer)
        .arg("--registry-ca")
        .arg(dir.join("ca.crt"))
        .ok();
}

#[test]
fn a_credential_helper_or_provider_supplies_the_login() {
    let registry = Registry::builder().password().start();
    let (image, signer) = signed_release(&registry);
    let dir = scratch_dir("helper");
    let answer = json!({"Username": Registry::USER, "Secret": Registry::PASSWORD});
    let helper = format!(
        "#!/bin/sh\nread -r host\n[ \"$host\" = {} ] && echo '{answer}'\n",
        registry.host()
    );
    write_files(&dir, &[("docker-credential-lab", &helper)]);
    fs::set_permissions(
        dir.join("docker-credential-lab"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let with = |config: Value| {
        write_files(&dir, &[("config.json", &config.to_string())]);
        verify(&image, &signer)
            .env("DOCKER_CONFIG", &dir)
            .env("PATH", &dir)
    };
    with(json!({"auths": {registry.host(): {}}, "credsStore": "lab"})).ok();
    with(json!({"credHelpers": {registry.host(): "lab"}, "credsStore": "gone"})).ok();
    let stale = json!({registry.host(): {"username": Registry::USER, "password": "stale"}});
    with(json!({"auths": stale, "credsStore": "lab"})).ok();
    let provider = json!({
        "name": "cloud",
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "matchImages": [registry.host()],
        "defaultCacheDuration": "1m",
    });
    let login =
        json!({registry.host(): {"username": Registry::USER, "password": Registry::PASSWORD}});
    let response =
        json!({"apiVersion": provider["apiVersion"], "cacheKeyType": "Registry", "auth": login});
    write_files(
        &dir,
        &[
            ("cloud", &format!("#!/bin/sh\necho '{response}'")),
            (
                "providers.yaml",
                &json!({"providers": [provider]}).to_string(),
            ),
        ],
    );
    fs::set_permissions(dir.join("cloud"), fs::Permissions::from_mode(0o755)).unwrap();
    with(json!({"auths": stale}))
        .dir(&dir)
        .args([
            "--image-credential-provider-config=providers.yaml",
            "--image-credential-provider-bin-dir=.",
        ])
        .ok();
    assert_rejected(
        with(json!({"credsStore": "gone"})),
        "docker-credential-gone",
    );
}

#[test]
fn a_registry_behind_a_proxy_is_reached_and_plain_http_must_be_asked_for() {
    let registry = Registry::start();
    let (image, signer) = signed_release(&registry);
    let host = registry.host().to_owned();
    let proxy = MockServer::start(move |request| {
        match request.target.starts_with("http://registry.invalid/") {
            true => request.forward(&host),
            false => MockServer::reply(403, ""),
        }
    });
    let through_proxy = |image: &str| {
        let names = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
        names
            .iter()
            .fold(verify(image, &signer), |run, name| {
                run.env(name, proxy.url())
            })
            .env("NO_PROXY", "")
            .env("no_proxy", "")
    };
    let remote = image.replace(registry.host(), "registry.invalid");
    assert_rejected(
        through_proxy(&remote),
        "cannot reach https://registry.invalid",
    );
    through_proxy(&remote).arg("--plain-http").ok();
    // The proxy would refuse this one, so the request to loopback bypassed it.
    through_proxy(&image).ok();
}
