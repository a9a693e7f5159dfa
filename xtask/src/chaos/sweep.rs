//! Kills the operator just before, or just after, one write of each step in a release's life.

use std::sync::{Arc, Mutex};

use relsync_lab::{Fault, MockRequest, eventually};

use super::{Theatre, stage::Stage};

const STEPS: [(&str, &str); 3] = [
    ("install", "1.0.0"),
    ("update", "1.1.0"),
    ("rollback", "1.0.0"),
];

/// Cuts the operator off at one write. From then on it is as good as dead, until it is killed.
#[derive(Default)]
struct Trap {
    writes_left: Option<u64>,
    is_sprung: bool,
}

impl Trap {
    fn decide(&mut self, asked: &MockRequest, fault: Fault) -> Option<Fault> {
        if self.is_sprung {
            return Some(Fault::Hang);
        }
        let left = self.writes_left.as_mut().filter(|_| asked.is_write())?;
        *left -= 1;
        self.is_sprung = *left == 0;
        self.is_sprung.then_some(fault)
    }
}

/// Runs once for each side of the write of this number. Says whether any step had so many writes.
pub fn run(theatre: &Theatre, write: u64) -> bool {
    once(theatre, write, "before", Fault::Hang) | once(theatre, write, "after", Fault::LoseReply)
}

fn once(theatre: &Theatre, write: u64, side: &str, fault: Fault) -> bool {
    let trap = Arc::new(Mutex::new(Trap::default()));
    let shared = trap.clone();
    let mut stage = Stage::new(theatre, 1, move |asked| {
        shared.lock().expect("the trap").decide(asked, fault)
    });
    let trap = || trap.lock().expect("the trap");
    stage.operators[0].start();

    let (mut has_killed, mut goal) = (false, "");
    for (step, version) in STEPS {
        goal = version;
        trap().writes_left = Some(write);
        if step == "rollback" {
            theatre.plane.relsync(&["rollback", &stage.name]).ok();
        } else {
            stage.request(version);
        }
        stage.converge(version, || trap().is_sprung);
        trap().writes_left = None;
        if trap().is_sprung {
            // The proxy may have yet to hand the fatal write on.
            stage.play(std::time::Duration::from_millis(20), |_| false);
            stage.operators[0].kill();
            eventually("the last writes have landed", || {
                stage.api.writes_under_way() == 0
            });
            stage.note(&format!("kills {side} a write of the {step}"));
            (trap().is_sprung, has_killed) = (false, true);
            stage.operators[0].start();
        }
        if !stage.converge(version, || false) {
            break;
        }
    }
    stage.judge(&format!("kill {side} write {write}"), goal);
    has_killed
}
