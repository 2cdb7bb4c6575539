//! The simulator's event loop.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cores::Cores;
use super::devices::DeviceState;
use super::exchanges;
use super::links::Links;
use super::{Breakdown, CoreTime, Costs, ModelCosts, Simulation, Stalled, Timing};
use crate::{
    Action, Boundary, BusCopy, ExchangeEnd, Instruction, InstructionId, Machine, Message, Mirrors,
    Program, Slot, TaskId, Way,
};

/// An instruction. Those of all ranks are numbered together, rank by rank.
#[derive(Clone, Default)]
struct Node {
    rank: usize,
    /// Edges, and for a wait also its transfer, that have yet to end.
    pending: usize,
    followers: SmallVec<[usize; 2]>,
    /// For the start of a transfer, the wait for it.
    wait: Option<usize>,
    /// For a wait, the seconds that a core must then spend on copying the message.
    copying: f64,
    /// Whether it starts a transfer over a bus that is not due.
    is_waived: bool,
    /// The instruction whose end let this one begin.
    cause: Option<usize>,
    time: CoreTime,
    /// Known for what occupies a core or a device.
    start: Option<f64>,
    core: Option<u32>,
    end: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Awake {
        rank: usize,
    },
    Arrival {
        wait: usize,
        cause: usize,
    },
    /// An instruction may end on one of the rank's cores. Nothing happens if it has been slowed.
    Check {
        rank: usize,
    },
    /// A device's task ends.
    Done {
        node: usize,
        device: usize,
    },
}

struct RankState {
    first: usize,
    cores: Cores,
    devices: Vec<DeviceState>,
    ready: BinaryHeap<Reverse<usize>>,
    last_ended: Option<usize>,
    next_check: Option<f64>,
}

/// Starts of transfers that lack their other end.
#[derive(Default)]
struct Channel {
    sends: VecDeque<usize>,
    receives: VecDeque<usize>,
}

pub(super) struct Engine<'a> {
    model: ModelCosts<'a>,
    programs: &'a [&'a Program],
    costs: &'a dyn Costs,
    nodes: Vec<Node>,
    ranks: Vec<RankState>,
    links: Links,
    /// When the link to other plans' ranks is free, inwards and outwards.
    outside: [f64; 2],
    channels: FxHashMap<(usize, usize, u32), Channel>,
    /// For each exchange, the starts that have come, and the longest that one of them packs for.
    exchanges: Vec<(Vec<usize>, f64)>,
    /// By the bits of their times, which order as the times do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    now: f64,
    /// Instructions that have ended now, whose followers have not yet been told.
    ended: Vec<usize>,
    /// Ranks on which something has happened now.
    stirred: Vec<usize>,
    result: Simulation,
}

