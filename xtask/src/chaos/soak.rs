//! Updates, rejected candidates and drift for a long time, during which the operator must not grow.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use relsync_lab::memory_kib;

use super::payloads::{SIGNED, UNSIGNED};
use super::{SharedLab, run::Run};

/// What is measured, and by how much it may grow from the second quarter of the run to the last.
const GAUGES: [(&str, u64); 4] = [
    ("heap KiB", 1024),
    ("tasks", 2),
    ("connections", 3),
    ("open files", 3),
];

pub fn run(lab: &SharedLab, duration: Duration) -> Result<()> {
    let mut run = Run::new(lab, 1, |_| None);
    run.operators[0].start();
    let (start, mut random, mut samples) =
        (Instant::now(), fastrand::Rng::with_seed(0), Vec::new());
    let mut target = SIGNED[0];
    while start.elapsed() < duration {
        target = SIGNED[samples.len() % SIGNED.len()];
        run.request(target);
        if !run.converge(target, || false) {
            break;
        }
        run.note("updates completed");
        samples.push(sample(&mut run)?);
        run.request(UNSIGNED);
        for _ in 0..3 {
            run.drift(&mut random);
            run.pump(Duration::from_secs(1), |_| false);
        }
    }
    run.request(target);
    run.converge(target, || false);
    run.verify("soak", target);

    ensure!(samples.len() >= 4, "too few updates to compare");
    println!("\nThe median of each quarter:");
    let mut grown = Vec::new();
    for (index, (name, slack)) in GAUGES.into_iter().enumerate() {
        let medians = [0, 1, 2, 3].map(|quarter| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let mut values: Vec<_> = part.iter().map(|sample| sample[index]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        println!("{name:>14}  {medians:?}");
        grown.extend((medians[3] > medians[1] + slack).then_some(name));
    }
    ensure!(grown.is_empty(), "the operator grew: {}", grown.join(", "));
    Ok(())
}

fn sample(run: &mut Run) -> Result<[u64; 4]> {
    let operator = &mut run.operators[0];
    let pid = operator.process().pid();
    Ok([
        // Pages of code come and go with the page cache, and could hide a leak.
        memory_kib(pid, "RssAnon").context("the operator's resident memory")?,
        operator
            .metric("relsync_tasks", &[])
            .context("relsync_tasks")? as u64,
        run.api.connections() as u64,
        fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64,
    ])
}
