//! A schedule as an SVG chart, with one row for each machine.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use partita_sched::{Problem, Solution};

use super::{count, short, verdict};

const PLOT_WIDTH: f64 = 1040.0;
const TOP: f64 = 64.0;
/// About the width of a character at the chart's font size.
const LETTER: f64 = 7.0;
const COLOURS: [&str; 8] =
    ["#8fbce6", "#f5b26b", "#93cf8f", "#ee9a9a", "#c3a9e0", "#e8d46b", "#7fd0c8", "#d9a98c"];
const OTHER_COLOUR: &str = "#c4c9cf";

fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(char::is_control, " ")
}

fn clipped(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most - 1).chain(['…']).collect(),
        false => text.into(),
    }
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>\n", escaped(text))
}

/// What a task's name has before its number, such as `gemm` for `gemm3_1`.
fn family(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| !c.is_alphabetic());
    stem.strip_suffix("_ID").unwrap_or(stem)
}

/// The commonest families, which get colours of their own, unless names do not form families.
fn families(problem: &Problem) -> Vec<&str> {
    let mut counts = BTreeMap::<_, usize>::new();
    (0..problem.task_count())
        .for_each(|task| *counts.entry(family(problem.name(task))).or_default() += 1);
    let mut families: Vec<_> = counts.into_iter().collect();
    families.sort_by_key(|&(_, count)| Reverse(count));
    families.truncate(COLOURS.len());
    let informative = families.len() > 1 && families[0].1 > 1;
    families.into_iter().map(|(name, _)| name).filter(|_| informative).collect()
}

struct Frame {
    left: f64,
    row: f64,
    bottom: f64,
    /// The time at the right edge.
    span: f64,
}

impl Frame {
    fn x(&self, time: f64) -> f64 {
        self.left + time / self.span * PLOT_WIDTH
    }

    fn rule(&self, time: f64, top: f64, style: &str) -> String {
        format!("<path d=\"M{:.1} {top}V{}\" {style}/>\n", self.x(time), self.bottom + 4.0)
    }

    fn axis(&self) -> String {
        let power = 10f64.powf((self.span / 10.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
        let step = steps.into_iter().find(|step| self.span / step <= 12.0).unwrap_or(10.0 * power);
        let times = (0..=12).map(|index| f64::from(index) * step).filter(|&time| time <= self.span);
        let tick = |time| {
            self.rule(time, TOP, "stroke=\"#d8dce0\"")
                + &label(self.x(time), self.bottom + 18.0, "middle", &short(time))
        };
        times.map(tick).collect()
    }
}

/// The schedule as an SVG chart. Hovering over a bar shows its task and times.
pub fn gantt(problem: &Problem, solution: &Solution) -> String {
    let names: Vec<_> =
        problem.machines().iter().map(|machine| clipped(&machine.name, 24)).collect();
    let widest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let row = (640.0 / names.len() as f64).clamp(16.0, 40.0).floor();
    let frame = Frame {
        left: 24.0 + LETTER * widest as f64,
        row,
        bottom: TOP + row * names.len() as f64,
        span: if solution.makespan > 0.0 { solution.makespan } else { 1.0 },
    };
    let families = families(problem);
    let width = frame.left + PLOT_WIDTH + 36.0;
    let height = frame.bottom + if families.is_empty() { 32.0 } else { 58.0 };
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n\
         <text x=\"{}\" y=\"28\" font-size=\"16\">{} on {}: makespan {} ({})</text>\n",
        frame.left,
        count(problem.task_count(), "task"),
        count(names.len(), "machine"),
        short(solution.makespan),
        verdict(solution),
    );
    svg += &frame.axis();
    for (index, name) in names.iter().enumerate() {
        svg += &label(frame.left - 8.0, TOP + row * (index as f64 + 0.5) + 4.0, "end", name);
    }
    svg += &bars(problem, solution, &frame, &families);
    if !solution.optimal {
        let (bound, style) = (solution.lower_bound, "stroke=\"#333\" stroke-dasharray=\"4 3\"");
        let anchor = if bound > frame.span / 2.0 { "end" } else { "start" };
        svg += &frame.rule(bound, TOP - 8.0, style);
        svg += &label(frame.x(bound), TOP - 12.0, anchor, &format!("lower bound {}", short(bound)));
    }
    let (mut x, y) = (frame.left, frame.bottom + 34.0);
    for (family, colour) in families.iter().zip(COLOURS) {
        let room = (PLOT_WIDTH / families.len() as f64 - 30.0) / LETTER;
        let name = clipped(if family.is_empty() { "numbered" } else { family }, room as usize);
        svg +=
            &format!("<rect x=\"{x}\" y=\"{y}\" width=\"12\" height=\"12\" fill=\"{colour}\"/>\n");
        svg += &label(x + 17.0, y + 10.0, "start", &name);
        x += 30.0 + LETTER * name.chars().count() as f64;
    }
    svg + "</svg>\n"
}

fn bars(problem: &Problem, solution: &Solution, frame: &Frame, families: &[&str]) -> String {
    let mut svg = String::new();
    let mut drawn_until = vec![f64::NEG_INFINITY; problem.machines().len()];
    for task in solution.schedule.order(problem) {
        let (slot, name) = (solution.schedule.slots[task], problem.name(task));
        let (x, right) = (frame.x(slot.start), frame.x(slot.end));
        // A bar that would hide under the last one only makes the file larger.
        if right < drawn_until[slot.machine] && problem.task_count() > 10_000 {
            continue;
        }
        let width = (right - x).max(1.0);
        drawn_until[slot.machine] = x + width;
        let colour = match families.iter().position(|&known| known == family(name)) {
            Some(index) => COLOURS[index],
            None if families.is_empty() => COLOURS[0],
            None => OTHER_COLOUR,
        };
        let (y, height) = (TOP + frame.row * (slot.machine as f64 + 0.1), frame.row * 0.8);
        svg += &format!(
            "<rect x=\"{x:.2}\" y=\"{y:.1}\" width=\"{width:.2}\" height=\"{height:.1}\" fill=\"{colour}\" \
             stroke=\"#33404d\" stroke-width=\"{:.2}\"><title>{}: {} to {}</title></rect>\n",
            (width / 30.0).min(0.7),
            escaped(name),
            short(slot.start),
            short(slot.end),
        );
        let room = ((width - 4.0) / LETTER) as usize;
        if room >= name.chars().count().clamp(1, 10) {
            svg += &label(x + width / 2.0, y + height / 2.0 + 4.0, "middle", &clipped(name, room));
        }
    }
    svg
}
