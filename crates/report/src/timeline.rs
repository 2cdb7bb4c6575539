//! A stage as bars in lanes, which the page and the trace both draw.

use std::collections::VecDeque;

use partita_base::Region;
use partita_compile::{Compiled, bytes};
use partita_ir::{Source, SourceId};
use partita_plan::Timing;
use partita_plan::{Action, BufferId, Instruction, Program, TaskGraph, TaskId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::memory::Curve;
use super::{Stage, critical, memory};

/// Each pass carries a rank's delay at least one message further.
const ALIGNING_PASSES: usize = 32;

/// One rank's program.
pub(crate) struct Track<'a> {
    pub rank: usize,
    pub compiled: &'a Compiled,
    /// Its position among the programs of `compiled`.
    pub index: usize,
    pub program: &'a Program,
}

/// An instruction: its track, and its position there.
pub(crate) type At = (usize, usize);

/// What a bar occupies on its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Resource {
    Core(u32),
    Device(usize, Class),
    Link(Class),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lane {
    pub track: usize,
    pub resource: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Class {
    Task,
    Copy,
    Send,
    Receive,
    Upload,
    Download,
}

impl Class {
    /// Transfers take no core, and may overlap in their lane.
    pub(crate) fn is_transfer(self) -> bool {
        !matches!(self, Class::Task | Class::Copy)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Class::Task => "task",
            Class::Copy => "copy",
            Class::Send => "send",
            Class::Receive => "receive",
            Class::Upload => "upload",
            Class::Download => "download",
        }
    }
}

/// What alike bars share.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Kind<'a> {
    pub class: Class,
    operations: &'a [String],
    pub source: Option<&'a Source>,
}

impl Kind<'_> {
    pub(crate) fn name(&self) -> String {
        match self.operations {
            [] => self.class.name().into(),
            operations => operations.join(", "),
        }
    }
}

/// A task, a copy, or one end of a transfer, for which its wait stands.
pub(crate) struct Item {
    pub at: At,
    pub kind: usize,
    pub task: Option<TaskId>,
    /// The box that it writes, or what it moves.
    pub note: String,
    /// The item at the other end of a message.
    pub partner: Option<usize>,
    device: Option<usize>,
    /// For a transfer, the instruction that starts it.
    pub start: Option<usize>,
}

pub(crate) struct Bar {
    pub item: usize,
    pub lane: Lane,
    pub start: f64,
    pub end: f64,
}

/// The items as they were planned, or as they ran.
pub(crate) struct View {
    pub name: &'static str,
    /// By lane, and then by start.
    pub bars: Vec<Bar>,
    /// The items of the critical path, from first to last.
    pub critical: Vec<usize>,
    pub memory: Vec<Curve>,
}

pub(crate) struct Timeline<'a> {
    pub tracks: Vec<Track<'a>>,
    pub kinds: Vec<Kind<'a>>,
    pub items: Vec<Item>,
    /// For each instruction, its item. Starts have none.
    pub item_at: Vec<Vec<Option<usize>>>,
    pub views: Vec<View>,
}

impl<'a> Timeline<'a> {
    pub(crate) fn of(stage: &'a Stage) -> Timeline<'a> {
        let tracks = stage.plans.iter().flat_map(|(first, compiled)| {
            let programs = compiled.plan().programs.iter().enumerate();
            programs.map(move |(index, program)| Track {
                rank: first + index,
                compiled,
                index,
                program,
            })
        });
        let (kinds, items, item_at, views) = Default::default();
        let mut timeline = Timeline { tracks: tracks.collect(), kinds, items, item_at, views };
        timeline.list_items();
        timeline.pair_messages();
        let planned =
            timeline.tracks.iter().map(|track| &track.compiled.timings()[track.index][..]);
        let planned = timeline.view("Planned", &planned.collect::<Vec<_>>());
        let measured = stage.run.as_ref().filter(|run| run.rounds > 0).map(|run| {
            let times = timeline.tracks.iter().map(|track| &run.timings[track.rank][..]);
            let times = timeline.aligned(&times.collect::<Vec<_>>());
            timeline.view("Measured", &times.iter().map(Vec::as_slice).collect::<Vec<_>>())
        });
        timeline.views = std::iter::once(planned).chain(measured).collect();
        timeline
    }

    pub(crate) fn instruction(&self, (track, position): At) -> &'a Instruction {
        &self.tracks[track].program.instructions[position]
    }

