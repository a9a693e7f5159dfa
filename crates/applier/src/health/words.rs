//! What the English words in a status mean, such as those of `UpdateFailed` or `not-ready`.

/// What a word or phrase says of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// The object works, or a step has succeeded.
    Good,
    /// Work is under way.
    Busy,
    /// Something is wrong, which a controller usually retries.
    Bad,
    /// The controller has given up.
    Failed,
}

const GOOD: &str = "accepted admitted applied available bound complete completed configured deployed \
    established healthy initialized installed ok programmed provisioned ready reconciled resolved \
    succeeded success successful synced valid";
/// States that end in -ing and still last for as long as the object works.
const STEADY: &str = "existing listening monitoring operating passing replicating running serving \
    streaming watching working";
const BUSY: &str = "init new progress queued scheduled unknown";
const BAD: &str = "conflict conflicted crash degraded denied down err error errored errors \
    exceeded failing lost missing offline red timeout unreachable unschedulable";
const FAILED: &str = "aborted fail failed failure fatal invalid rejected";
const NEGATIONS: &str = "no non not without";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// The words of `CamelCase`, `SNAKE_CASE` or a sentence, in lower case.
pub(super) fn split(text: &str) -> Vec<String> {
    let letters: Vec<char> = text.chars().take(200).collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let follows_lower = at > 0 && letters[at - 1].is_lowercase();
        let precedes_lower = letters.get(at + 1).is_some_and(|it| it.is_lowercase());
        if letter.is_uppercase() && (follows_lower || precedes_lower) {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(|letter: char| !letter.is_alphabetic());
    words.filter(|it| !it.is_empty()).map(Into::into).collect()
}

fn of_word(word: &str) -> Option<Meaning> {
    let is_good = |word: &str| is_in(GOOD, word);
    if is_in(FAILED, word) {
        Some(Meaning::Failed)
    } else if is_in(BAD, word) || word.strip_prefix("un").is_some_and(is_good) {
        Some(Meaning::Bad)
    } else if is_good(word) || is_in(STEADY, word) {
        Some(Meaning::Good)
    } else if is_in(BUSY, word) || (word.ends_with("ing") && word != "warning") {
        Some(Meaning::Busy)
    } else {
        None
    }
}

/// The meaning of each word that has one, with `NotReady` as bad and `NoErrors` as good.
fn meanings(words: &[String]) -> impl Iterator<Item = Meaning> {
    let mut is_negated = false;
    words.iter().filter_map(move |word| {
        is_negated |= is_in(NEGATIONS, word);
        Some(match (of_word(word)?, std::mem::take(&mut is_negated)) {
            (meaning, false) => meaning,
            (Meaning::Bad | Meaning::Failed, true) => Meaning::Good,
            (Meaning::Good | Meaning::Busy, true) => Meaning::Bad,
        })
    })
}

fn worst(words: &[String]) -> Option<Meaning> {
    ([Meaning::Failed, Meaning::Bad].into_iter()).find(|bad| meanings(words).any(|it| it == *bad))
}

/// The meaning of a phase or state. Trouble anywhere counts, and otherwise the first word with a
/// meaning does, as in "Waiting for Pods to be ready".
pub(super) fn of_state(state: &str) -> Option<Meaning> {
    let words = split(state);
    worst(&words).or_else(|| meanings(&words).next())
}

/// What a condition of this type says when it is True. The last word is the predicate, as in `RoutingReady`.
pub(super) fn of_condition(type_: &str) -> Option<Meaning> {
    let words = split(type_);
    let last = match &*words {
        // In `ResolvedRefs` the predicate comes first.
        [first, noun] if first.ends_with("ed") && of_word(noun).is_none() => first,
        all => all.last()?,
    };
    worst(&words).or_else(|| match of_word(last)? {
        // `Running=False` is how a finished task looks.
        Meaning::Good if is_in(STEADY, last) => None,
        // Many other conditions that end in -ing name a feature that is on.
        Meaning::Busy if !is_in("pending progress progressing reconciling", last) => None,
        _ => meanings(&words).last(),
    })
}

/// Whether a field of this name holds the object's present phase or state.
pub(super) fn names_state(field: &str) -> bool {
    let words = split(field);
    (words.last()).is_some_and(|last| is_in("health phase state status statuses", last))
        && !names_another_time(field)
}

/// Whether a field of this name is about the past or about a goal.
pub(super) fn names_another_time(field: &str) -> bool {
    (split(field).iter()).any(|word| is_in("desired history last previous target", word))
}

#[cfg(test)]
mod tests {
    use super::{Meaning::*, *};

    #[test]
    fn a_state_is_read_in_any_spelling() {
        for (state, meaning) in [
            ("Running", Some(Good)),
            ("Cluster in healthy state", Some(Good)),
            ("NoErrors", Some(Good)),
            ("ReadyWithWarning", Some(Good)),
            ("Waiting for Pods to be ready", Some(Busy)),
            ("IN_PROGRESS", Some(Busy)),
            ("bootstrapping", Some(Busy)),
            ("not-ready", Some(Bad)),
            ("Unhealthy", Some(Bad)),
            ("TLSError", Some(Bad)),
            ("RunningUpdateFailed", Some(Failed)),
            ("Paused", None),
            ("", None),
        ] {
            assert_eq!(of_state(state), meaning, "{state}");
        }
    }

    #[test]
    fn a_condition_is_read_by_its_predicate() {
        for (type_, meaning) in [
            ("RoutingReady", Some(Good)),
            ("ResolvedRefs", Some(Good)),
            ("NotReady", Some(Bad)),
            ("ErrorOccurred", Some(Bad)),
            ("InvalidSpec", Some(Failed)),
            ("UpgradeInProgress", Some(Busy)),
            ("Running", None),
            ("Archiving", None),
            ("ReadyReplicasTracked", None),
        ] {
            assert_eq!(of_condition(type_), meaning, "{type_}");
        }
    }
}
