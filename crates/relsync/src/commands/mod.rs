//! One module per subcommand, each with its `Args` and its `run`.

mod build;
mod channel;
mod completions;
mod crds;
mod graph;
mod history;
mod images;
mod init;
mod install;
mod lint;
mod mirror;
mod operator;
mod plan;
mod render;
mod rollback;
mod status;
mod update;
mod verify;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Args),
    Status(status::Args),
    Plan(plan::Args),
    Update(update::Args),
    History(history::Args),
    Rollback(rollback::Args),
    Build(build::Args),
    Lint(lint::Args),
    Images(images::Args),
    Install(install::Args),
    Render(render::Args),
    Graph(graph::Args),
    Operator(operator::Args),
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
            Self::History(args) => history::run(args).await,
            Self::Rollback(args) => rollback::run(args).await,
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
