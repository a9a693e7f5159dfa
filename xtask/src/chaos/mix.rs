//! A random mix of faults. The seed fixes what is done, and the fate of each request; not timing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use relsync_lab::{Fault, MockRequest, json};

use super::Tally;
use super::payloads::{SIGNED, UNSIGNED};
use super::{Theatre, stage::Stage};

const ACTS: usize = 14;

/// Picks the faults of single requests.
struct Weather {
    seed: u64,
    /// The share of requests that are hit.
    percent: u32,
    /// How often each kind of request has come, so that their order among each other has no say.
    seen: HashMap<String, u64>,
    tally: Arc<Tally>,
}

impl Weather {
    fn decide(&mut self, asked: &MockRequest) -> Option<Fault> {
        let path = asked.target.split('?').next().unwrap_or_default();
        let kind =
            format!("{} {path} {}", asked.method, asked.is_watch()).replace(char::is_numeric, "");
        let seed = (kind.bytes()).fold(self.seed, |seed, byte| {
            seed.wrapping_mul(31).wrapping_add(byte.into())
        });
        let count = self.seen.entry(kind).or_default();
        *count += 1;
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ *count);
        // Watches are few, and would otherwise hardly ever be hit.
        if random.u32(..100) >= self.percent * if asked.is_watch() { 3 } else { 1 } {
            return None;
        }
        let pause = Duration::from_millis(random.u64(..2500));
        let is_registry = path.starts_with("/v2/");
        let own: &[_] = match () {
            () if asked.is_watch() => {
                &[Fault::Refuse(410), Fault::Expire(pause), Fault::Cut(pause)]
            }
            () if asked.is_write() => &[
                Fault::Refuse(409),
                Fault::LoseReply,
                Fault::LoseReply,
                Fault::LandLate(pause),
            ],
            () => &[Fault::Cut(pause)],
        };
        let fault = random.choice(
            [
                own,
                &[Fault::Refuse(429), Fault::Refuse(500), Fault::Stall(pause)],
            ]
            .concat(),
        )?;
        let name = match fault {
            Fault::Refuse(code) => format!("answers {code}"),
            Fault::Expire(_) => "watches expired".into(),
            Fault::Cut(_) => "bodies cut off".into(),
            Fault::LoseReply => "replies to writes lost".into(),
            Fault::LandLate(_) => "writes that landed late".into(),
            Fault::Stall(_) | Fault::Throttle(_) | Fault::Hang => "stalls".into(),
        };
        let server = if is_registry { "registry" } else { "API" };
        self.tally.add(&format!("{server}: {name}"), 1);
        Some(fault)
    }
}

pub fn run(theatre: &Theatre, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let weather = Arc::new(Mutex::new(Weather {
        seed,
        percent: random.u32(2..20),
        seen: HashMap::new(),
        tally: theatre.tally.clone(),
    }));
    // These two take long, so only some seeds have them.
    let (replicas, restarts_api) = (if seed.is_multiple_of(5) { 2 } else { 1 }, seed % 20 == 6);
    let shared = weather.clone();
    let mut stage = Stage::new(theatre, replicas, move |asked| {
        shared.lock().expect("the weather").decide(asked)
    });
    stage
        .operators
        .iter_mut()
        .for_each(|operator| operator.start());

    let mut goal = SIGNED[0];
    stage.request(goal);
    for act in 0..ACTS {
        stage.play(Duration::from_millis(random.u64(..1200)), |_| false);
        match random.u32(..12) {
            _ if act == ACTS / 2 && replicas > 1 => depose(&mut stage, &mut goal, &mut random),
            _ if act == ACTS / 2 && restarts_api => {
                let _down = theatre.uptime.write();
                stage.note("API server restarts");
                theatre.plane.start_api_server();
            }
            0..3 => goal = retarget(&mut stage, &mut random),
            3 => (0..4).for_each(|_| {
                goal = retarget(&mut stage, &mut random);
                stage.play(Duration::from_millis(random.u64(..300)), |_| false);
            }),
            4 => {
                stage.request(UNSIGNED);
                stage.play(Duration::from_millis(random.u64(..1000)), |_| false);
                stage.request(goal);
            }
            5 | 6 => stage.drift(&mut random),
            7 => {
                stage.note("etcd compactions");
                theatre.recorder.compact();
            }
            // With neither a store nor a history, a release cannot be told from a new one.
            8 if stage.shown()["status"]["history"][0].is_object() => {
                damage_store(&mut stage, &mut random)
            }
            9 | 10 if replicas == 1 => {
                stage.note("kills at a random moment");
                stage.operators[0].start();
            }
            _ => drop(stage.play(Duration::from_secs(4), |stage| stage.is_at(goal))),
        }
    }
    weather.lock().expect("the weather").percent = 0;
    stage.play(Duration::from_secs(10), |stage| {
        stage.api.writes_under_way() == 0
    });
    stage.converge(goal, || false);
    stage.judge(&format!("mix {seed}"), goal);
}

fn retarget(stage: &mut Stage, random: &mut Rng) -> &'static str {
    let version = SIGNED[random.usize(..SIGNED.len())];
    stage.request(version);
    version
}

/// Freezes the leader in the middle of an update, and wakes it once its successor has begun another.
fn depose(stage: &mut Stage, goal: &mut &'static str, random: &mut Rng) {
    let leads = |stage: &Stage, index: usize| {
        stage.operators[index].metric("relsync_leader", &[]) == Some(1.0)
    };
    stage.play(Duration::from_secs(30), |stage| {
        leads(stage, 0) || leads(stage, 1)
    });
    let leader = usize::from(leads(stage, 1));
    retarget(stage, random);
    stage.play(Duration::from_millis(random.u64(..500)), |_| false);
    stage.operators[leader].pause();
    let is_deposed = stage.play(Duration::from_secs(60), |stage| {
        std::thread::sleep(Duration::from_millis(200));
        leads(stage, 1 - leader)
    });
    *goal = retarget(stage, random);
    stage.play(Duration::from_millis(random.u64(..2000)), |_| false);
    stage.operators[leader].resume();
    if is_deposed {
        stage.note("leaders woken after losing the lease");
    }
}

/// Deletes or corrupts either record, the releases' chunks, or several of those.
fn damage_store(stage: &mut Stage, random: &mut Rng) {
    let (parts, corrupts) = (random.u8(1..8), random.bool());
    let mut hit = false;
    for (bit, part) in [(1, "loader"), (2, "applier"), (4, "release")] {
        let record = format!("secrets/relsync.{}.{part}", stage.name);
        let labelled = format!("secrets?labelSelector=relsync.dev/store-part%3D{part}");
        hit |= parts & bit != 0
            && match corrupts && part != "release" {
                true => stage.tamper(&record, Some("merge"), json!({"data": {"record": "AAAA"}})),
                false => stage.tamper(&labelled, None, json!({})),
            };
    }
    if hit {
        stage.note("stores deleted or corrupted");
    }
}
