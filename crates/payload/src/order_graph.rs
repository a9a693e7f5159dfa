//! A release's order, for people to read.

use std::fmt;

use crate::{Object, Release, Until};

/// Prints a release's levels, components, steps and waits.
#[derive(Clone, Copy, Debug)]
pub struct OrderGraph<'a>(&'a Release);

impl Release {
    /// The order in which the objects are applied.
    pub fn order_graph(&self) -> OrderGraph<'_> {
        OrderGraph(self)
    }
}

impl fmt::Display for OrderGraph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for level in self.0.components().chunk_by(|a, b| a.level == b.level) {
            writeln!(f, "level {}", level[0].level)?;
            for component in level {
                writeln!(f, "  {}", component.name.escape_debug())?;
                let hooks = &self.0.hooks[component.hooks.clone()];
                write_hooks(f, hooks, true)?;
                for step in
                    self.0.objects[component.objects.clone()].chunk_by(|a, b| a.place == b.place)
                {
                    let mut label = format!("{}.", step[0].place.step + 1);
                    for object in step {
                        write!(f, "    {:>4} {}", std::mem::take(&mut label), object.id)?;
                        let notes = self.notes(object);
                        if !notes.is_empty() {
                            write!(f, "  ({})", notes.join(", "))?;
                        }
                        writeln!(f)?;
                    }
                }
                write_hooks(f, hooks, false)?;
            }
        }
        Ok(())
    }
}

fn write_hooks(f: &mut fmt::Formatter<'_>, hooks: &[Object], is_pre: bool) -> fmt::Result {
    for object in hooks {
        let events = object.directives.hook.iter().flat_map(|it| &it.events);
        let events = Vec::from_iter(
            events
                .filter(|it| it.is_pre() == is_pre)
                .map(|it| it.to_string()),
        );
        if !events.is_empty() {
            writeln!(f, "    hook {}  ({})", object.id, events.join(", "))?;
        }
    }
    Ok(())
}

impl OrderGraph<'_> {
    /// The directives, and the waits that the order does not imply.
    fn notes(&self, object: &Object) -> Vec<String> {
        let directives = &object.directives;
        let flags = [
            (directives.delete, "delete"),
            (directives.create_only, "create-only"),
            (directives.versioned, "versioned"),
            (directives.ready_when.is_some(), "ready-when"),
            (directives.failed_when.is_some(), "failed-when"),
        ];
        let flags = flags.into_iter().filter(|(set, _)| *set);
        let waits = object.waits.iter().filter_map(|wait| {
            let other = self.0.objects.get(wait.index as usize)?;
            let alongside = other.place.level == object.place.level
                && other.place.component != object.place.component;
            match wait.until {
                Until::Healthy => Some(format!("once {} is healthy", other.id)),
                Until::AppliedIfParallel => Some(format!("needs the later {}", other.id)),
                Until::Applied => alongside.then(|| format!("after {}", other.id)),
            }
        });
        flags
            .map(|(_, flag)| flag.to_owned())
            .chain(waits)
            .collect()
    }
}
