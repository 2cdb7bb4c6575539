//! Checks the hand-placed messages of scripts that ranks made apart, one script each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use partita_base::{ArrayType, DType};
use partita_ir::{Direction, Envelope, Source};
use serde::{Deserialize, Serialize};

use super::messages::Partners;

use super::{At, Checked, progress};
use crate::{Action, CheckedScript, InstructionId, MAX_TAG, Script, Statement};

/// The most messages of a cycle that its error lists.
const SHOWN: usize = 12;

/// The tag of the messages by which partners meet at a loop or a branch.
const MEETING: u32 = u32::MAX - 1;

/// All of one rank's script that matters to its peers: its edges and its messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    after: Vec<Vec<InstructionId>>,
    starts: BTreeMap<InstructionId, (Envelope, Source)>,
    /// The start that each wait ends.
    waits: BTreeMap<InstructionId, InstructionId>,
    /// The starts that stand for meetings.
    meetings: BTreeSet<InstructionId>,
    #[serde(skip)]
    partners: BTreeMap<usize, BTreeSet<usize>>,
}

/// One end of a message, and the line that placed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub rank: usize,
    pub envelope: Envelope,
    pub line: Source,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let End { rank, envelope, line } = self;
        match envelope.tag {
            MEETING => {
                write!(f, "rank {rank}'s loop or branch with rank {} ({line})", envelope.peer)
            }
            _ => write!(f, "rank {rank}'s {envelope} ({line})"),
        }
    }
}

/// Why the ranks' messages do not fit together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    #[error("{end} names a rank that does not exist: ranks go from 0 to {}", .size - 1)]
    BadRank { end: Box<End>, size: usize },
    #[error("{0} has a tag out of range: tags go from 0 to {MAX_TAG}")]
    BadTag(Box<End>),
    /// `nearest` is the other side's message that was most likely meant.
    #[error("{end} has no partner: {}", lack(.end, .nearest.as_deref()))]
    Unmatched { end: Box<End>, nearest: Option<Box<End>> },
    #[error("{send} meets {receive}, which has another shape or dtype")]
    Mismatch { send: Box<End>, receive: Box<End> },
    #[error(
        "{0} has no partner: ranks that exchange messages inside a loop or a branch must both have \
         it, and inside the same others"
    )]
    Unshared(Box<End>),
    /// Pairs of an end that is awaited and its partner, which starts only after the next pair's.
    #[error("the messages wait for each other in a cycle:{}", cycle(.0))]
    Cycle(Vec<[End; 2]>),
}

fn lack(End { rank, envelope, .. }: &End, nearest: Option<&End>) -> String {
    let wanted = if envelope.sends() { "receives nothing from" } else { "sends nothing to" };
    match nearest {
        Some(nearest) => format!("the nearest is {nearest}"),
        None => format!("rank {} {wanted} rank {rank}", envelope.peer),
    }
}

fn cycle(pairs: &[[End; 2]]) -> String {
    let line =
        |[end, partner]: &[End; 2]| format!("\n  {end} needs {partner}, which must wait for");
    let mut text: String = pairs.iter().take(SHOWN).map(line).collect();
    if pairs.len() > SHOWN {
        text += &format!("\n  a chain of {} more, which must wait for", pairs.len() - SHOWN);
    }
    text + " the first of these"
}

