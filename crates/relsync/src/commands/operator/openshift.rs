//! The flags of `relsync operator --api openshift`.

use relsync_operator::openshift::Settings;
use relsync_source::Reference;

#[derive(clap::Args)]
#[group(id = "openshift")]
#[command(next_help_heading = "With --api openshift")]
pub struct Args {
    /// The release to install if the cluster has none yet; it needs no signature
    #[arg(
        long,
        value_name = "REF",
        required_if_eq("api", "openshift"),
        conflicts_with_all = ["shard_selector", "trusted_keys", "require_service_account"]
    )]
    release_image: Option<Reference>,
    /// The cluster profile [default: self-managed-high-availability]
    #[arg(long, value_name = "NAME", requires = "release_image")]
    profile: Option<String>,
    /// Leave out manifests annotated exclude.release.openshift.io/NAME
    #[arg(long, value_name = "NAME", requires = "release_image")]
    exclude: Option<String>,
    /// The feature set [default: that of the FeatureGate `cluster`]
    #[arg(long, value_name = "NAME", requires = "release_image")]
    feature_set: Option<String>,
    /// Feature gates to enable, besides those in the FeatureGate `cluster`
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        requires = "release_image"
    )]
    feature_gates: Vec<String>,
    /// A dockerconfigjson Secret in the operator's namespace, for pulling releases
    #[arg(long, value_name = "NAME", requires = "release_image")]
    pull_secret: Option<String>,
    /// A Secret in the operator's namespace with further CA certificates, under ca.crt
    #[arg(long, value_name = "NAME", requires = "release_image")]
    ca_secret: Option<String>,
}

impl Args {
    pub fn settings(self) -> Option<Settings> {
        Some(Settings {
            release_image: self.release_image?,
            profile: self.profile,
            rendering: relsync_payload::OpenShiftSettings {
                feature_set: self.feature_set,
                feature_gates: self.feature_gates.into_iter().collect(),
                exclude: self.exclude,
            },
            pull_secret: self.pull_secret,
            ca_secret: self.ca_secret,
        })
    }
}