    pub(crate) fn lane_name(&self, lane: Lane) -> String {
        match lane.resource {
            Resource::Core(core) => format!("core {core}"),
            Resource::Device(device, Class::Task) => format!("device {device}"),
            Resource::Device(device, class) => format!("device {device} {}s", class.name()),
            Resource::Link(class) => format!("{}s", class.name()),
        }
    }

    fn list_items(&mut self) {
        let mut numbers = FxHashMap::default();
        for (track, own) in self.tracks.iter().enumerate() {
            let item_at = (0..own.program.instructions.len()).map(|position| {
                let (kind, mut item) = own.describe((track, position))?;
                item.kind = *numbers.entry(kind).or_insert_with_key(|kind| {
                    self.kinds.push(kind.clone());
                    self.kinds.len() - 1
                });
                self.items.push(item);
                Some(self.items.len() - 1)
            });
            self.item_at.push(item_at.collect());
        }
    }

    /// Messages with one sender, receiver and tag match in the order of their starts.
    fn pair_messages(&mut self) {
        let mut by_start: Vec<_> = (0..self.items.len()).collect();
        by_start.sort_by_key(|&item| self.items[item].start);
        let mut channels = FxHashMap::<_, [VecDeque<usize>; 2]>::default();
        for item in by_start {
            let Item { at: (track, _), start: Some(start), .. } = self.items[item] else {
                continue;
            };
            let rank = self.tracks[track].rank;
            let (channel, end) = match &self.instruction((track, start)).action {
                Action::StartSend(message) => ((rank, message.peer, message.tag), 0),
                Action::StartReceive(message) => ((message.peer, rank, message.tag), 1),
                _ => continue,
            };
            let ends = channels.entry(channel).or_default();
            match ends[1 - end].pop_front() {
                Some(other) => {
                    self.items[item].partner = Some(other);
                    self.items[other].partner = Some(item);
                }
                None => ends[end].push_back(item),
            }
        }
    }

    /// The start of the transfer at the other end of `item`.
    pub(crate) fn partner_start(&self, item: &Item) -> Option<At> {
        let partner = &self.items[item.partner?];
        Some((partner.at.0, partner.start?))
    }

    /// Each rank counts from its own start. This moves late starters on, just so far that no
    /// message arrives before it is sent.
    fn aligned(&self, times: &[&[Timing]]) -> Vec<Vec<Timing>> {
        let received = self.items.iter().filter(|it| self.kinds[it.kind].class == Class::Receive);
        let leads = received.filter_map(|item| {
            let ((from, start), (to, wait)) = (self.partner_start(item)?, item.at);
            Some((from, to, times[from].get(start)?.start - times[to].get(wait)?.end))
        });
        let (leads, mut delays): (Vec<_>, _) = (leads.collect(), vec![0.0_f64; times.len()]);
        for _ in 0..times.len().min(ALIGNING_PASSES) {
            for &(from, to, lead) in &leads {
                delays[to] = delays[to].max(delays[from] + lead);
            }
        }
        let delayed = times.iter().zip(delays).map(|(times, delay)| {
            let delayed =
                |it: &Timing| Timing { start: it.start + delay, end: it.end + delay, ..*it };
            times.iter().map(delayed).collect()
        });
        delayed.collect()
    }

    /// `times` has a list for each track, which is empty if nothing is known of it.
    fn view(&self, name: &'static str, times: &[&[Timing]]) -> View {
        let time = |(track, position): At| times[track].get(position);
        let bars = self.items.iter().enumerate().filter_map(|(index, item)| {
            let (&Timing { core, mut start, end }, track) = (time(item.at)?, item.at.0);
            let class = self.kinds[item.kind].class;
            if let Some(own) = item.start {
                // A message moves once both ends have started, unless it was buffered.
                let other = self.partner_start(item).and_then(time).map(|other| other.start);
                start = time((track, own))?
                    .start
                    .max(other.filter(|&it| it <= end || class == Class::Receive).unwrap_or(0.0));
            }
            let resource = match item.device {
                Some(device) => Resource::Device(device, class),
                None if class.is_transfer() => Resource::Link(class),
                None => Resource::Core(core.unwrap_or(0)),
            };
            Some(Bar { item: index, lane: Lane { track, resource }, start: start.min(end), end })
        });
        let mut bars: Vec<_> = bars.collect();
        bars.sort_by(|a, b| a.lane.cmp(&b.lane).then(a.start.total_cmp(&b.start)));
        let known = self.tracks.iter().zip(times).filter(|(_, times)| !times.is_empty());
        let memory = known.flat_map(|(track, times)| memory::curves(track, times)).collect();
        View { name, critical: critical::path(self, &bars, times), bars, memory }
    }
}

