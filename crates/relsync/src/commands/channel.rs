//! `relsync channel`.

mod show;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use relsync_channel::{Channel, ChannelName, Entry, KnownRisk, Published, Repository};
use relsync_payload::{Payload, parse_version};
use relsync_source::{Client, Image, Reference, VerifiedImage};
use semver::Version;

use crate::{limits::LimitArgs, output, registry::RegistryArgs, trust::TrustArgs};

/// Publish, promote and recall releases in a signed channel
///
/// A channel is the artifact REPO:channel-NAME. Each change prints the channel's new reference,
/// and sites ignore the change until that is signed. Given a signer to trust, a command builds
/// only on a channel and a release that the signer has signed.
#[derive(clap::Args)]
#[command(after_help = "Example:
  cosign sign --key cosign.key $(relsync channel add registry.example/platform fast 1.3.0)")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Offer a release, creating the channel if need be
    Add {
        #[command(flatten)]
        release: ReleaseArgs,
        #[command(flatten)]
        phase: PhaseArgs,
    },
    /// Offer a release of one channel in another, with its risks
    Promote {
        #[command(flatten)]
        access: AccessArgs,
        /// The release's version
        #[arg(value_parser = parse_version)]
        version: Version,
        /// The channel that has it
        #[arg(long, value_name = "CHANNEL")]
        from: ChannelName,
        /// The channel that gets it
        #[arg(long, value_name = "CHANNEL")]
        to: ChannelName,
        #[command(flatten)]
        phase: PhaseArgs,
    },
    /// Withdraw a release for good, and alert the sites that run it
    Recall {
        #[command(flatten)]
        release: ReleaseArgs,
        /// Why, for the sites' administrators
        #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
    },
    /// Mark a known risk of updating to a release
    Risk {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The name by which a site accepts it, such as SlowEtcd
        #[arg(long, value_parser = parse_risk_name)]
        name: String,
        /// What can go wrong
        #[arg(long, value_name = "TEXT")]
        message: String,
        /// A query that gives 1 where the risk applies and 0 elsewhere [default: it applies everywhere]
        #[arg(long, value_name = "QUERY")]
        promql: Option<String>,
    },
    /// Print a channel
    Show {
        #[command(flatten)]
        access: AccessArgs,
        /// The channel's name
        channel: ChannelName,
        /// The output's format
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: show::Style,
    },
}

#[derive(clap::Args)]
struct AccessArgs {
    /// The repository of the releases, such as registry.example/platform
    #[arg(value_name = "REPO", value_parser = parse_repository)]
    repository: Reference,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(clap::Args)]
struct ReleaseArgs {
    #[command(flatten)]
    access: AccessArgs,
    /// The channel's name
    #[arg(help_heading = None::<&str>)]
    channel: ChannelName,
    /// The release's version, which is also its tag
    #[arg(value_parser = parse_version, help_heading = None::<&str>)]
    version: Version,
}

#[derive(clap::Args)]
struct PhaseArgs {
    /// Offer it to each site at that site's own point in this period, such as 72h [default: at once]
    #[arg(long, value_name = "DURATION", help_heading = None::<&str>)]
    over: Option<relsync_api::Duration>,
}

