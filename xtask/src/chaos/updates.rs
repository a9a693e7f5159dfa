//! The tests of updates, at sizes that the end-to-end tests have no time for.

use relsync_lab::{ControlPlane, Fixture, differential, migration};

use super::{Counters, run::FAILED};

/// How many pairs share one release.
const BATCH: u64 = 125;

pub fn run(counters: &Counters, first: u64, pairs: u64) {
    // Its own, since other parts stop the shared API server.
    let plane = ControlPlane::private();
    for start in (first..first + pairs).step_by(BATCH as usize) {
        let seeds = start..(start + BATCH).min(first + pairs);
        let found = differential::run(&Fixture::on(plane.clone(), "pairs"), seeds.clone());
        counters.add("pairs of manifests", seeds.count());
        for (findings, other) in [
            (found.unlike_install, "a fresh install"),
            (found.unlike_plan, "its plan"),
        ] {
            for finding in findings {
                eprintln!("An update differs from {other}: {finding}");
                counters.add(FAILED, 1);
            }
        }
    }
}

pub fn migrate(counters: &Counters, objects: u64) -> anyhow::Result<()> {
    let mut fixture = Fixture::on(ControlPlane::private(), "migration");
    let peak = migration::run(&mut fixture, objects);
    counters.add("objects migrated", objects.try_into()?);
    counters.add("MiB at most while migrating", (peak >> 20).try_into()?);
    Ok(())
}
