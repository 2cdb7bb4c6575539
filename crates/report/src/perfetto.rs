//! The report as trace events in JSON, which Perfetto and Chromium's tracing page open.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::Report;
use super::timeline::{Timeline, View};

/// Each rank is two processes, planned and measured, and each lane is a thread.
#[derive(Default)]
struct Trace {
    events: Vec<String>,
    processes: FxHashMap<String, usize>,
    threads: FxHashMap<(usize, String), usize>,
}

impl Report {
    /// A trace for Perfetto. Stages follow each other, with one round of each loop.
    pub fn perfetto(&self) -> String {
        let (mut trace, mut offset) = (Trace::default(), 0.0);
        for (index, stage) in self.stages.iter().enumerate() {
            let timeline = Timeline::of(stage);
            timeline.views.iter().for_each(|view| trace.add(&timeline, view, index, offset));
            let bars = timeline.views.iter().flat_map(|view| &view.bars);
            offset += bars.map(|bar| bar.end).fold(0.0, f64::max);
        }
        format!("{{\"traceEvents\":[\n{}\n]}}\n", trace.events.join(",\n"))
    }
}

impl Trace {
    fn push(&mut self, event: Value) {
        self.events.push(event.to_string());
    }

    fn process(&mut self, name: String) -> usize {
        let next = self.processes.len() + 1;
        let pid = *self.processes.entry(name.clone()).or_insert(next);
        if pid == next {
            self.push(
                json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}),
            );
        }
        pid
    }

    fn thread(&mut self, pid: usize, name: String) -> usize {
        // Perfetto takes a thread that has a process's number for that process's main one.
        let next = (1 << 20) + self.threads.len();
        let tid = *self.threads.entry((pid, name.clone())).or_insert(next);
        if tid == next {
            let args = json!({ "name": name });
            self.push(
                json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args}),
            );
        }
        tid
    }

    fn add(&mut self, timeline: &Timeline, view: &View, stage: usize, offset: f64) {
        // Whole nanoseconds keep bars that touch from seeming to overlap.
        let nanoseconds = |seconds: f64| ((offset + seconds) * 1e9).round();
        let process = |name: &str| format!("{} {name}", view.name);
        let critical: FxHashSet<_> = view.critical.iter().collect();
        for bars in view.bars.chunk_by(|a, b| a.lane == b.lane) {
            let pid = self.process(process(&timeline.tracks[bars[0].lane.track].name()));
            let tid = self.thread(pid, timeline.lane_name(bars[0].lane));
            for bar in bars {
                let item = &timeline.items[bar.item];
                let kind = &timeline.kinds[item.kind];
                let (start, end) = (nanoseconds(bar.start), nanoseconds(bar.end));
                let mut event = json!({
                    "name": kind.name(), "cat": kind.class, "pid": pid, "tid": tid, "ts": start / 1e3,
                    "args": {
                        "line": kind.source.map(ToString::to_string),
                        "task": item.task.map(|task| task.index()),
                        "data": item.note,
                        "stage": stage + 1,
                        "critical": critical.contains(&bar.item),
                    },
                });
                if kind.class.is_transfer() {
                    // Only asynchronous events may overlap.
                    event["id2"] = json!({ "local": format!("{:#x}", self.events.len()) });
                    event["ph"] = "b".into();
                    self.push(event.clone());
                    (event["ph"], event["ts"], event["args"]) =
                        ("e".into(), (end / 1e3).into(), json!({}));
                } else {
                    (event["ph"], event["dur"]) = ("X".into(), ((end - start) / 1e3).into());
                }
                self.push(event);
            }
        }
        for curve in &view.memory {
            let pid = self.process(process(&curve.name));
            for &(time, bytes) in &curve.steps {
                let (ts, args) = (nanoseconds(time) / 1e3, json!({ "bytes": bytes }));
                self.push(json!({"ph": "C", "name": "memory", "pid": pid, "ts": ts, "args": args}));
            }
        }
    }
}
