//! A plan's summary, in plain words.

use std::collections::BTreeMap;

use partita_plan::Breakdown;

use crate::Compiled;
use crate::place::Trial;

impl Compiled {
    /// What a call will cost, where the time goes and what limits it.
    pub fn explain(&self) -> String {
        let mut lines = vec![
            ("Time", self.time()),
            ("Machines", self.machines()),
            ("Memory", self.memory()),
            ("Traffic", self.traffic()),
        ];
        lines.extend(self.bottleneck().map(|text| ("Bottleneck", text)));
        lines.extend(self.restraint().map(|text| ("Note", text)));
        let costliest = self.costliest_lines().into_iter().enumerate();
        lines.extend(costliest.map(|(i, text)| (if i == 0 { "Costliest" } else { "" }, text)));
        let lines = lines.iter().map(|(label, text)| format!("{label:<12}{text}"));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn time(&self) -> String {
        let (makespan, bound) = (seconds(self.makespan()), seconds(self.lower_bound()));
        format!("{makespan} predicted; the lower bound for these tasks is {bound}")
    }

    fn machines(&self) -> String {
        let Trial { method, tasks, ranks, cores, .. } = self.forecast.chosen;
        let topology = &self.plan().topology;
        let mut used = format!("{cores} of {}", count(topology.machines().len(), "core"));
        if topology.ranks.len() > 1 {
            used += &format!(" on {ranks} of {} ranks", topology.ranks.len());
        }
        match tasks {
            0 | 1 => format!("{} on {used}", count(tasks, "task")),
            _ => format!("{tasks} tasks on {used}, placed {method}"),
        }
    }

    fn memory(&self) -> String {
        let peaks = self.checked.peak_memory();
        match peaks.iter().enumerate().rev().max_by_key(|(_, peak)| **peak) {
            Some((rank, &peak)) if peaks.len() > 1 => {
                format!("{} on rank {rank}, which needs the most, besides inputs", bytes(peak))
            }
            _ => format!("{}, besides inputs", bytes(peaks.iter().sum())),
        }
    }

    fn traffic(&self) -> String {
        match self.forecast.messages {
            0 => "no messages".into(),
            messages => format!("{} in {}", bytes(self.bytes_sent()), count(messages, "message")),
        }
    }

    fn busy_seconds(&self) -> f64 {
        self.placement().slots.iter().map(|slot| slot.end - slot.start).sum()
    }

    fn bottleneck(&self) -> Option<String> {
        let Breakdown { arithmetic, memory, messages, overhead, bus } = self.forecast.critical;
        let causes = [
            ("arithmetic", arithmetic),
            ("memory bandwidth", memory),
            ("messages between ranks", messages),
            ("transfers to and from devices", bus),
            ("the overhead of starting tasks and kernels", overhead),
        ];
        let (cause, spent) = causes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (makespan, cores) = (self.makespan(), self.forecast.chosen.cores);
        let mut text = format!("{cause}, {} of the time", percent(spent / makespan));
        let idle = 1.0 - self.busy_seconds() / (makespan * cores as f64);
        if cores > 1 && idle > 0.25 {
            text += &format!("; cores wait for one another {} of the time", percent(idle));
        }
        (spent > 0.0).then_some(text)
    }

    /// Why the plan leaves cores or ranks unused.
    fn restraint(&self) -> Option<String> {
        let (topology, chosen) = (&self.plan().topology, self.forecast.chosen);
        let (unit, used): (_, fn(&Trial) -> usize) = match chosen {
            Trial { cores: 1, .. } if topology.machines().len() > 1 => ("core", |t| t.cores),
            Trial { ranks: 1, .. } if topology.ranks.len() > 1 => ("rank", |t| t.ranks),
            _ => return None,
        };
        let trials = &self.forecast.trials;
        let wider = trials.iter().filter(|trial| used(trial) > 1);
        let reason = match wider.min_by(|a, b| a.makespan.total_cmp(&b.makespan)) {
            Some(trial) => format!(
                "the best plan on more would take {} on {}, as {} costs more than it saves",
                seconds(trial.makespan),
                count(used(trial), unit),
                if trial.ranks > 1 { "sending messages" } else { "sharing out the work" },
            ),
            None if trials.iter().all(|trial| trial.tasks <= 1) => {
                "the work is too small to be worth dividing, or cannot be divided".into()
            }
            None => format!("no task would end sooner on another {unit}"),
        };
        Some(format!("stays on one {unit}: {reason}"))
    }

    /// The three lines of the user's program whose tasks take the most time.
    fn costliest_lines(&self) -> Vec<String> {
        let graph = &self.plan().graph;
        let mut lines = BTreeMap::<_, (f64, Vec<&str>)>::new();
        for (task, slot) in graph.tasks.iter().zip(&self.placement().slots) {
            let (spent, operations) = lines.entry(task.source).or_default();
            *spent += slot.end - slot.start;
            for operation in task.operations.iter() {
                if operations.len() < 4 && !operations.contains(&operation.as_str()) {
                    operations.push(operation);
                }
            }
        }
        let mut lines: Vec<_> = lines.into_iter().filter(|line| line.1.0 > 0.0).collect();
        lines.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        let busy = self.busy_seconds();
        let described = lines.into_iter().take(3).filter_map(|(source, (spent, operations))| {
            let source = graph.sources.get(source.index())?;
            Some(format!("{:<5}{source} ({})", percent(spent / busy), operations.join(", ")))
        });
        described.collect()
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Three digits, with the largest of `units` that leaves at least 1. Each is `step` times the last.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

pub(crate) fn seconds(seconds: f64) -> String {
    scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"])
}

pub(crate) fn bytes(bytes: usize) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}
