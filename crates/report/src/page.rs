//! The report as one page that needs no network. Its script draws the data that is written here.

use serde_json::{Value, json};

use super::timeline::{Timeline, View};
use super::{Report, Stage};

fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

impl Report {
    /// A page with planned and measured lanes, the critical path, memory and source lines.
    pub fn html(&self) -> String {
        let stages = self.stages.iter().enumerate().map(|(at, stage)| self.stage_data(at, stage));
        let data = json!({
            "title": self.title,
            "predicted": nanoseconds(self.forecast.makespan),
            "bound": nanoseconds(self.forecast.lower_bound),
            "measured": self.measured_seconds.map(nanoseconds),
            "memory": self.forecast.peak_memory.iter().max(),
            "stages": stages.collect::<Vec<_>>(),
        });
        // With no `<` in it, no name can end the element that holds the data.
        let data = data.to_string().replace('<', "\\u003c");
        include_str!("page.html")
            .replacen("/*style*/", include_str!("page.css"), 1)
            .replacen("/*script*/", concat!(include_str!("chart.js"), include_str!("page.js")), 1)
            .replacen("/*data*/", &data, 1)
    }

    fn stage_data(&self, index: usize, stage: &Stage) -> Value {
        let timeline = Timeline::of(stage);
        let kinds = timeline.kinds.iter().map(|kind| {
            json!({
                "class": kind.class,
                "name": kind.name(),
                "line": kind.source.map(ToString::to_string).unwrap_or_default(),
                "code": kind.source.and_then(|source| self.quotes.get(source)).map_or("", |it| it),
            })
        });
        let items = timeline.items.iter();
        let items =
            items.map(|it| json!([it.kind, it.task.map(|id| id.index()), it.partner, it.note]));
        let plans = stage
            .plans
            .iter()
            .map(|(rank, compiled)| json!({ "rank": rank, "explanation": compiled.explanation() }));
        let sent = stage.plans.iter().map(|(_, compiled)| compiled.bytes_sent() as f64);
        json!({
            "title": stage.title(index),
            "looped": stage.within.is_some(),
            "rounds": stage.run.as_ref().map(|run| run.rounds),
            "total": stage.run.as_ref().map(|run| nanoseconds(run.seconds)),
            "sent": sent.sum::<f64>(),
            "plans": plans.collect::<Vec<_>>(),
            "kinds": kinds.collect::<Vec<_>>(),
            "items": items.collect::<Vec<_>>(),
            "views": timeline.views.iter().map(|view| view_data(&timeline, view)).collect::<Vec<_>>(),
        })
    }
}

fn view_data(timeline: &Timeline, view: &View) -> Value {
    let lanes = view.bars.chunk_by(|a, b| a.lane == b.lane).map(|bars| {
        let (lane, numbers) = (bars[0].lane, bars.iter());
        let numbers =
            numbers.flat_map(|it| [it.item as u64, nanoseconds(it.start), nanoseconds(it.end)]);
        json!({
            "rank": timeline.tracks[lane.track].name(),
            "name": timeline.lane_name(lane),
            "bars": numbers.collect::<Vec<_>>(),
        })
    });
    let memory = view.memory.iter().map(|curve| {
        let steps = curve.steps.iter().flat_map(|&(time, bytes)| [nanoseconds(time), bytes as u64]);
        json!({ "name": curve.name, "allocated": curve.allocated, "steps": steps.collect::<Vec<_>>() })
    });
    json!({
        "name": view.name,
        "lanes": lanes.collect::<Vec<_>>(),
        "critical": view.critical,
        "memory": memory.collect::<Vec<_>>(),
    })
}
