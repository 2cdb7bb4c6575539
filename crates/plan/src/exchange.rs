//! A collective in which each member gives one band of a box, and takes a band that crosses all of those.
//!
//! A plan has one instruction for each member, and so grows with the ranks and not with their pairs. Only
//! the rank that runs it spells out its messages.

use partita_base::{Region, Span};
use serde::{Deserialize, Serialize};

use crate::{
    Action, ArrayId, Buffer, BufferId, Home, Instruction, InstructionId, MAX_TAG, Message, Program,
    TaskGraph, TaskId, Team, Topology,
};

/// Each member has a task with no body, which reads what it gives and writes what it takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub team: Team,
    pub region: Region,
    /// They make up the box, in order.
    pub given: Bands,
    /// They may overlap.
    pub taken: Bands,
    /// An array of one axis, in which blocks with gaps are packed.
    pub staging: ArrayId,
}

/// One span of an axis for each member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bands {
    pub axis: usize,
    pub spans: Vec<Span>,
    /// Of all the spans together.
    pub length: usize,
}

/// One member's end of an [`Exchange`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeEnd {
    pub task: TaskId,
    /// For what it gives, and for what it takes.
    pub buffers: [BufferId; 2],
    pub staging: Option<BufferId>,
}

impl Bands {
    pub fn new(axis: usize, spans: Vec<Span>) -> Bands {
        let length = spans.iter().map(|span| span.len()).fold(0, usize::saturating_add);
        Bands { axis, spans, length }
    }

    /// Whether each of them cuts one gapless run out of `part`, as that lies in `buffer`.
    fn are_runs(&self, part: &Region, buffer: &Region) -> bool {
        part[..self.axis].iter().all(|span| span.len() == 1)
            && part[self.axis + 1..] == buffer[self.axis + 1..]
    }
}

impl Exchange {
    /// The most that a plan has. Each takes a tag from the other messages.
    pub const MOST: usize = 8192;

    pub fn tag(number: u32) -> u32 {
        MAX_TAG - number
    }

    /// What the member at `place` gives, and what it takes.
    pub fn boxes(&self, place: usize) -> [Region; 2] {
        [&self.given, &self.taken].map(|bands| self.region.with(bands.axis, bands.spans[place]))
    }

    /// The elements that each pair of a given and a taken index stands for.
    pub fn unit(&self) -> usize {
        let [given, taken] = [&self.given, &self.taken].map(|it| self.region[it.axis].len());
        self.region.elements() / given / taken
    }

    /// The elements that a member packs and unpacks, if its boxes lie in these `buffers`.
    pub fn staged(&self, place: usize, buffers: [&Region; 2]) -> [usize; 2] {
        let (boxes, crossing) = (self.boxes(place), [&self.taken, &self.given]);
        [0, 1].map(|side| {
            let (own, others) = (&boxes[side], crossing[side]);
            let across = own.elements() / own[others.axis].len();
            let is_packed = !others.are_runs(own, buffers[side]);
            if is_packed { across.saturating_mul(others.length) } else { 0 }
        })
    }

    /// A rough time, for steering memory.
    pub fn seconds(&self, graph: &TaskGraph, topology: &Topology) -> f64 {
        let size = self.team.size();
        let link = topology.link(self.team.rank_at(0), self.team.rank_at(size - 1));
        link.latency + (graph.bytes(self.staging, &self.region) / size) as f64 / link.bandwidth
    }
}

impl TaskGraph {
    /// The exchange that `task` takes part in.
    pub fn exchange_of(&self, task: TaskId) -> Option<&Exchange> {
        Some(&self.exchanges[self.tasks[task.index()].exchange? as usize])
    }
}

impl Program {
    /// Appends the copies and messages of an exchange, and gives those that end it.
    pub(crate) fn spell_out_exchange(
        &mut self,
        graph: &TaskGraph,
        rank: usize,
        (start, end): (InstructionId, &ExchangeEnd),
    ) -> Vec<InstructionId> {
        let number = graph.tasks[end.task.index()].exchange.expect("the plan was checked");
        let exchange = &graph.exchanges[number as usize];
        let (size, place) = (exchange.team.size(), exchange.team.place_of(rank).expect("a member"));
        let (boxes, [from, to]) = (exchange.boxes(place), end.buffers);
        let staged = exchange.staged(place, end.buffers.map(|it| &self.buffers[it.index()].region));
        let mut free = match end.staging.map(|it| self.buffers[it.index()].home) {
            Some(Home::Arena { offset }) => offset,
            _ => 0,
        };
        let mut stage = |buffers: &mut Vec<Buffer>, side: usize, region: &Region| {
            let array = buffers[end.buffers[side].index()].array;
            (staged[side] > 0).then(|| {
                let home = Home::Arena { offset: free };
                free += graph.bytes(array, region);
                buffers.push(Buffer { array, region: region.clone(), home });
                BufferId::new(buffers.len() - 1)
            })
        };
        let mut push = |action, after| {
            self.instructions.push(Instruction { action, after: vec![after] });
            InstructionId::new(self.instructions.len() - 1)
        };
        let message = |buffer, region: &Region, other: usize| {
            let (peer, tag) = (exchange.team.rank_at(other), Exchange::tag(number));
            Message { buffer, region: region.clone(), peer, tag, task: None }
        };
        let mut last = Vec::with_capacity(2 * size);
        // Each member begins with its neighbour, so that no rank is sent to by all at once.
        for distance in 1..size {
            let taker = (place + distance) % size;
            let region = boxes[0].with(exchange.taken.axis, exchange.taken.spans[taker]);
            let packed = stage(&mut self.buffers, 0, &region);
            let send = Action::StartSend(message(packed.unwrap_or(from), &region, taker));
            let ready = packed.map_or(start, |to| push(Action::Copy { from, to, region }, start));
            let send = push(send, ready);
            last.push(push(Action::Wait(send), send));

            let giver = (place + size - distance) % size;
            let region = boxes[1].with(exchange.given.axis, exchange.given.spans[giver]);
            let packed = stage(&mut self.buffers, 1, &region);
            let receive = Action::StartReceive(message(packed.unwrap_or(to), &region, giver));
            let receive = push(receive, start);
            let arrival = push(Action::Wait(receive), receive);
            let unpack = |from| push(Action::Copy { from, to, region }, arrival);
            last.push(packed.map_or(arrival, unpack));
        }
        let region = boxes[0].with(exchange.taken.axis, exchange.taken.spans[place]);
        last.push(push(Action::Copy { from, to, region }, start));
        last
    }

    /// The program of `rank` with the messages of all its collectives, as the runtime takes it.
    #[doc(hidden)]
    pub fn spelled_out(&self, graph: &TaskGraph, rank: usize) -> std::borrow::Cow<'_, Program> {
        let mut program = self.with_gathers_spelled_out(rank);
        for (index, instruction) in self.instructions.iter().enumerate() {
            if let Action::Wait(start) = instruction.action
                && let Action::StartExchange(end) = &self.instructions[start.index()].action
            {
                let last = program.to_mut().spell_out_exchange(graph, rank, (start, end));
                program.to_mut().instructions[index].after.extend(last);
            }
        }
        program
    }
}
