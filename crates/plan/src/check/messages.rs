//! Pairs each send with the receive that the transport will give it.

use rustc_hash::FxHashMap;

use super::precedence::Precedence;
use super::{At, Budget, CheckError, Part, Site};
use crate::{Action, InstructionId, Message, Plan};

/// For the start of each send the start of its receive, and the other way round.
pub(super) type Partners = FxHashMap<At, At>;

/// The sending rank, the receiving rank and the tag.
type Channel = (usize, usize, u32);

/// One side of a message, which is the `turn`th on its channel.
struct End<'a> {
    channel: Channel,
    turn: usize,
    at: At,
    message: &'a Message,
}

pub(super) fn pair(plan: &Plan, budget: &Budget) -> Result<Partners, CheckError> {
    let [sends, receives] = ends(plan, budget)?;
    let site = |end: &End| Site::new(plan, end.at);
    let array = |end: &End| plan.programs[end.at.0].buffers[end.message.buffer.index()].array;
    let mut open: FxHashMap<(Channel, usize), &End> =
        receives.iter().map(|receive| ((receive.channel, receive.turn), receive)).collect();
    let mut partners = Partners::default();
    for send in &sends {
        let Message { peer, tag, ref region, .. } = *send.message;
        let Some(receive) = open.remove(&(send.channel, send.turn)) else {
            return Err(CheckError::UnmatchedSend { site: site(send), peer, tag });
        };
        if array(send) != array(receive) || *region != receive.message.region {
            return Err(CheckError::MismatchedMessage {
                send: site(send),
                sent: Part::boxed(array(send), region),
                receive: site(receive),
                received: Part::boxed(array(receive), &receive.message.region),
            });
        }
        partners.extend([(send.at, receive.at), (receive.at, send.at)]);
    }
    if let Some(receive) = open.into_values().min_by_key(|receive| receive.at) {
        let Message { peer, tag, .. } = *receive.message;
        return Err(CheckError::UnmatchedReceive { site: site(receive), peer, tag });
    }
    Ok(partners)
}

/// All sends and all receives, once edges are known to fix the turns on each channel.
fn ends<'a>(plan: &'a Plan, budget: &Budget) -> Result<[Vec<End<'a>>; 2], CheckError> {
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for (rank, program) in plan.programs.iter().enumerate() {
        let mut precedence = Precedence::new(program, budget);
        let mut latest: FxHashMap<(Channel, bool), (InstructionId, usize)> = FxHashMap::default();
        for (index, instruction) in program.instructions.iter().enumerate() {
            let (message, channel, list) = match &instruction.action {
                Action::StartSend(send) => (send, (rank, send.peer, send.tag), &mut sends),
                Action::StartReceive(receive) => {
                    (receive, (receive.peer, rank, receive.tag), &mut receives)
                }
                Action::Compute { .. }
                | Action::Copy { .. }
                | Action::StartGather(_)
                | Action::StartExchange(_)
                | Action::Wait(_)
                | Action::Launch { .. }
                | Action::StartUpload(_)
                | Action::StartDownload(_) => continue,
            };
            let id = InstructionId::new(index);
            let key = (channel, matches!(instruction.action, Action::StartSend(_)));
            let mut turn = 0;
            if let Some(&(previous, previous_turn)) = latest.get(&key) {
                precedence.focus(id);
                if !precedence.proves(previous)? {
                    let [first, second] = [previous, id].map(|id| Site::new(plan, (rank, id)));
                    return Err(CheckError::UnorderedMessages { first, second });
                }
                turn = previous_turn + 1;
            }
            latest.insert(key, (id, turn));
            if message.task.is_none() {
                list.push(End { channel, turn, at: (rank, id), message });
            }
        }
    }
    Ok([sends, receives])
}
