//! `relsync build`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use relsync_payload::{Payload, Pins, assemble, parse_version};
use relsync_source::{Client, Location, Reference, pack};
use semver::Version;

use crate::input::{
    charts::Repeat,
    site::{Expander, is_real_image},
};
use crate::lint::{self, Finding, LintArgs, Rule};
use crate::{input, limits::LimitArgs, output, registry::RegistryArgs};

/// Check a folder of manifests and make a release image of it
///
/// Prints the image's reference by digest, and nothing else, on stdout. The same manifests and
/// version always give the same digest. The findings of `relsync lint` are printed as warnings.
#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("target").required(true)),
    after_help = "Examples:
  relsync build ./platform --version 1.3.0 --push registry.example/platform
  kustomize build overlays/prod | relsync build - --version 1.3.0 --out ./image"
)]
pub struct Args {
    /// A folder of manifests, one file, or - for stdin
    dir: PathBuf,
    /// The release's semantic version; it replaces 0.0.1-snapshot in the manifests
    #[arg(long, value_name = "V", value_parser = parse_version)]
    version: Version,
    /// Push to this repository; its tag is the version unless one is given
    #[arg(long, value_name = "REF", group = "target")]
    push: Option<Reference>,
    /// Write to an OCI layout in this folder
    #[arg(long, value_name = "DIR", group = "target")]
    out: Option<PathBuf>,
    /// Look up each image's digest and pin the release to it, so that its signature covers them
    #[arg(long)]
    pin_images: bool,
    #[command(flatten)]
    lint: LintArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = match (args.push, args.out) {
        (Some(reference), _) => Location::from(reference),
        (None, Some(dir)) => Location::layout(dir),
        (None, None) => bail!("give --push or --out"),
    };
    ensure!(
        !Location::is_layout(&args.dir),
        "{} is an OCI layout, which is built already; `relsync mirror` copies it",
        args.dir.display()
    );
    let (version, repeat) = (args.version.to_string(), Repeat::Compare);
    let files =
        input::sources::read(&args.dir, &version, repeat, &args.limits, &args.registry).await?;
    let mut release = assemble(files, &args.version, &args.limits.payload())?;
    if release.payload.needs_parameters() {
        let mut expander = Expander::new(&args.limits);
        expander.repeat = repeat;
        for expanded in expander.examples(&release.payload).await? {
            release.add_example(&expanded, is_real_image)?;
        }
    }
    input::warn(&release.warnings);
    let client = args.registry.client(args.limits.source())?;
    if args.pin_images {
        release.pin(resolve_digests(&client, &release.payload).await?);
    }
    let image = pack(&release.files, &version)?;

    let mut findings = lint::check(&release.payload, &release.releases);
    // A tag such as `latest` is meant to move.
    if let Some((tag, digest)) = client.replaced_by(&image, &target).await?
        && parse_version(&tag.replace('_', "+")).is_ok()
    {
        let message = format!(
            "{tag} is published already, with other content ({digest}); sites that run it keep that content, so use a new version"
        );
        findings.push(Finding::general(Rule::ReplacedVersion, message));
    }
    let findings = args.lint.select(findings);
    let label = if args.lint.strict { "error" } else { "warning" };
    findings
        .iter()
        .for_each(|finding| output::notice(format_args!("{label}: {finding}")));
    ensure!(
        findings.is_empty() || !args.lint.strict,
        "nothing was written, because of --strict; fix the findings, or pass --skip RULE"
    );
    let pushed = client.push(&image, target).await?;
    let plural = if release.objects == 1 { "" } else { "s" };
    output::notice(format_args!(
        "Built {} with {} object{plural}",
        args.version, release.objects
    ));
    output::line(pushed)?;
    Ok(ExitCode::SUCCESS)
}

/// The digest of each image that is named by tag. The tag stays in the reference, for people.
async fn resolve_digests(client: &Client, payload: &Payload) -> anyhow::Result<Pins> {
    const CONCURRENT_LOOKUPS: usize = 8;
    let unpinned = payload
        .images()
        .into_keys()
        .filter(|image| !image.contains('@'));
    let lookups = unpinned.map(async |image| {
        let found = async { client.resolve(image.parse::<Reference>()?).await }.await;
        let found = found.with_context(|| format!("cannot pin {image}; if it is no image, list it under images.exclude in release.yaml"))?;
        let pinned = format!("{image}@{}", found.digest());
        Ok((image, pinned))
    });
    futures::stream::iter(lookups)
        .buffered(CONCURRENT_LOOKUPS)
        .try_collect()
        .await
}
