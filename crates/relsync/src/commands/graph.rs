//! `relsync graph`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display, Formatter},
    process::ExitCode,
};

use relsync_payload::Release;

use crate::{input::SourceArgs, output};

/// Draw the order in which a release is applied
///
/// Mermaid and DOT show the run levels, their components, and the waits between the components of
/// one level. Text lists every object by step, and every hook.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync graph ./platform -o text
  relsync graph ./platform -o dot | dot -Tsvg > order.svg")]
pub struct Args {
    /// The output's format
    #[arg(
        short,
        long,
        value_enum,
        value_name = "FORMAT",
        default_value = "mermaid"
    )]
    output: Style,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Style {
    Mermaid,
    Dot,
    Text,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let release = args.source.release().await?;
    let graph = Graph::of(&release);
    let text = match args.output {
        Style::Mermaid => fmt::from_fn(|f| graph.mermaid(f)).to_string(),
        Style::Dot => fmt::from_fn(|f| graph.dot(f)).to_string(),
        Style::Text => release.order_graph().to_string(),
    };
    output::line(output::plain(text.trim_end()))?;
    Ok(ExitCode::SUCCESS)
}

/// Components are known by number, so that their names appear only inside labels.
struct Graph {
    /// The number and label of each level's components.
    levels: BTreeMap<u32, Vec<(usize, String)>>,
    /// From the component that is waited for to the one that waits, with the first object needed.
    waits: BTreeMap<(usize, usize), String>,
}

impl Graph {
    fn of(release: &Release) -> Self {
        let objects = &release.objects;

        let mut levels = BTreeMap::<_, Vec<_>>::new();
        let mut component_of = Vec::with_capacity(objects.len());
        for (number, component) in release.components().into_iter().enumerate() {
            let mut label = format!("{} ({})", component.name, component.objects.len());
            let hooks = release.hooks[component.hooks]
                .iter()
                .flat_map(|it| &it.directives.hook);
            let events = BTreeSet::from_iter(hooks.flat_map(|it| &it.events));
            if !events.is_empty() {
                label += &format!(
                    " with hooks {}",
                    Vec::from_iter(events.iter().map(|it| it.to_string())).join(" ")
                );
            }
            levels
                .entry(component.level)
                .or_default()
                .push((number, label));
            component_of.extend(component.objects.map(|_| number));
        }
        let mut waits = BTreeMap::new();
        for (object, &to) in objects.iter().zip(&component_of) {
            for wait in &object.waits {
                let index = wait.index as usize;
                let (needed, from) = (&objects[index], component_of[index]);
                if from != to && needed.place.level == object.place.level {
                    waits
                        .entry((from, to))
                        .or_insert_with(|| needed.id.to_string());
                }
            }
        }
        Self { levels, waits }
    }

    fn mermaid(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let label = |text| escaped(text, "#");
        writeln!(f, "flowchart TB")?;
        for (level, components) in &self.levels {
            writeln!(f, "  subgraph level{level}[\"level {level}\"]")?;
            for (number, text) in components {
                writeln!(f, "    c{number}[\"{}\"]", label(text))?;
            }
            writeln!(f, "  end")?;
        }
        for (lower, higher) in self.levels.keys().zip(self.levels.keys().skip(1)) {
            writeln!(f, "  level{lower} ==> level{higher}")?;
        }
        for ((from, to), needed) in &self.waits {
            writeln!(f, "  c{from} -.->|\"{}\"| c{to}", label(needed))?;
        }
        Ok(())
    }

    fn dot(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let label = |text| escaped(text, "&#");
        writeln!(f, "digraph release {{\n  compound=true\n  node [shape=box]")?;
        for (level, components) in &self.levels {
            writeln!(
                f,
                "  subgraph cluster_{level} {{\n    label=\"level {level}\""
            )?;
            for (number, text) in components {
                writeln!(f, "    c{number} [label=\"{}\"]", label(text))?;
            }
            writeln!(f, "  }}")?;
        }
        for ((lower, tails), (higher, heads)) in self.levels.iter().zip(self.levels.iter().skip(1))
        {
            let (tail, head) = (tails[tails.len() / 2].0, heads[heads.len() / 2].0);
            writeln!(
                f,
                "  c{tail} -> c{head} [ltail=cluster_{lower}, lhead=cluster_{higher}, penwidth=2]"
            )?;
        }
        for ((from, to), needed) in &self.waits {
            writeln!(
                f,
                "  c{from} -> c{to} [style=dashed, label=\"{}\"]",
                label(needed)
            )?;
        }
        writeln!(f, "}}")
    }
}

/// Writes whatever could be syntax as a numeric entity, which both languages have.
fn escaped(text: &str, entity: &str) -> impl Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| {
            if c.is_alphanumeric() || " -_./()".contains(c) {
                write!(f, "{c}")
            } else {
                write!(f, "{entity}{};", u32::from(c))
            }
        })
    })
}
