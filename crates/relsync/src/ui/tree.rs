//! A rollout as a tree of run levels and components, with progress bars.

use relsync_api::{ComponentProgress, ObjectNote};

use super::page::{Page, Span, Tone};
use crate::output::one_line;
use crate::release_view::ReleaseView;

const BAR: u64 = 20;
/// With more components than this, a row stands for each run of levels that are done or not begun,
/// so that the ones in progress stay on the screen.
const MAX_EXPANDED: usize = 8;

pub fn draw(page: &mut Page, release_view: ReleaseView) {
    let Some(progress) = &release_view.status.progress else {
        return;
    };
    let components = &progress.components;
    let names = components.iter().map(|c| one_line(&c.name).chars().count());
    let column = names.max().unwrap_or_default().clamp(10, 40) + 3;
    let failures = &release_view.status.failures;
    let whole = Count {
        done: progress.done.into(),
        total: progress.total.into(),
        begun: true,
        failing: !failures.is_empty(),
    };
    let version = release_view.accepted_version().unwrap_or_default();
    whole.row(page, "", &format!("{version:0$}", column + 3));

    let large = components.len() > MAX_EXPANDED;
    let resting = |number| {
        let level = components
            .chunk_by(|a, b| a.level == b.level)
            .find(|level| level[0].level == number)?;
        let count = Count::of(level, failures);
        (large && !count.is_in_progress()).then_some(count.begun)
    };
    let together = |a, b| a == b || (resting(a).is_some() && resting(a) == resting(b));
    let levels: Vec<_> = components
        .chunk_by(|a, b| together(a.level, b.level))
        .collect();
    for (number, level) in levels.iter().enumerate() {
        let (branch, trunk) = joints(number, levels.len());
        let count = Count::of(level, failures);
        let label = match (level[0].level, level[level.len() - 1].level) {
            (first, last) if first == last => format!("level {first}"),
            (first, last) => format!("levels {first}-{last}"),
        };
        count.row(page, branch, &format!("{label:column$}"));
        if large && !count.is_in_progress() {
            continue;
        }
        for (number, component) in level.iter().enumerate() {
            let (branch, twig) = joints(number, level.len());
            let label = format!("{:1$}", one_line(&component.name), column - 3);
            let count = Count::of(std::slice::from_ref(component), failures);
            count.row(page, &format!("{trunk}{branch}"), &label);
            let lead = format!("{trunk}{twig}  ");
            // Failures have a section of their own.
            for note in (component.waiting_for.iter()).filter(|note| !is_among(note, failures)) {
                let text = format!("waiting for {note}");
                page.paragraph(&[(Tone::Faint, &lead)], (Tone::Warning, &text));
            }
        }
    }
}

/// The tone and the mark of one component.
pub fn component_mark(component: &ComponentProgress, failures: &[ObjectNote]) -> Span<'static> {
    Count::of(std::slice::from_ref(component), failures).mark()
}

/// Whether one of `notes` is about the same object as `note`.
fn is_among(note: &ObjectNote, notes: &[ObjectNote]) -> bool {
    notes.iter().any(|other| {
        (&other.group, &other.kind) == (&note.group, &note.kind)
            && (&other.namespace, &other.name) == (&note.namespace, &note.name)
    })
}

/// The tree lines before one of `count` siblings, and before that sibling's children.
fn joints(number: usize, count: usize) -> (&'static str, &'static str) {
    if number + 1 == count {
        ("└─ ", "   ")
    } else {
        ("├─ ", "│  ")
    }
}

struct Count {
    done: u64,
    total: u64,
    begun: bool,
    failing: bool,
}

impl Count {
    fn of(components: &[ComponentProgress], failures: &[ObjectNote]) -> Self {
        let all = || components.iter();
        let mut waits = all().flat_map(|c| &c.waiting_for);
        Self {
            done: all().map(|c| u64::from(c.done)).sum(),
            total: all().map(|c| u64::from(c.total)).sum(),
            begun: all().any(|c| c.done > 0 || !c.waiting_for.is_empty()),
            failing: waits.any(|note| is_among(note, failures)),
        }
    }

    fn is_in_progress(&self) -> bool {
        self.failing || (self.begun && self.done < self.total)
    }

    fn mark(&self) -> Span<'static> {
        if self.failing {
            (Tone::Bad, "✗ ")
        } else if self.done >= self.total {
            (Tone::Good, "✓ ")
        } else if self.begun {
            (Tone::Busy, "● ")
        } else {
            (Tone::Faint, "○ ")
        }
    }

    fn row(&self, page: &mut Page, lead: &str, label: &str) {
        let mark = self.mark();
        let filled = (self.done * BAR).checked_div(self.total);
        let filled = filled.unwrap_or(BAR).min(BAR);
        page.line(&[
            (Tone::Faint, lead),
            mark,
            (Tone::Plain, &format!("{label}  ")),
            (mark.0, &"━".repeat(filled as usize)),
            (Tone::Faint, &"╌".repeat((BAR - filled) as usize)),
            (Tone::Plain, &format!("  {}/{}", self.done, self.total)),
        ]);
    }
}
