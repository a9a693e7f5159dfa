//! Reads manifests from the disk or from stdin.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use relsync_payload::{Files, is_payload_file};
use relsync_source::{Limits, Location};

/// Reads a folder, one file, or for `-` stdin, under the limits that the operator has for images.
pub fn read(path: &Path, limits: Limits) -> anyhow::Result<Files> {
    let mut walk = Walk {
        limits,
        files: Files::new(),
        count: 0,
        bytes: 0,
        ancestors: Vec::new(),
    };
    if path == Path::new("-") {
        walk.add("stdin.yaml".to_owned(), io::stdin().lock())?;
    } else if path.is_dir() {
        walk.folder(path, "")?;
    } else {
        // A file that was named on purpose is read whatever it is called.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut name = name.trim_start_matches('.').to_owned();
        if !is_payload_file(&name) {
            name += ".yaml";
        }
        walk.add(name, open(path)?)?;
    }
    Ok(walk.files)
}

struct Walk {
    limits: Limits,
    files: Files,
    count: u64,
    bytes: u64,
    ancestors: Vec<PathBuf>,
}

impl Walk {
    fn folder(&mut self, path: &Path, prefix: &str) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {}", path.display());
        let real = path.canonicalize().with_context(unreadable)?;
        if self.ancestors.contains(&real) {
            bail!("{} links to a folder that holds it", path.display());
        }
        self.ancestors.push(real);
        for entry in fs::read_dir(path).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let (path, name) = (entry.path(), entry.file_name());
            let relative = format!("{prefix}{}", name.to_string_lossy());
            let hidden = name.as_encoded_bytes().starts_with(b".");
            if !hidden && Location::is_layout(&path) {
                // The output of an earlier build.
            } else if hidden || !(path.is_dir() || is_payload_file(&relative)) {
                // Its name is enough for the notice that it is skipped.
                self.files.insert(relative, Vec::new());
            } else if name.to_str().is_none() {
                bail!("the name of {} is not UTF-8; rename it", path.display());
            } else if path.is_dir() {
                self.folder(&path, &format!("{relative}/"))?;
            } else if path.exists() && !path.is_file() {
                bail!("{} is not a regular file", path.display());
            } else {
                self.add(relative, open(&path)?)?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn add(&mut self, name: String, source: impl Read) -> anyhow::Result<()> {
        let mut content = Vec::new();
        let mut source = source.take(self.limits.file_bytes.saturating_add(1));
        let size = source.read_to_end(&mut content);
        let size = size.with_context(|| format!("cannot read {name}"))? as u64;
        self.count += 1;
        self.bytes += size;
        for (limit, amount, max) in [
            ("file-bytes", size, self.limits.file_bytes),
            ("payload-bytes", self.bytes, self.limits.payload_bytes),
            ("files", self.count, self.limits.files),
        ] {
            ensure!(
                amount <= max,
                "{name} takes the payload over the limit {limit}={max}; \
                 raise it with --limit, here and for the operator"
            );
        }
        self.files.insert(name, content);
        Ok(())
    }
}

fn open(path: &Path) -> anyhow::Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}
