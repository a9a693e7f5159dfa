//! What the targets in `fuzz/` run. Test builds compile it too, so that it keeps compiling.

use crate::{Files, Limits, Patch, Payload, Release, Settings};

/// Parses and renders a folder. Each file is a line with its path, then its content, then a NUL.
/// One whose path is `patch` is a patch of every object.
pub fn manifests(data: &[u8]) {
    let files = data.split(|byte| *byte == 0).filter_map(|file| {
        let (path, content) = file.split_at(file.iter().position(|byte| *byte == b'\n')?);
        Some((str::from_utf8(path).ok()?.to_owned(), content[1..].to_vec()))
    });
    load(files.collect());
}

/// Expands a template, and reads the result as a manifest.
pub fn templates(data: &[u8]) {
    let Ok(template) = str::from_utf8(data) else {
        return;
    };
    if let Ok(expanded) = crate::template::expand_template(template) {
        assert!(template.contains("{{") || expanded == template);
        load(Files::from([("a.yaml".into(), expanded.into_bytes())]));
    }
}

/// Whatever renders must also come back from the store's JSON as it went in.
fn load(mut files: Files) {
    let patch = |text: Vec<u8>| Patch {
        target: Some(Default::default()),
        patch: String::from_utf8_lossy(&text).into_owned(),
        ..Patch::default()
    };
    let settings = Settings {
        patches: Vec::from_iter(files.remove("patch").map(patch)),
        ..Settings::default()
    };
    let rendered = Payload::parse(files, Some("1.2.3"), &Limits::default())
        .and_then(|payload| payload.render(&settings, &|_, _| None));
    match rendered {
        Ok(rendered) => {
            let stored = serde_json::to_string(&rendered.release).expect("a release is JSON");
            let read: Release = serde_json::from_str(&stored).expect("a stored release is read");
            assert_eq!(serde_json::to_string(&read).ok(), Some(stored));
        }
        Err(problems) => assert!(!problems.to_string().is_empty()),
    }
}
