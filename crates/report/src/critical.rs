//! The chain of instructions that decides when a stage ends.

use partita_plan::Timing;
use rustc_hash::FxHashSet;

use super::timeline::{At, Bar, Timeline};

/// Walks back from the last bar, each time to whatever ended last of all that had to end before:
/// an instruction's edges, the bar before it on its core, or the other end of its message.
pub(crate) fn path(timeline: &Timeline, bars: &[Bar], times: &[&[Timing]]) -> Vec<usize> {
    let items = &timeline.items;
    let mut also_awaits: Vec<_> = items.iter().map(|item| timeline.partner_start(item)).collect();
    for pair in bars.windows(2).filter(|pair| pair[0].lane == pair[1].lane) {
        if items[pair[1].item].start.is_none() {
            also_awaits[pair[1].item] = Some(items[pair[0].item].at);
        }
    }
    let end = |(track, position): At| Some(times[track].get(position)?.end);
    // The ranks' clocks differ slightly, so measured times could lead round in a circle.
    let mut seen = FxHashSet::default();
    let mut path = Vec::new();
    let mut next = bars.iter().max_by(|a, b| a.end.total_cmp(&b.end)).map(|bar| items[bar.item].at);
    while let Some(at) = next.filter(|&at| seen.insert(at)) {
        let item = timeline.item_at[at.0][at.1];
        path.extend(item);
        let edges = timeline.instruction(at).after.iter().map(|earlier| (at.0, earlier.index()));
        let causes = item.and_then(|item| also_awaits[item]).into_iter().chain(edges);
        let timed = causes.filter_map(|cause| Some((cause, end(cause)?)));
        next = timed.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(cause, _)| cause);
    }
    path.reverse();
    path
}