impl<'a> Engine<'a> {
    pub(super) fn new(
        model: ModelCosts<'a>,
        boundary: &Boundary,
        programs: &'a [&'a Program],
        costs: &'a dyn Costs,
    ) -> Engine<'a> {
        let (mut nodes, mut ranks) = (Vec::<Node>::new(), Vec::new());
        for (rank, program) in programs.iter().enumerate() {
            let first = nodes.len();
            let mirrors = Mirrors::of(model.graph, boundary, program, rank);
            nodes.resize(first + program.instructions.len(), Node { rank, ..Node::default() });
            for (node, instruction) in (first..).zip(&program.instructions) {
                nodes[node].pending = instruction.after.len();
                nodes[node].is_waived = mirrors.waives(&boundary.lasting, &instruction.action);
                for earlier in &instruction.after {
                    nodes[first + earlier.index()].followers.push(node);
                }
                if let Action::Wait(start) = instruction.action
                    && program.gather_awaited_by(instruction).is_none()
                {
                    nodes[node].pending += 1;
                    nodes[first + start.index()].wait = Some(node);
                }
            }
            let cores = Cores::new(&model.topology.ranks[rank], program.cores);
            let ready = BinaryHeap::new();
            let devices = vec![DeviceState::default(); program.device_arenas.len()];
            ranks.push(RankState {
                first,
                cores,
                devices,
                ready,
                last_ended: None,
                next_check: None,
            });
        }
        let unplaced = Slot { machine: Machine::core(0, 0), start: 0.0, end: 0.0 };
        let slots = vec![unplaced; model.graph.tasks.len()];
        Engine {
            model,
            programs,
            costs,
            nodes,
            ranks,
            links: Links::new(model.topology),
            outside: [0.0; 2],
            channels: FxHashMap::default(),
            exchanges: vec![Default::default(); model.graph.exchanges.len()],
            events: BinaryHeap::new(),
            now: 0.0,
            ended: Vec::new(),
            stirred: Vec::new(),
            result: Simulation { slots, ..Simulation::default() },
        }
    }

    pub(super) fn run(mut self) -> Result<Simulation, Stalled> {
        for (rank, program) in self.programs.iter().enumerate() {
            let wake = self.costs.wake(rank);
            self.post(if program.cores > 1 { wake } else { 0.0 }, Event::Awake { rank });
        }
        while let Some(Reverse((time, event))) = self.events.pop() {
            self.now = f64::from_bits(time);
            if self.now.is_infinite() {
                return Ok(Simulation { makespan: self.now, ..self.result });
            }
            self.handle(event);
            // Cores choose only once all that ends at this time has ended.
            if self.events.peek().is_none_or(|Reverse((next, _))| *next != time) {
                while let Some(rank) = self.stirred.pop() {
                    self.dispatch(rank);
                }
            }
        }
        if let Some(node) = self.nodes.iter().position(|node| node.end.is_none()) {
            let rank = self.nodes[node].rank;
            let instruction = InstructionId::new(node - self.ranks[rank].first);
            return Err(Stalled { rank, instruction });
        }
        self.result.critical = self.critical_chain();
        self.result.timings = (0..self.programs.len()).map(|rank| self.timings(rank)).collect();
        Ok(self.result)
    }

    fn post(&mut self, time: f64, event: Event) {
        self.events.push(Reverse((time.to_bits(), event)));
    }

    fn action(&self, node: usize) -> &'a Action {
        let rank = self.nodes[node].rank;
        &self.programs[rank].instructions[node - self.ranks[rank].first].action
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Awake { rank } => {
                let first = self.ranks[rank].first;
                for node in first..first + self.programs[rank].instructions.len() {
                    if self.nodes[node].pending == 0 {
                        self.begin(node);
                    }
                }
                self.stirred.push(rank);
            }
            Event::Arrival { wait, cause } => self.satisfy(wait, cause),
            Event::Check { rank } => self.ranks[rank].cores.finish(self.now, &mut self.ended),
            Event::Done { node, device } => {
                self.ranks[self.nodes[node].rank].devices[device].is_busy = false;
                self.ended.push(node);
            }
        }
        let mut next = 0;
        while let Some(&node) = self.ended.get(next) {
            self.end(node);
            next += 1;
        }
        self.ended.clear();
    }

    fn end(&mut self, node: usize) {
        let rank = self.nodes[node].rank;
        self.nodes[node].end = Some(self.now);
        self.result.makespan = self.now;
        self.ranks[rank].last_ended = Some(node);
        if self.stirred.last() != Some(&rank) {
            self.stirred.push(rank);
        }
        if let Action::Compute { task, .. } | Action::Launch { task, .. } = self.action(node) {
            self.result.slots[task.index()].end = self.now;
        }
        for follower in std::mem::take(&mut self.nodes[node].followers) {
            self.satisfy(follower, node);
        }
    }

    fn satisfy(&mut self, node: usize, cause: usize) {
        self.nodes[node].pending -= 1;
        if self.nodes[node].pending == 0 {
            self.nodes[node].cause = Some(cause);
            self.begin(node);
        }
    }

    fn begin(&mut self, node: usize) {
        let rank = self.nodes[node].rank;
        match self.action(node) {
            Action::Compute { .. } | Action::Copy { .. } => {
                return self.ranks[rank].ready.push(Reverse(node));
            }
            Action::StartSend(message) => self.meet(node, message, rank, message.peer),
            Action::StartReceive(message) => self.meet(node, message, message.peer, rank),
            Action::Launch { device, .. } => {
                return self.ranks[rank].devices[*device].ready.push(Reverse(node));
            }
            Action::StartUpload(copy) => self.cross(node, copy, Way::Up),
            Action::StartDownload(copy) => self.cross(node, copy, Way::Down),
            Action::Wait(_) if self.nodes[node].copying > 0.0 => {
                self.stirred.push(rank);
                return self.ranks[rank].ready.push(Reverse(node));
            }
            Action::StartExchange(end) => self.join(node, end),
            Action::StartGather(_) | Action::Wait(_) => {}
        }
        self.ended.push(node);
    }

    /// Starts one end of a transfer, and the transfer itself if the other end is there.
    fn meet(&mut self, node: usize, message: &Message, from: usize, to: usize) {
        if let Some(task) = message.task {
            return self.meet_outside(node, task);
        }
        let rank = self.nodes[node].rank;
        let Channel { sends, receives } = self.channels.entry((from, to, message.tag)).or_default();
        let (own, others) = if rank == from { (sends, receives) } else { (receives, sends) };
        let Some(other) = others.pop_front() else { return own.push_back(node) };
        let array = self.programs[rank].buffers[message.buffer.index()].array;
        let time = self.costs.transfer(array, &message.region, from, to);
        let arrival = self.links.carry(from, to, time, self.now);
        self.result.messages += 1;
        self.result.bytes_sent += self.model.graph.bytes(array, &message.region);
        for wait in [self.nodes[node].wait, self.nodes[other].wait].into_iter().flatten() {
            let is_copied = self.nodes[wait].rank == to
                && arrival.is_finite()
                && self.costs.is_copied(from, to);
            let copying = if is_copied { time.occupancy } else { 0.0 };
            self.nodes[wait].copying = copying;
            self.post((arrival - copying).max(self.now), Event::Arrival { wait, cause: node });
        }
    }

    /// Starts one end of an exchange, and the exchange itself if that was the last.
    fn join(&mut self, node: usize, end: &ExchangeEnd) {
        let (graph, rank) = (self.model.graph, self.nodes[node].rank);
        let Some(number) = graph.tasks[end.task.index()].exchange else { return };
        let (exchange, (starts, packing)) =
            (&graph.exchanges[number as usize], &mut self.exchanges[number as usize]);
        let machine = Machine::core(rank, 0);
        self.result.slots[end.task.index()] = Slot { machine, start: self.now, end: self.now };
        if let Some(staging) = end.staging.map(|it| &self.programs[rank].buffers[it.index()]) {
            let cores = self.model.topology.ranks[rank].streams();
            let seconds = self.costs.copy(staging.array, &staging.region, rank).total();
            *packing = packing.max(seconds / cores.min(self.programs[rank].cores as f64));
        }
        starts.push(node);
        if starts.len() < exchange.team.size() {
            return;
        }
        let (starts, packing) = (std::mem::take(starts), *packing);
        let (arrival, elements) = exchanges::carry(exchange, self.costs, &mut self.links, self.now);
        self.result.messages += starts.len() * (starts.len() - 1);
        self.result.bytes_sent += elements * graph.arrays[exchange.staging.index()].ty.dtype.size();
        for start in starts {
            let Some(wait) = self.nodes[start].wait else { continue };
            self.post(arrival + packing, Event::Arrival { wait, cause: node });
        }
    }

    /// Starts a hand-placed message, whose peer is taken to be ready.
    fn meet_outside(&mut self, node: usize, task: TaskId) {
        let Some(envelope) = &self.model.graph.tasks[task.index()].message else { return };
        let (link, bytes) = (self.model.topology.local_link, envelope.ty.bytes());
        let free = &mut self.outside[usize::from(envelope.sends())];
        *free = free.max(self.now) + bytes as f64 / link.bandwidth;
        let arrival = *free + link.latency;
        self.result.messages += 1;
        self.result.bytes_sent += if envelope.sends() { bytes } else { 0 };
        let slot = &mut self.result.slots[task.index()];
        (slot.start, slot.end) = (self.now, self.now);
        if let Some(wait) = self.nodes[node].wait {
            self.post(arrival, Event::Arrival { wait, cause: node });
        }
    }

    /// Starts a transfer over a bus.
    fn cross(&mut self, node: usize, copy: &BusCopy, way: Way) {
        let rank = self.nodes[node].rank;
        let buffer = &self.programs[rank].buffers[copy.device.index()];
        let Some((device, wait)) = buffer.home.device().zip(self.nodes[node].wait) else { return };
        if self.nodes[node].is_waived {
            return self.post(self.now, Event::Arrival { wait, cause: node });
        }
        let time = self.costs.bus(buffer.array, &copy.region, (rank, device), way);
        let arrival = self.ranks[rank].devices[device].carry(way, time, self.now);
        self.post(arrival, Event::Arrival { wait, cause: node });
    }

    /// Hands ready instructions to a rank's idle devices.
    fn launch(&mut self, rank: usize) {
        for device in 0..self.ranks[rank].devices.len() {
            let Some(node) = self.ranks[rank].devices[device].take() else { continue };
            let Action::Launch { task, .. } = *self.action(node) else {
                unreachable!("only launches wait for a device")
            };
            let time = self.costs.launch(task, rank, device);
            self.nodes[node].start = Some(self.now);
            self.nodes[node].time = time;
            self.nodes[node].cause = self.ranks[rank].last_ended;
            let machine = Machine::device(rank, device);
            self.result.slots[task.index()] = Slot { machine, start: self.now, end: self.now };
            self.post(self.now + time.total(), Event::Done { node, device });
        }
    }

    /// Hands ready instructions to a rank's idle machines.
    fn dispatch(&mut self, rank: usize) {
        self.launch(rank);
        while self.ranks[rank].cores.has_idle()
            && let Some(Reverse(node)) = self.ranks[rank].ready.pop()
        {
            let (task, time, width) = match self.action(node) {
                Action::Compute { task, .. } => {
                    (Some(task), self.costs.task(*task, rank), self.model.width(*task, rank))
                }
                Action::Copy { from, region, .. } => {
                    let array = self.programs[rank].buffers[from.index()].array;
                    let width = crate::copy_width(
                        self.model.graph.bytes(array, region),
                        self.programs[rank].cores,
                    );
                    (None, self.costs.copy(array, region, rank).shared_by(width as f64), width)
                }
                Action::Wait(_) => {
                    let time =
                        CoreTime { overhead: self.nodes[node].copying, ..CoreTime::default() };
                    self.ranks[rank].cores.start(node, (time, 1), self.now);
                    // It may have had to wait for a core.
                    let last = self.ranks[rank].last_ended;
                    if last.is_some_and(|it| self.nodes[it].end == Some(self.now)) {
                        self.nodes[node].cause = last;
                    }
                    continue;
                }
                Action::StartSend(_)
                | Action::StartReceive(_)
                | Action::StartGather(_)
                | Action::StartExchange(_)
                | Action::Launch { .. }
                | Action::StartUpload(_)
                | Action::StartDownload(_) => {
                    unreachable!("starts and launches occupy no core")
                }
            };
            let core = self.ranks[rank].cores.start(node, (time, width), self.now);
            (self.nodes[node].start, self.nodes[node].core) = (Some(self.now), Some(core as u32));
            self.nodes[node].time = time;
            self.nodes[node].cause = self.ranks[rank].last_ended;
            if let Some(task) = task {
                let machine = Machine::core(rank, core);
                self.result.slots[task.index()] = Slot { machine, start: self.now, end: self.now };
            }
        }
        let check = self.ranks[rank].cores.settle(self.now);
        let posted = std::mem::replace(&mut self.ranks[rank].next_check, check);
        if let Some(time) = check.filter(|&time| Some(time) != posted || time == self.now) {
            self.post(time, Event::Check { rank });
        }
    }

    fn timings(&self, rank: usize) -> Vec<Timing> {
        let nodes = &self.nodes[self.ranks[rank].first..];
        let timing = |(instruction, node): (&Instruction, &Node)| {
            let start = match instruction.action {
                Action::Wait(start) => nodes[start.index()].end,
                _ => node.start.or(node.end),
            };
            Timing { core: node.core, start: start.unwrap_or(0.0), end: node.end.unwrap_or(0.0) }
        };
        self.programs[rank].instructions.iter().zip(nodes).map(timing).collect()
    }

    fn critical_chain(&self) -> Breakdown {
        let end = |node: usize| self.nodes[node].end.unwrap_or(0.0);
        let last = (0..self.nodes.len()).max_by(|&a, &b| end(a).total_cmp(&end(b)));
        let mut spent = Breakdown::default();
        for node in std::iter::successors(last, |&node| self.nodes[node].cause) {
            let Node { cause, time, .. } = self.nodes[node];
            let seconds = end(node) - cause.map_or(0.0, end);
            let rest = (seconds - time.total()).max(0.0);
            spent.arithmetic += time.arithmetic;
            spent.memory += time.memory;
            spent.overhead += time.overhead;
            match self.action(node) {
                Action::Wait(start) => {
                    let first = self.ranks[self.nodes[node].rank].first;
                    match self.action(first + start.index()).bus_copy() {
                        Some(_) => spent.bus += rest,
                        None => spent.messages += rest,
                    }
                }
                Action::StartSend(_)
                | Action::StartReceive(_)
                | Action::StartGather(_)
                | Action::StartExchange(_)
                | Action::Launch { .. }
                | Action::StartUpload(_)
                | Action::StartDownload(_) => spent.overhead += rest,
                Action::Compute { .. } | Action::Copy { .. } => {
                    let rank = self.nodes[node].rank;
                    let woke = cause.is_none() && self.programs[rank].cores > 1;
                    let wake = self.costs.wake(rank);
                    let waking = if woke { wake } else { 0.0 };
                    spent.overhead += waking;
                    spent.memory += (rest - waking).max(0.0);
                }
            }
        }
        spent
    }
}
