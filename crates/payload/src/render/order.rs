//! Proves that a rollout can finish, by simulating it.

use std::collections::HashMap;

use crate::{ApplyPosition, Until, Wait, manifest::Manifest};

/// A wait that could never end, between two positions in the release.
pub(super) struct Deadlock {
    pub from: usize,
    pub wait: Wait,
}

impl Deadlock {
    pub fn explain(&self, manifests: &[Manifest], places: &[ApplyPosition]) -> String {
        let to = self.wait.index as usize;
        let (waiter, needed) = (&manifests[self.from].id, &manifests[to]);
        let need = match self.wait.until {
            Until::Applied | Until::AppliedIfParallel => "needs",
            Until::Healthy => "is served by",
        };
        let (from, to) = (&places[self.from], &places[to]);
        let obstacle = if from.level != to.level {
            format!("is at the later run level {}", to.level)
        } else if from.component == to.component {
            "comes later in the same component".to_owned()
        } else {
            format!("is behind a step of {} that waits in turn", to.component)
        };
        format!(
            "{waiter} {need} {} ({}), which {obstacle}; move that one earlier",
            needed.id, needed.origin
        )
    }
}

/// Removes as few `waits` as it takes for every object to be applied. `places` are sorted.
pub(super) fn remove_deadlocks(places: &[ApplyPosition], waits: &mut [Vec<Wait>]) -> Vec<Deadlock> {
    let mut deadlock = Vec::new();
    for (from, waits) in waits.iter_mut().enumerate() {
        let own = &places[from];
        let is_later = |wait: &mut Wait| {
            let other = &places[wait.index as usize];
            other.level > own.level
                || (other.level == own.level && other.component == own.component && other > own)
        };
        deadlock.extend(
            waits
                .extract_if(.., is_later)
                .map(|wait| Deadlock { from, wait }),
        );
    }
    // What remains can only deadlock between the components of one level.
    let mut rollout = Rollout::new(places, waits);
    for position in 0..places.len() {
        while !rollout.done[position] {
            deadlock.push(rollout.break_cycle(position));
        }
    }
    deadlock
}

/// A rollout in which everything succeeds at once. Levels need no modelling, since no wait is for
/// a later one.
struct Rollout<'a> {
    waits: &'a mut [Vec<Wait>],
    done: Vec<bool>,
    /// Each object's step, as a position in `steps`.
    step_of: Vec<usize>,
    steps: Vec<Step>,
    /// The objects that are held up by each object.
    held: HashMap<usize, Vec<usize>>,
}

struct Step {
    members: std::ops::Range<usize>,
    unfinished: usize,
    open: bool,
    /// Whether it follows another step of its component.
    follows: bool,
}

impl<'a> Rollout<'a> {
    fn new(places: &[ApplyPosition], waits: &'a mut [Vec<Wait>]) -> Self {
        let (mut steps, mut step_of) = (Vec::new(), Vec::with_capacity(places.len()));
        for members in places.chunk_by(PartialEq::eq) {
            let start = step_of.len();
            step_of.resize(start + members.len(), steps.len());
            steps.push(Step {
                members: start..step_of.len(),
                unfinished: members.len(),
                open: members[0].step == 0,
                follows: members[0].step > 0,
            });
        }
        let first = steps.iter().filter(|step| step.open);
        let ready = first.flat_map(|step| step.members.clone()).collect();
        let mut rollout = Self {
            waits,
            done: vec![false; places.len()],
            step_of,
            steps,
            held: HashMap::new(),
        };
        rollout.run(ready);
        rollout
    }

    fn unmet_wait(&self, position: usize) -> Option<Wait> {
        let unmet = |wait: &&Wait| !self.done[wait.index as usize];
        self.waits[position].iter().find(unmet).copied()
    }

    /// Tries objects whose steps are open, and then all that they unblock.
    fn run(&mut self, mut candidates: Vec<usize>) {
        while let Some(position) = candidates.pop() {
            if self.done[position] {
                continue;
            }
            if let Some(wait) = self.unmet_wait(position) {
                self.held
                    .entry(wait.index as usize)
                    .or_default()
                    .push(position);
                continue;
            }
            self.done[position] = true;
            candidates.extend(self.held.remove(&position).unwrap_or_default());
            let step = self.step_of[position];
            self.steps[step].unfinished -= 1;
            if self.steps[step].unfinished == 0
                && let Some(next) = self.steps.get_mut(step + 1).filter(|next| next.follows)
            {
                next.open = true;
                candidates.extend(next.members.clone());
            }
        }
    }

    /// Follows what blocks `position` until it finds a cycle, and drops the wait that closes it.
    fn break_cycle(&mut self, mut position: usize) -> Deadlock {
        let mut trail = std::collections::HashSet::new();
        loop {
            let (from, wait) = self.blocker(position);
            if !trail.insert(from) {
                self.waits[from].retain(|other| *other != wait);
                self.run(vec![from]);
                return Deadlock { from, wait };
            }
            position = wait.index as usize;
        }
    }

    /// The unmet wait that keeps an unfinished object, or a step before it, from finishing.
    fn blocker(&self, position: usize) -> (usize, Wait) {
        let own = self.step_of[position];
        let open = self.steps[..=own].iter().rposition(|step| step.open);
        let suspects = match open {
            Some(step) if step != own => self.steps[step].members.clone(),
            _ => position..position + 1,
        };
        (suspects.into_iter())
            .find_map(|suspect| Some((suspect, self.unmet_wait(suspect)?)))
            .expect("an open step is unfinished only while one of its members waits")
    }
}