impl Outline {
    /// Of the script that `rank` runs alone. A loop counts as one round, and both sides of a branch
    /// count, which covers every run in which partners decide alike.
    pub fn of(checked: &CheckedScript, rank: usize) -> Outline {
        let (script, flow) = (checked.script(), checked.flow());
        let mut outline = Outline::default();
        for (plan, &line) in checked.plans().iter().zip(&flow.lines) {
            let envelopes = plan.plan.graph.tasks.iter().filter_map(|task| task.message.as_ref());
            for peer in envelopes.map(|envelope| envelope.peer).filter(|&peer| peer != rank) {
                for opener in flow.around(line) {
                    outline.partners.entry(opener).or_default().insert(peer);
                }
            }
        }
        // The latest instruction that stands for all before it.
        let mut gate = None;
        for (line, statement) in script.statements.iter().enumerate() {
            let first = outline.after.len();
            match statement {
                Statement::Run(stage) => outline.add_plan(&checked.plans()[*stage], gate),
                Statement::Assign(_) => {}
                Statement::While { .. } | Statement::If { .. } => {
                    outline.add_meeting(script, line, line, gate);
                }
                Statement::Else | Statement::End => {
                    let opener = flow.around(line).next().expect("the script was checked");
                    outline.add_meeting(script, opener, line, gate);
                }
            }
            if outline.after.len() > first && line + 1 < script.statements.len() {
                gate = Some(outline.add((first..outline.after.len()).map(InstructionId::new)));
            }
        }
        outline
    }

    fn add(&mut self, after: impl IntoIterator<Item = InstructionId>) -> InstructionId {
        self.after.push(after.into_iter().collect());
        InstructionId::new(self.after.len() - 1)
    }

    fn add_plan(&mut self, checked: &Checked, gate: Option<InstructionId>) {
        let (graph, first) = (&checked.plan.graph, self.after.len());
        if graph.tasks.iter().all(|task| task.message.is_none()) {
            return;
        }
        let moved = |id: &InstructionId| InstructionId::new(first + id.index());
        for instruction in &checked.plan.programs[0].instructions {
            let id = self.add(instruction.after.iter().map(moved).chain(gate));
            if let Some(task) = instruction.action.placed_message() {
                let task = &graph.tasks[task.index()];
                let envelope = task.message.as_deref().expect("the plan was checked").clone();
                self.starts.insert(id, (envelope, graph.sources[task.source.index()].clone()));
            } else if let Action::Wait(start) = &instruction.action
                && self.starts.contains_key(&moved(start))
            {
                self.waits.insert(id, moved(start));
            }
        }
    }

    /// Adds a message each way for each partner in the loop or branch that `line` is part of.
    fn add_meeting(
        &mut self,
        script: &Script,
        opener: usize,
        line: usize,
        gate: Option<InstructionId>,
    ) {
        let (Statement::While { source, .. } | Statement::If { source, .. }) =
            &script.statements[opener]
        else {
            unreachable!("only those have statements inside");
        };
        // Its length stands for the kind of statement, so that only alike ones pair up.
        let kind = match script.statements[line] {
            Statement::While { .. } => 1,
            Statement::If { .. } => 2,
            Statement::Else => 3,
            Statement::End | Statement::Run(_) | Statement::Assign(_) => 4,
        };
        for peer in self.partners(opener).collect::<Vec<_>>() {
            for direction in [Direction::Send, Direction::Receive] {
                let ty = ArrayType::new(DType::Bool, &[kind]);
                let start = self.add(gate);
                self.starts.insert(
                    start,
                    (Envelope { direction, peer, tag: MEETING, ty }, source.clone()),
                );
                self.meetings.insert(start);
                let wait = self.add([start]);
                self.waits.insert(wait, start);
            }
        }
    }

    /// The ranks with which the `While` or `If` at `line` exchanges messages. They must decide alike.
    pub fn partners(&self, line: usize) -> impl Iterator<Item = usize> {
        self.partners.get(&line).into_iter().flatten().copied()
    }

    /// The ends of its messages, if it is the outline of `rank`.
    pub fn ends(&self, rank: usize) -> impl Iterator<Item = End> {
        let placed = self.starts.keys().filter(|start| !self.meetings.contains(start));
        placed.map(move |&start| self.end((rank, start)))
    }

    /// Checks all that can be checked without the other ranks of a group of `size`.
    pub fn check_alone(&self, rank: usize, size: usize) -> Result<(), MessageError> {
        match self.ends(rank).find(|end| end.envelope.peer >= size || end.envelope.tag > MAX_TAG) {
            Some(end) if end.envelope.tag > MAX_TAG => Err(MessageError::BadTag(end.into())),
            Some(end) => Err(MessageError::BadRank { end: end.into(), size }),
            None => Ok(()),
        }
    }

