use std::collections::BTreeSet;

use proptest::{prelude::*, sample::Index};

use super::*;
use crate::{
    health::Health,
    ledger::Entry,
    testing::release,
    visit::{InPlace, Outcome, Removal, Report, Trouble},
};

fn files() -> impl Strategy<Value = Vec<String>> {
    let names = |files: BTreeSet<(u8, u8, u8)>| {
        files
            .iter()
            .map(|(level, component, n)| format!("0000_{level}0_c{component}_{n}.yaml"))
            .collect()
    };
    prop::collection::btree_set((1..4u8, 0..2u8, 0..3u8), 1..12).prop_map(names)
}

fn in_place(health: Health) -> Outcome {
    Outcome::InPlace(Box::new(InPlace {
        applied: None,
        health,
        repaired: None,
        drifted: None,
        conditions: None,
    }))
}

proptest! {
    /// Visits end in any order, and may fail once in a while.
    #[test]
    fn exactly_what_was_dropped_is_pruned_last_and_in_reverse(
        (old, new) in (files(), files()),
        choices in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.2)), 0..100),
    ) {
        let (old, new) = (release("1.0.0", &old), release("1.1.0", &new));
        let inventory = old.objects.iter().map(Entry::new).collect();
        let mut rollout = Rollout::new(Start {
            accepted: None,
            release: new.clone(),
            earlier: vec![old.clone()],
            ledger: Ledger { inventory, ..Ledger::default() },
            saved_history: Vec::new(),
            steering: Arc::default(),
        });
        let ids = |release: &Release| release.objects.iter().map(|o| o.id.clone()).collect::<BTreeSet<_>>();
        let mut unpruned = &ids(&old) - &ids(&new);
        let (mut unapplied, mut under_way) = (ids(&new), Vec::new());
        let (mut choices, mut now) = (choices.into_iter(), Instant::now());
        loop {
            for visit in rollout.visits(now) {
                if matches!(visit.errand, Errand::Remove) {
                    prop_assert!(unapplied.is_empty() && unpruned.contains(&visit.entry.id));
                    // Only a deletion that keeps failing is left for later.
                    let later = rollout.slots.iter().filter(|slot| slot.entry.level > visit.entry.level);
                    prop_assert!(later.filter(|slot| unpruned.contains(&slot.entry.id)).all(|slot| slot.failure.is_some()));
                }
                under_way.push(visit);
            }
            let recorded: BTreeSet<_> = rollout.ledger().inventory.into_iter()
                .filter(|entry| entry.gone_since.is_none()).map(|entry| entry.id).collect();
            prop_assert_eq!(recorded, &ids(&new) | &unpruned);
            if under_way.is_empty() {
                match rollout.agenda.next_due() {
                    Some(due) => now = due,
                    None => break,
                }
                continue;
            }
            let (pick, fails) = choices.next().map_or((0, false), |(pick, fails)| (pick.index(under_way.len()), fails));
            let visit = under_way.swap_remove(pick);
            let outcome = match visit.errand {
                _ if fails => Err(Trouble { message: "no".into(), transient: true }),
                Errand::Keep(_) => Ok(in_place(Health::Healthy)),
                Errand::Apply(_) => {
                    unapplied.remove(&visit.entry.id);
                    Ok(in_place(Health::Healthy))
                }
                Errand::Remove => {
                    unpruned.remove(&visit.entry.id);
                    Ok(Outcome::Removed(Removal::Deleted))
                }
            };
            rollout.finish(Report { token: visit.token, place: None, seen: None, outcome }, now);
        }
        prop_assert!(unapplied.is_empty() && unpruned.is_empty());
    }
}
