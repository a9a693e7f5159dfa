//! Which page each path is, and what it is made from.

use std::rc::Rc;

use relsync_api::ClusterRelease;
use relsync_fleet::{Member, Rollout};

use super::{
    lookups::Reading,
    pages::{self, Page, Section},
    sources::{All, Sources},
};
use crate::{
    operators::Operators,
    release_view::{Phase, ReleaseView},
    releases,
    rollout_view::RolloutView,
    rollouts,
};

pub async fn page(sources: &Sources, path: &str, query: &str) -> Page {
    let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
    let page = match segments[..] {
        [] | ["releases"] => all_releases(sources, query).await,
        ["releases", name] => release(sources, name).await,
        ["releases", name, "diff"] => diff(sources, name).await,
        ["rollouts"] => all_rollouts(sources),
        ["rollouts", name] => rollout(sources, name).await,
        _ => Err(Page::not_found(Section::Releases, "There is no such page.")),
    };
    page.unwrap_or_else(|instead| instead)
}

/// What was read, or the page to show in its place.
fn ready<T>(section: Section, reading: Reading<T>) -> Result<Rc<T>, Page> {
    match reading {
        Reading::Ready(value) => Ok(value),
        Reading::Loading => Err(Page::loading(section)),
        Reading::Failed(cause) => Err(Page::failed(section, &cause)),
    }
}

async fn served(
    sources: &Sources,
    section: Section,
) -> Result<(Rc<All<ClusterRelease>>, Rc<Operators>), Page> {
    let releases = ready(section, sources.releases.read())?;
    let operators = ready(section, sources.operators(&releases).await)?;
    Ok((releases, operators))
}

async fn find(sources: &Sources, name: &str) -> Result<(Rc<ClusterRelease>, Rc<Operators>), Page> {
    let (releases, operators) = served(sources, Section::Releases).await?;
    let found = releases.iter().find(|it| releases::name(it) == name);
    let missing = || {
        Page::not_found(
            Section::Releases,
            &format!("There is no ClusterRelease {name}."),
        )
    };
    Ok((found.ok_or_else(missing)?.clone(), operators))
}

async fn all_releases(sources: &Sources, query: &str) -> Result<Page, Page> {
    let (releases, operators) = served(sources, Section::Releases).await?;
    let views = releases
        .iter()
        .map(|it| ReleaseView::served_by(it, &operators));
    Ok(pages::releases(views.collect(), query))
}

async fn release(sources: &Sources, name: &str) -> Result<Page, Page> {
    let (release, operators) = find(sources, name).await?;
    let (objects, events) = tokio::join!(sources.objects(&release), sources.events(&release));
    Ok(pages::release(
        ReleaseView::served_by(&release, &operators),
        &objects,
        &events,
    ))
}

async fn diff(sources: &Sources, name: &str) -> Result<Page, Page> {
    let (release, operators) = find(sources, name).await?;
    let view = ReleaseView::served_by(&release, &operators);
    let plan = match view.pending_image() {
        Some(image) => Some((image, sources.plan(&release, image).await)),
        None => None,
    };
    Ok(pages::diff(view, plan))
}

fn all_rollouts(sources: &Sources) -> Result<Page, Page> {
    let rollouts = ready(Section::Rollouts, sources.rollouts.read())?;
    Ok(pages::rollouts(
        rollouts.iter().map(|it| RolloutView::of(it)).collect(),
    ))
}

async fn rollout(sources: &Sources, name: &str) -> Result<Page, Page> {
    let rollouts = ready(Section::Rollouts, sources.rollouts.read())?;
    let found = rollouts.iter().find(|it| rollouts::name(it) == name);
    let found = found.ok_or_else(|| {
        Page::not_found(
            Section::Rollouts,
            &format!("There is no ReleaseRollout {name}."),
        )
    })?;
    let (releases, operators) = served(sources, Section::Rollouts).await?;
    let member =
        |release: &Rc<ClusterRelease>| match ReleaseView::served_by(release, &operators).phase() {
            Phase::NoOperator => Member::of(release).without_operator(),
            _ => Member::of(release),
        };
    let members: Vec<_> = releases.iter().map(member).collect();
    let all: Vec<_> = rollouts.iter().map(|it| Rollout::of(it)).collect();
    Ok(pages::rollout(
        RolloutView::of(found),
        relsync_fleet::survey(&Rollout::of(found), &all, &members),
    ))
}
