//! One module per subcommand, each with its `Args` and its `run`.

mod apply;
mod backup;
mod build;
mod channel;
mod completions;
mod crds;
mod diff;
mod events;
mod graph;
mod helm_sidecar;
mod history;
mod hold;
mod images;
mod init;
mod install;
mod lint;
mod mirror;
mod objects;
mod operator;
mod parameters;
mod plan;
mod render;
mod retire_helm;
mod retry;
mod rollback;
mod rollout;
mod set;
mod status;
mod support_bundle;
mod suspend;
mod uninstall;
mod update;
mod verify;
mod web;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Args),
    Status(status::Args),
    Plan(plan::Args),
    Update(update::Args),
    Set(set::SetArgs),
    Rotate(set::RotateArgs),
    History(history::Args),
    Rollback(rollback::Args),
    Rollout(rollout::Args),
    Suspend(suspend::SuspendArgs),
    Resume(suspend::ResumeArgs),
    Retry(retry::Args),
    Hold(hold::HoldArgs),
    Unhold(hold::UnholdArgs),
    Objects(objects::Args),
    Events(events::Args),
    Ui(web::Args),
    Diff(diff::Args),
    SupportBundle(support_bundle::Args),
    Apply(apply::Args),
    RetireHelm(retire_helm::Args),
    Build(build::Args),
    Lint(lint::Args),
    Images(images::Args),
    Parameters(parameters::Args),
    Install(install::Args),
    Backup(backup::BackupArgs),
    Restore(backup::RestoreArgs),
    Uninstall(uninstall::Args),
    Render(render::Args),
    Graph(graph::Args),
    Operator(operator::Args),
    HelmSidecar(helm_sidecar::Args),
    Crds(crds::Args),
    Verify(verify::Args),
    Mirror(mirror::Args),
    Channel(channel::Args),
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init(args) => init::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Update(args) => update::run(args).await,
            Self::Set(args) => set::set(args).await,
            Self::Rotate(args) => set::rotate(args).await,
            Self::Parameters(args) => parameters::run(args).await,
            Self::HelmSidecar(args) => helm_sidecar::run(args).await,
            Self::RetireHelm(args) => retire_helm::run(args).await,
            Self::History(args) => history::run(args).await,
            Self::Rollback(args) => rollback::run(args).await,
            Self::Rollout(args) => rollout::run(args).await,
            Self::Suspend(args) => suspend::suspend(args).await,
            Self::Resume(args) => suspend::resume(args).await,
            Self::Retry(args) => retry::run(args).await,
            Self::Hold(args) => hold::hold(args).await,
            Self::Unhold(args) => hold::unhold(args).await,
            Self::Objects(args) => objects::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Ui(args) => web::run(args).await,
            Self::Diff(args) => diff::run(args).await,
            Self::SupportBundle(args) => support_bundle::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Backup(args) => backup::backup(args).await,
            Self::Restore(args) => backup::restore(args).await,
            Self::Uninstall(args) => uninstall::run(args).await,
            Self::Completions(args) => completions::run(args).await,
            Self::Build(args) => build::run(args).await,
            Self::Lint(args) => lint::run(args).await,
            Self::Images(args) => images::run(args).await,
            Self::Install(args) => install::run(args).await,
            Self::Render(args) => render::run(args).await,
            Self::Graph(args) => graph::run(args).await,
            Self::Operator(args) => operator::run(args).await,
            Self::Crds(args) => crds::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Channel(args) => channel::run(args).await,
            Self::Mirror(args) => mirror::run(args).await,
        }
    }
}
