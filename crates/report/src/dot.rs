//! The report as a Graphviz graph of tasks.

use std::collections::BTreeMap;
use std::fmt::Write;

use partita_compile::{bytes, seconds};
use partita_plan::{Dependencies, TaskId};
use rustc_hash::FxHashSet;

use super::Report;
use super::timeline::{Class, Timeline};

/// Graphviz reads no longer string.
const LONGEST_LINE: usize = 500;

/// Lines as one string that Graphviz shows as it is.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        let escaped = line.chars().take(LONGEST_LINE).map(|letter| match letter {
            '\\' | '"' => format!("\\{letter}"),
            '&' => "&amp;".into(),
            _ if letter.is_control() => " ".into(),
            _ => letter.into(),
        });
        escaped.collect::<String>()
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}

impl Report {
    /// The tasks and what each needs of the others, with the planned critical path in red.
    pub fn dot(&self) -> String {
        let mut text = format!("digraph plan {{\n  label={};\n", label(&[&self.title]));
        text += "  node [shape=box, style=rounded, fontname=Helvetica];\n";
        for (index, stage) in self.stages.iter().enumerate() {
            if self.stages.len() > 1 {
                _ = writeln!(text, "  subgraph cluster_{index} {{");
                _ = writeln!(text, "  label={};", label(&[&stage.title(index)]));
            }
            write_stage(&mut text, &Timeline::of(stage), index);
            text += if self.stages.len() > 1 { "  }\n" } else { "" };
        }
        text + "}\n"
    }
}

fn write_stage(text: &mut String, timeline: &Timeline, stage: usize) {
    let node = |track: usize, task: TaskId| {
        let track = &timeline.tracks[track];
        format!("s{stage}_p{}_{task}", track.rank - track.index)
    };
    let planned = &timeline.views[0];
    let critical: FxHashSet<_> = planned.critical.iter().collect();
    for bar in &planned.bars {
        let item = &timeline.items[bar.item];
        let (Some(task), kind, track) = (item.task, &timeline.kinds[item.kind], item.at.0) else {
            continue;
        };
        let line = kind.source.map(ToString::to_string).unwrap_or_default();
        let (rank, time) = (timeline.tracks[track].name(), seconds(bar.end - bar.start));
        let label = label(&[&kind.name(), &line, &format!("{task}, {rank}, {time}")]);
        let style = if critical.contains(&bar.item) { ", color=red, penwidth=2" } else { "" };
        _ = writeln!(text, "  {} [label={label}{style}];", node(track, task));
        if let Some(other) = item.partner.map(|other| &timeline.items[other])
            && let (Some(received), Class::Send) = (other.task, kind.class)
        {
            _ = writeln!(
                text,
                "  {} -> {} [style=bold];",
                node(track, task),
                node(other.at.0, received)
            );
        }
    }
    for (track, own) in timeline.tracks.iter().enumerate().filter(|(_, own)| own.index == 0) {
        let (graph, dependencies) = (own.graph(), Dependencies::new(own.graph()));
        for task in (0..graph.tasks.len()).map(TaskId::new) {
            let mut sizes = BTreeMap::<TaskId, usize>::new();
            for dependency in dependencies.of(task) {
                let Some(earlier) = dependency.task() else { continue };
                let size = dependency.data().map_or(0, |(array, region)| {
                    region.elements() * graph.arrays[array.index()].ty.dtype.size()
                });
                *sizes.entry(earlier).or_default() += size;
            }
            for (earlier, size) in sizes {
                let style = match size {
                    0 => "style=dashed".into(),
                    _ => format!("label=\"{}\"", bytes(size)),
                };
                _ = writeln!(
                    text,
                    "  {} -> {} [{style}];",
                    node(track, earlier),
                    node(track, task)
                );
            }
        }
    }
}