impl PhaseArgs {
    fn apply(&self, entry: Entry) -> anyhow::Result<Entry> {
        let seconds = self.over.map_or(0, |it| it.get().as_secs());
        Ok(Entry {
            added: now(),
            over_seconds: seconds.try_into().context("--over is too long")?,
            ..entry
        })
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Add { release, phase } => {
            let ReleaseArgs {
                access,
                channel,
                version,
            } = release;
            let entry = phase.apply(access.describe(&version).await?)?;
            access
                .publish(&channel, |it| it.add(&version, entry))
                .await?;
        }
        Action::Promote {
            access,
            version,
            from,
            to,
            phase,
        } => {
            let entry = phase.apply(access.read(&from).await?.channel.entry(&version)?.clone())?;
            access.publish(&to, |it| it.add(&version, entry)).await?;
        }
        Action::Recall { release, reason } => {
            let recall = |it: &mut Channel| {
                it.entry(&release.version)?.recalled.get_or_insert(reason);
                Ok(())
            };
            release.access.publish(&release.channel, recall).await?;
        }
        Action::Risk {
            release,
            name,
            message,
            promql,
        } => {
            let risk = KnownRisk {
                added: now(),
                message,
                promql,
            };
            let mark = |it: &mut Channel| it.add_risk(&release.version, &name, risk);
            release.access.publish(&release.channel, mark).await?;
        }
        Action::Show {
            access,
            channel,
            output,
        } => show::print(&access.read(&channel).await?, output)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl AccessArgs {
    fn client(&self) -> anyhow::Result<Client> {
        self.registry.client(self.limits.source())
    }

    async fn verify(&self, client: &Client, image: Image) -> anyhow::Result<VerifiedImage> {
        Ok(match self.trust.names_a_signer() {
            true => {
                client
                    .verify(&image, &self.trust.policy(image.digest())?)
                    .await?
            }
            false => VerifiedImage::trusted_as_given(image),
        })
    }

    /// The entry for the release that is tagged `version`, from its own `release.yaml`.
    async fn describe(&self, version: &Version) -> anyhow::Result<Entry> {
        let (client, tag) = (self.client()?, version.to_string().replace('+', "_"));
        let image = match client.resolve(self.repository.with_tag(&tag)?).await {
            Err(error) if error.is_not_found() => client
                .resolve(self.repository.with_tag(&format!("v{tag}"))?)
                .await
                .or(Err(error)),
            found => found,
        };
        let image = self.verify(&client, image?).await?;
        let contents = client.fetch(&image).await?;
        let hint = contents
            .version_annotation
            .unwrap_or_else(|| version.to_string());
        let payload = Payload::parse(contents.files, Some(&hint), &self.limits.payload())?;
        ensure!(
            payload.version() == version,
            "the tag {tag} holds version {}",
            payload.version()
        );
        Ok(Entry {
            digest: image.image().digest(),
            previous: payload.previous().to_vec(),
            update_from: payload.config().update_from.clone(),
            url: payload.config().metadata.get("url").cloned(),
            added: now(),
            over_seconds: 0,
            recalled: None,
            risks: Default::default(),
        })
    }

    async fn read(&self, name: &ChannelName) -> anyhow::Result<Published> {
        let client = self.client()?;
        let repository = Repository {
            client: &client,
            name: &self.repository,
        };
        let artifact = self
            .verify(&client, repository.resolve(name).await?)
            .await?;
        Ok(repository.read(&artifact, name).await?)
    }

    async fn publish(
        &self,
        name: &ChannelName,
        edit: impl FnOnce(&mut Channel) -> Result<(), relsync_channel::Error>,
    ) -> anyhow::Result<()> {
        let client = self.client()?;
        let policy = self
            .trust
            .names_a_signer()
            .then(|| self.trust.signers())
            .transpose()?;
        let repository = Repository {
            client: &client,
            name: &self.repository,
        };
        let Published { digest, channel } = repository.publish(name, policy.as_ref(), edit).await?;
        for version in channel.stranded() {
            output::notice(format_args!(
                "warning: channel {name} offers no update from {version}; add a release whose previous or updateFrom includes it"
            ));
        }
        output::notice(format_args!(
            "Channel {name} is at sequence {}. Sites take it once this is signed:",
            channel.sequence
        ));
        Ok(output::line(self.repository.with_digest(digest))?)
    }
}

fn now() -> Timestamp {
    relsync_api::Time::now().timestamp()
}

fn parse_repository(text: &str) -> anyhow::Result<Reference> {
    let repository: Reference = text.trim_start_matches("oci://").parse()?;
    ensure!(
        repository.tag().is_none() && repository.digest().is_none(),
        "leave out the tag or digest"
    );
    Ok(repository)
}

fn parse_risk_name(name: &str) -> anyhow::Result<String> {
    let is_valid = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(
        is_valid && (1..=63).contains(&name.len()),
        "use up to 63 letters, digits, `-`, `_` and `.`"
    );
    Ok(name.to_owned())
}
