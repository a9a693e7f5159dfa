//! `relsync mirror`.

mod channels;
mod destination;
mod progress;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use futures::StreamExt;
use relsync_source::{Client, Contents, Image, Location, Reference, VerifiedImage};
use serde_json::Value;

use crate::limits::LimitArgs;
use crate::output::{self, Format};
use crate::registry::RegistryArgs;
use crate::trust::TrustArgs;
use destination::{Destination, Staging};
use progress::Bars;

const CONCURRENT_IMAGES: usize = 4;

/// Copy a release, its signatures, its images and its channels, for a site with no internet
///
/// Digests and signatures are kept, and what is already there is skipped. Given a signer to
/// trust, it checks the release before the copy and again after it.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("destination").required(true),
    after_help = "Example:\n  relsync mirror registry.example/platform:1.3.0 --out /media/usb/platform\n  relsync mirror /media/usb/platform --to registry.site.example/mirror"
)]
pub struct Args {
    /// An image reference, or an OCI layout or archive as DIR, DIR:TAG or DIR@DIGEST
    #[arg(value_name = "REF")]
    source: String,
    /// Copy to this registry, or to a path in it, and print the spec that uses the copy
    #[arg(long, value_name = "REGISTRY", group = "destination")]
    to: Option<String>,
    /// Copy to an OCI layout in this folder
    #[arg(long, value_name = "DIR", group = "destination")]
    out: Option<PathBuf>,
    /// Copy to one file, a tar archive of an OCI layout, which every command reads
    #[arg(long, value_name = "FILE", group = "destination")]
    archive: Option<PathBuf>,
    /// Leave the workloads' images out
    #[arg(long)]
    payload_only: bool,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let staging = args.archive.as_deref().map(Staging::beside).transpose()?;
    let dir = args
        .out
        .clone()
        .or(staging.as_ref().map(|it| it.dir.clone()));
    let destination = Destination::new(args.to.as_deref(), dir)?;
    let source: Location = args.source.parse()?;
    let client = args.registry.client(args.limits.source())?;
    let release = client.resolve(&source).await?;
    let policy = args.trust.policy(release.digest())?;
    let verified = if args.trust.names_a_signer() {
        client.verify(&release, &policy).await?
    } else {
        VerifiedImage::trusted_as_given(release.clone())
    };
    let contents = client.fetch(&verified).await?;
    let workloads = workloads::to_copy(&contents, &args.limits.payload(), args.payload_only)?;
    let target = destination.of_release(&release, &tag(&source, &release, &contents))?;

    let bars = Bars::new(workloads.len() + 1);
    let copies = workloads
        .iter()
        .map(|image| copy_workload(&client, &source, image, &destination, &bars));
    let outcomes: Vec<_> = futures::stream::iter(copies)
        .buffered(CONCURRENT_IMAGES)
        .collect()
        .await;
    let failures: Vec<_> = outcomes
        .into_iter()
        .filter_map(Result::err)
        .map(|error| format!("  {error:#}"))
        .collect();
    // The release goes last, so that a site never finds it without its images.
    if !failures.is_empty() {
        bail!(
            "{} of {} images could not be copied, so the release was not; run this again to resume, or pass --payload-only\n{}",
            failures.len(),
            workloads.len(),
            failures.join("\n")
        );
    }
    let mut signatures = client
        .copy_openpgp_signatures(&release, &target, &policy)
        .await?;
    let bar = bars.start(&source);
    signatures += client.copy(&release, &target, bar.reporter()).await?;
    bar.finish();
    bars.finish();
    // After the release, so that a channel never offers it before it is there.
    let signers = args.trust.names_a_signer().then_some(&policy);
    channels::copy(&client, &source, &release, &destination, signers).await?;

    let copy = target.with_digest(release.digest());
    if args.trust.names_a_signer() {
        let copied = client.resolve(&copy).await?;
        client
            .verify(&copied, &policy.without_outside_signatures())
            .await
            .context("the copy does not verify")?;
    } else if signatures == 0 {
        output::notice(
            "warning: the release has no signature attached; if it is in a signature store, pass --signature-store",
        );
    }
    let copy = match staging {
        Some(staging) => staging.finish()?.with_digest(release.digest()),
        None => copy,
    };
    match destination.spec(&release, &copy, &workloads) {
        Some(spec) => output::document(&spec, Format::Yaml)?,
        None => output::line(output::plain(&copy.to_string()))?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn copy_workload(
    client: &Client,
    source: &Location,
    name: &Reference,
    destination: &Destination,
    bars: &Bars,
) -> anyhow::Result<()> {
    let copy = async {
        let image = find_workload(client, source, name).await?;
        let bar = bars.start(name);
        client
            .copy(&image, &destination.of_workload(name)?, bar.reporter())
            .await?;
        bar.finish();
        anyhow::Ok(())
    };
    copy.await.with_context(|| name.to_string())
}

/// In the layout beside the release, or else where its name says: `relsync build --out` has none.
async fn find_workload(
    client: &Client,
    source: &Location,
    name: &Reference,
) -> anyhow::Result<Image> {
    let Location::Layout(layout) = source else {
        return Ok(client.resolve(name).await?);
    };
    match client
        .resolve(Location::workload_in_layout(layout.dir(), name))
        .await
    {
        Ok(image) => Ok(image),
        Err(error) => client.resolve(name).await.context(error),
    }
}

/// The tag that the release was asked for by or first mirrored from, else its version.
fn tag(source: &Location, release: &Image, contents: &Contents) -> String {
    let metadata = contents.files.get("release-manifests/release-metadata");
    let metadata: Value = metadata
        .and_then(|bytes| serde_json::from_slice(bytes).ok())
        .unwrap_or_default();
    let known = [
        source.tag(),
        release.origin().and_then(Reference::tag),
        metadata["version"].as_str(),
        contents.version_annotation.as_deref(),
    ];
    let mut tags = known.into_iter().flatten().map(|tag| tag.replace('+', "_"));
    tags.find(|tag| source.with_tag(tag).is_ok())
        .unwrap_or_else(|| format!("digest-{}", release.digest().hex()))
}
