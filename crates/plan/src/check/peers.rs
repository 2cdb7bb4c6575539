//! Checks the hand-placed messages of plans that ranks made apart, one plan each.

use std::collections::BTreeMap;

use partita_ir::{Direction, Envelope, Source};
use serde::{Deserialize, Serialize};

use super::messages::Partners;

use super::{At, Checked, progress};
use crate::{Action, InstructionId, MAX_TAG};

/// The most messages of a cycle that its error lists.
const SHOWN: usize = 12;

/// All of one rank's program that matters to its peers: its edges and its messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    after: Vec<Vec<InstructionId>>,
    starts: BTreeMap<InstructionId, (Envelope, Source)>,
    /// The start that each wait ends.
    waits: BTreeMap<InstructionId, InstructionId>,
}

/// One end of a message, and the line that placed it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {rank}'s {envelope} ({line})")]
pub struct End {
    pub rank: usize,
    pub envelope: Envelope,
    pub line: Source,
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
    pub fn of(checked: &Checked) -> Outline {
        let (graph, program) = (&checked.plan.graph, &checked.plan.programs[0]);
        let (after, starts, waits) = Default::default();
        let mut outline = Outline { after, starts, waits };
        for (index, instruction) in program.instructions.iter().enumerate() {
            let id = InstructionId::new(index);
            outline.after.push(instruction.after.clone());
            if let Some(task) = instruction.action.placed_message() {
                let task = &graph.tasks[task.index()];
                let envelope = task.message.as_deref().expect("the plan was checked").clone();
                outline.starts.insert(id, (envelope, graph.sources[task.source.index()].clone()));
            } else if let Action::Wait(start) = instruction.action
                && outline.starts.contains_key(&start)
            {
                outline.waits.insert(id, start);
            }
        }
        outline
    }

    /// The ends of its messages, if it is the outline of `rank`.
    pub fn ends(&self, rank: usize) -> impl Iterator<Item = End> {
        self.starts.keys().map(move |&start| self.end((rank, start)))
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
