//! A plan's summary, in plain words.

use std::collections::BTreeMap;

use partita_plan::{Breakdown, Mirrors, Way};

use crate::compiled::Compiled;
use crate::place::Trial;
use crate::tile::FILE_SLOWDOWN;
use crate::units::{bytes, seconds};

impl Compiled {
    /// What a call will cost, where the time goes and what limits it.
    pub fn explain(&self) -> String {
        let lines =
            self.explanation().into_iter().map(|(label, text)| format!("{label:<12}{text}"));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The lines of [`Compiled::explain`], each as a label and a text.
    #[doc(hidden)]
    pub fn explanation(&self) -> Vec<(&'static str, String)> {
        let mut lines = vec![
            ("Time", self.time()),
            ("Machines", self.machines()),
            ("Memory", self.memory()),
            ("Traffic", self.traffic()),
        ];
        lines.extend(self.pieces().map(|text| ("Pieces", text)));
        lines.extend(self.devices().map(|text| ("Devices", text)));
        if let Some((cause, remedy)) = self.bottleneck() {
            lines.extend([("Bottleneck", cause), ("Remedy", remedy.into())]);
        }
        lines.extend(self.restraint().map(|text| ("Note", text)));
        let costliest = self.costliest_lines().into_iter().enumerate();
        lines.extend(costliest.map(|(i, text)| (if i == 0 { "Costliest" } else { "" }, text)));
        lines
    }

    fn time(&self) -> String {
        let (makespan, bound) = (seconds(self.makespan()), seconds(self.lower_bound()));
        format!("{makespan} predicted; the lower bound for these tasks is {bound}")
    }

    fn machines(&self) -> String {
        let Trial { method, tasks, ranks, cores, devices, .. } = self.forecast.chosen;
        let topology = &self.plan().topology;
        let mut used = format!("{cores} of {}", count(topology.cores().len(), "core"));
        if topology.has_devices() {
            used += &format!(" and {devices} of {}", count(topology.devices().count(), "device"));
        }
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

    /// How the largest array that stays on the ranks is cut.
    fn pieces(&self) -> Option<String> {
        let plan = self.plan();
        let ends =
            plan.graph.inputs.iter().chain(&plan.graph.outputs).zip(plan.boundary.locations());
        let spread = ends.filter_map(|(array, location)| {
            Some((&plan.graph.arrays[array.index()].ty, location.distribution()?))
        });
        let (ty, grid) = spread.max_by_key(|(ty, _)| ty.bytes())?;
        Some(format!("{ty} stays on its ranks, in {grid}"))
    }

    /// What the devices do, or why they do nothing.
    fn devices(&self) -> Option<String> {
        let plan = self.plan();
        plan.topology.devices().next()?;
        let launches = plan.launches().count();
        if launches == 0 {
            let trials = self.forecast.trials.iter().filter(|trial| trial.devices > 0);
            return Some(match trials.map(|trial| trial.makespan).min_by(f64::total_cmp) {
                Some(best) => format!(
                    "idle: the best plan that uses one takes {}, which is no clear gain",
                    seconds(best)
                ),
                None => "idle: no task can run on one and end sooner".into(),
            });
        }
        let (mut carried, mut spared) = ([0, 0], 0);
        for (rank, program) in plan.programs.iter().enumerate() {
            let mirrors = Mirrors::of(&plan.graph, &plan.boundary, program, rank);
            for action in program.instructions.iter().map(|it| &it.action) {
                let Some((way, copy)) = action.bus_copy() else { continue };
                let array = program.buffers[copy.host.index()].array;
                let total: &mut usize = match mirrors.waives(&plan.boundary.lasting, action) {
                    true => &mut spared,
                    false => &mut carried[usize::from(way == Way::Down)],
                };
                *total = total.saturating_add(plan.graph.bytes(array, &copy.region));
            }
        }
        let need = |machine: partita_plan::Machine| {
            let (rank, device) = (machine.rank, machine.device.unwrap_or_default());
            plan.programs[rank].device_arenas[device] + plan.device_scratch(rank, device)
        };
        let most = plan.topology.devices().map(|(machine, _)| need(machine)).max()?;
        let ([up, down], tasks) = (carried.map(bytes), count(launches, "task"));
        let kept = (spared > 0).then(|| format!(", and kept arrays spare {} more", bytes(spared)));
        let (most, kept) = (bytes(most), kept.unwrap_or_default());
        Some(format!("run {tasks} in at most {most} each; {up} go up and {down} down{kept}"))
    }

    fn busy_seconds(&self) -> f64 {
        let tasks = self.plan().graph.tasks.iter().zip(&self.placement().slots);
        tasks.map(|(task, slot)| (slot.end - slot.start) * task.width as f64).sum()
    }

    /// What most of the time goes to, and what would shorten it.
    fn bottleneck(&self) -> Option<(String, &'static str)> {
        let Breakdown { arithmetic, memory, messages, bus, overhead } = self.forecast.critical;
        let Trial { makespan, cores, devices, .. } = self.forecast.chosen;
        let machines = cores.saturating_add(devices);
        let idle = 1.0 - self.busy_seconds() / (makespan * machines as f64);
        let computing = match machines > 1 && idle > 0.5 {
            _ if devices > 0 => ("arithmetic", "faster devices, or float32"),
            true => ("arithmetic in tasks that need each other", "faster cores; more would idle"),
            false if self.restraint().is_some() => ("arithmetic", "faster cores"),
            false => ("arithmetic", "more or faster cores"),
        };
        let moving = match self.is_mostly_files() {
            true => ("reading and writing files", "fewer passes over them, or a narrower dtype"),
            false => ("memory bandwidth", "more hosts, or a narrower dtype; not more cores"),
        };
        let sending = match self.is_mostly_latency() {
            true => {
                ("the latency of messages between ranks", "fewer ranks, or more work in a call")
            }
            false => (
                "the size of messages between ranks",
                "a faster link, or inputs and results that stay on their ranks",
            ),
        };
        let starting = ("the overhead of starting tasks and kernels", "more work in a call");
        let crossing = ("copies to and from devices", "more work on the device for each byte");
        let causes = [
            (computing, arithmetic),
            (moving, memory),
            (sending, messages),
            (crossing, bus),
            (starting, overhead),
        ];
        let ((cause, remedy), spent) = causes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let mut text = format!("{cause}, {} of the time", percent(spent / makespan));
        if machines > 1 && idle > 0.25 {
            let who = if devices > 0 { "machines" } else { "cores" };
            text += &format!("; {who} wait for one another {} of the time", percent(idle));
        }
        (spent > 0.0).then_some((text, remedy))
    }

    /// Whether files, which are priced as slow memory, account for most of the memory's time.
    fn is_mostly_files(&self) -> bool {
        let graph = &self.plan().graph;
        let priced = graph.tasks.iter().flat_map(|task| &task.accesses).map(|access| {
            let array = &graph.arrays[access.array.index()];
            let bytes = access.region.elements() as f64 * array.ty.dtype.size() as f64;
            let slowdown = FILE_SLOWDOWN[usize::from(access.mode.writes())];
            if array.role.is_file() { bytes * slowdown } else { 0.0 }
        });
        2.0 * priced.sum::<f64>() > graph.tasks.iter().map(|task| task.work.memory_bytes).sum()
    }

    /// Whether a message of the mean size takes longer to set out than to cross the slowest link.
    fn is_mostly_latency(&self) -> bool {
        let topology = &self.plan().topology;
        let links = (0..topology.ranks.len()).map(|rank| topology.link(0, rank));
        let mean = self.bytes_sent() as f64 / self.forecast.messages.max(1) as f64;
        let slowest = links.min_by(|a, b| a.bandwidth.total_cmp(&b.bandwidth));
        slowest.is_some_and(|link| link.latency > mean / link.bandwidth)
    }

    /// Why the plan leaves cores or ranks unused.
    fn restraint(&self) -> Option<String> {
        let (topology, chosen) = (&self.plan().topology, self.forecast.chosen);
        let (unit, used): (_, fn(&Trial) -> usize) = match chosen {
            Trial { devices: 1.., .. } => return None,
            Trial { cores: 1, .. } if topology.cores().len() > 1 => ("core", |t| t.cores),
            Trial { ranks: 1, .. } if topology.ranks.len() > 1 => ("rank", |t| t.ranks),
            _ => return None,
        };
        let trials = &self.forecast.trials;
        let wider = trials.iter().filter(|trial| used(trial) > 1 && trial.devices == 0);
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
            None => format!(
                "no task would end sooner on another {unit}, or such a plan would be too large"
            ),
        };
        Some(format!("stays on one {unit}: {reason}"))
    }

    /// The three lines of the user's program whose tasks take the most time.
    fn costliest_lines(&self) -> Vec<String> {
        let graph = &self.plan().graph;
        let mut lines = BTreeMap::<_, (f64, Vec<&str>)>::new();
        for (task, slot) in graph.tasks.iter().zip(&self.placement().slots) {
            let (spent, operations) = lines.entry(task.source).or_default();
            *spent += (slot.end - slot.start) * task.width as f64;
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
