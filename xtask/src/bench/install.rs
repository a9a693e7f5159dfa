//! A first install, by each tool on a control plane of its own.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use relsync_lab::Request;

use super::{
    Case, Tool,
    figures::Sheet,
    name_of,
    rivals::{self, Floor},
    stage::{Stage, USER, breakdown, is_lease, is_to_object, seconds_to_last},
    workload::Workload,
};

pub fn compare(case: Case, workload: &Workload, tools: &[Tool], sheet: &mut Sheet) -> Result<()> {
    sheet.record("objects", workload.objects.len() as f64);
    for &tool in tools {
        // These would only repeat the small case, at many times its length.
        if matches!(tool, Tool::Kubectl | Tool::Helm) && matches!(case, Case::Large | Case::Fleet) {
            continue;
        }
        let name = name_of(&tool);
        let mut stage = Stage::new(workload)?;
        let audit = stage.plane.audit(USER);
        if tool == Tool::Relsync {
            stage.request(&workload.releases)?;
        }
        let idle = stage.server_cpu_seconds()?;
        let Some(start) = install(tool, workload, &mut stage, sheet)? else {
            continue;
        };
        sheet.record(
            &format!("{name}, servers' processor s"),
            stage.server_cpu_seconds()? - idle,
        );
        let requests = audit.requests();
        let writes = || requests.iter().filter(|it| it.is_write() && it.code < 300);
        let objects = || writes().filter(|write| is_to_object(write));
        let written: HashSet<_> = objects().map(identity).collect();
        ensure!(
            written.len() >= workload.objects.len(),
            "{name} wrote only {} objects",
            written.len()
        );
        let seconds = match case {
            Case::Fleet => seconds_to_last(start, writes().filter(|write| !is_lease(write)))?,
            _ => seconds_to_last(start, objects())?,
        };
        sheet.record(&format!("{name}, s"), seconds);
        sheet.record(&format!("{name}, requests"), requests.len() as f64);
        if tool == Tool::Relsync {
            let dry_runs = requests.iter().filter(|request| request.is_dry_run());
            sheet.record(
                "relsync, s to last dry run",
                seconds_to_last(start, dry_runs)?,
            );
            sheet.remark(&breakdown(&requests));
        }
    }
    Ok(())
}

/// Tells apart objects of different groups whose kinds have the same plural.
fn identity(write: &Request) -> (Option<&str>, String) {
    (write.uri.split('/').nth(2), write.object())
}

/// Returns when the tool started; nothing if Helm cannot install this workload.
fn install(
    tool: Tool,
    workload: &Workload,
    stage: &mut Stage,
    sheet: &mut Sheet,
) -> Result<Option<Timestamp>> {
    let (start, peak);
    match tool {
        Tool::Floor | Tool::CheckedFloor => {
            let (floor, client) = (Floor::new(&workload.objects), stage.client(USER));
            start = Timestamp::now();
            if tool == Tool::CheckedFloor {
                floor.dry_run(&client);
            }
            floor.apply(&client)?;
            stage.wait_quiet();
            return Ok(Some(start));
        }
        Tool::Relsync => {
            start = Timestamp::now();
            stage.operator.start();
            stage.wait_rollouts(workload.releases.len())?;
            peak = stage.peak_mib()?;
            sheet.record("relsync, processor s", stage.cpu_seconds()?);
        }
        Tool::Kubectl => {
            let commands = rivals::kubectl(&workload.objects);
            start = Timestamp::now();
            peak = rivals::run(&stage.plane, commands)?;
        }
        Tool::Helm => {
            let commands = rivals::helm(&workload.objects);
            start = Timestamp::now();
            peak = match rivals::run(&stage.plane, commands) {
                Ok(peak) => peak,
                Err(error) => {
                    sheet.remark(&format!("helm fails: {error}"));
                    return Ok(None);
                }
            };
        }
    }
    sheet.record(&format!("{}, peak MiB", name_of(&tool)), peak);
    Ok(Some(start))
}