    fn end(&self, (rank, start): At) -> End {
        let (envelope, line) = self.starts[&start].clone();
        End { rank, envelope, line }
    }
}

/// Proves that each message has one partner of its type, and that all ranks finish even if sends
/// never buffer. There is one outline for each rank.
pub fn check_together(outlines: &[Outline]) -> Result<(), MessageError> {
    for (rank, outline) in outlines.iter().enumerate() {
        outline.check_alone(rank, outlines.len())?;
    }
    let partners = pair(outlines)?;
    let start_of = |(rank, wait): At| Some((rank, *outlines[rank].waits.get(&wait)?));
    let sizes: Vec<usize> = outlines.iter().map(|outline| outline.after.len()).collect();
    let after = |(rank, id): At| &outlines[rank].after[id.index()][..];
    let Err(cycle) = progress::search(&sizes, &after, &|at| Some(partners[&start_of(at)?])) else {
        return Ok(());
    };
    let next = cycle.iter().cycle().skip(1);
    let crossings = cycle.iter().zip(next).filter_map(|(&wait, &next)| {
        let start = start_of(wait).filter(|start| partners[start] == next)?;
        Some([start, next].map(|at| outlines[at.0].end(at)))
    });
    Err(MessageError::Cycle(crossings.collect()))
}

fn pair(outlines: &[Outline]) -> Result<Partners, MessageError> {
    let end = |at: At| Box::new(outlines[at.0].end(at));
    // The sends and the receives of each sender, receiver and tag. Edges keep them in this order.
    let mut channels: BTreeMap<(usize, usize, u32), [Vec<At>; 2]> = BTreeMap::new();
    for (rank, outline) in outlines.iter().enumerate() {
        for (&id, &(Envelope { direction, peer, tag, .. }, _)) in &outline.starts {
            let channel = match direction {
                Direction::Send => &mut channels.entry((rank, peer, tag)).or_default()[0],
                Direction::Receive => &mut channels.entry((peer, rank, tag)).or_default()[1],
            };
            channel.push((rank, id));
        }
    }
    let spare = |sides: &[Vec<At>; 2], side: usize| sides[side].get(sides[1 - side].len()).copied();
    for sides in channels.iter().filter(|(key, _)| key.2 == MEETING).map(|(_, sides)| sides) {
        let kind = |&(rank, id): &At| &outlines[rank].starts[&id].0.ty;
        let unlike = sides[0].iter().zip(&sides[1]).find(|(own, other)| kind(own) != kind(other));
        if let Some(at) = unlike.map(|pair| *pair.0).or(spare(sides, 0)).or(spare(sides, 1)) {
            return Err(MessageError::Unshared(end(at)));
        }
    }
    let mut partners = Partners::default();
    for (&(from, to, _), sides) in &channels {
        for (&send, &receive) in sides[0].iter().zip(&sides[1]) {
            let ty = |(rank, id): At| &outlines[rank].starts[&id].0.ty;
            if ty(send) != ty(receive) {
                return Err(MessageError::Mismatch { send: end(send), receive: end(receive) });
            }
            partners.extend([(send, receive), (receive, send)]);
        }
        for (side, other) in [(0, 1), (1, 0)] {
            let Some(unmatched) = spare(sides, side) else { continue };
            let between = || channels.range((from, to, 0)..=(from, to, u32::MAX)).map(|c| c.1);
            let nearest = (between().find_map(|sides| spare(sides, other)))
                .or_else(|| sides[other].last().copied())
                .or_else(|| channels.values().find_map(|sides| spare(sides, other)));
            return Err(MessageError::Unmatched { end: end(unmatched), nearest: nearest.map(end) });
        }
    }
    Ok(partners)
}