impl<'a> Track<'a> {
    pub(crate) fn graph(&self) -> &'a TaskGraph {
        &self.compiled.plan().graph
    }

    pub(crate) fn name(&self) -> String {
        format!("rank {}", self.rank)
    }

    pub(crate) fn bytes(&self, buffer: BufferId, region: &Region) -> usize {
        let array = self.program.buffers[buffer.index()].array;
        region.elements() * self.graph().arrays[array.index()].ty.dtype.size()
    }

    fn describe(&self, at: At) -> Option<(Kind<'a>, Item)> {
        let (graph, instructions) = (self.graph(), &self.program.instructions);
        let line = |source: SourceId| graph.sources.get(source.index());
        let blank = Item {
            at,
            kind: 0,
            task: None,
            note: String::new(),
            partner: None,
            device: None,
            start: None,
        };
        let running = |id: TaskId| {
            let task = &graph.tasks[id.index()];
            let written = task.accesses.iter().find(|access| access.mode.writes());
            let note = written.map(|access| format!("writes {}{}", access.array, access.region));
            let (operations, source) = (&task.operations[..], line(task.source));
            (Kind { class: Class::Task, operations, source }, note.unwrap_or_default())
        };
        let moving = |class, buffer: BufferId, region: &Region, task: Option<TaskId>| {
            let array = self.program.buffers[buffer.index()].array;
            let origin = graph.arrays[array.index()].source;
            let source = line(task.map_or(origin, |task| graph.tasks[task.index()].source));
            let note = format!("{} of {array}{region}", bytes(self.bytes(buffer, region)));
            (Kind { class, operations: &[], source }, note)
        };
        let ((kind, note), task, device, start) = match &instructions[at.1].action {
            Action::Compute { task, .. } => (running(*task), Some(*task), None, None),
            Action::Launch { task, device, .. } => {
                (running(*task), Some(*task), Some(*device), None)
            }
            Action::Copy { from, region, .. } => {
                (moving(Class::Copy, *from, region, None), None, None, None)
            }
            Action::StartSend(_)
            | Action::StartReceive(_)
            | Action::StartGather(_)
            | Action::StartExchange(_)
            | Action::StartUpload(_)
            | Action::StartDownload(_) => return None,
            Action::Wait(start) => {
                let message = |class, way, it: &partita_plan::Message| {
                    let (kind, note) = moving(class, it.buffer, &it.region, it.task);
                    ((kind, format!("{note} {way} rank {}", it.peer)), it.task, None)
                };
                let bus = |class, it: &partita_plan::BusCopy| {
                    let device = self.program.buffers[it.device.index()].home.device();
                    (moving(class, it.host, &it.region, None), None, device)
                };
                let (described, task, device) = match &instructions[start.index()].action {
                    Action::StartSend(it) => message(Class::Send, "to", it),
                    Action::StartReceive(it) => message(Class::Receive, "from", it),
                    Action::StartGather(it) => {
                        let (kind, note) = moving(Class::Receive, it.buffer, &it.region, None);
                        (
                            (kind, format!("{note} gathered among {} ranks", it.team.size())),
                            None,
                            None,
                        )
                    }
                    Action::StartExchange(it) => {
                        let taken = &graph.tasks[it.task.index()].accesses[1].region;
                        let (kind, note) =
                            moving(Class::Receive, it.buffers[1], taken, Some(it.task));
                        let ranks = graph.exchange_of(it.task).map_or(0, |it| it.team.size());
                        let note = format!("{note} exchanged among {ranks} ranks");
                        ((kind, note), Some(it.task), None)
                    }
                    Action::StartUpload(it) => bus(Class::Upload, it),
                    Action::StartDownload(it) => bus(Class::Download, it),
                    _ => unreachable!("a checked wait has a start"),
                };
                (described, task, device, Some(start.index()))
            }
        };
        Some((kind, Item { task, note, device, start, ..blank }))
    }
}
