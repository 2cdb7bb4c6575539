//! Finds an order in which all ranks finish, or a cycle that stops them.

use super::messages::Partners;
use super::{At, CheckError, Site};
use crate::{Action, InstructionId, Plan};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Unseen,
    Waiting,
    Done,
}

/// Every instruction of every rank, each after all that it waits for. Both waits of a transfer
/// need both of its starts, as they do when sends never buffer.
pub fn interleaving(plan: &Plan, partners: &Partners) -> Result<Vec<At>, CheckError> {
    let prerequisite = |(rank, id): At, nth: usize| {
        let instruction = &plan.programs[rank].instructions[id.index()];
        match (nth.checked_sub(instruction.after.len()), &instruction.action) {
            (None, _) => Some((rank, instruction.after[nth])),
            (Some(0), Action::Wait(start)) => Some(partners[&(rank, *start)]),
            (Some(_), _) => None,
        }
    };
    let sizes = plan.programs.iter().map(|program| program.instructions.len());
    let mut marks: Vec<Vec<Mark>> = sizes.clone().map(|size| vec![Mark::Unseen; size]).collect();
    let mut order = Vec::new();
    // Each entry waits for the next, and counts the prerequisites that it has looked at.
    let mut chain: Vec<(At, usize)> = Vec::new();
    let of_rank = |(rank, size)| (0..size).map(move |index| (rank, InstructionId::new(index)));
    for root in sizes.enumerate().flat_map(of_rank) {
        let mut next = Some(root);
        loop {
            if let Some(at @ (rank, id)) = next {
                match marks[rank][id.index()] {
                    Mark::Done => {}
                    Mark::Unseen => {
                        marks[rank][id.index()] = Mark::Waiting;
                        chain.push((at, 0));
                    }
                    Mark::Waiting => {
                        let cycle = chain.iter().skip_while(|(other, _)| *other != at);
                        let sites = cycle.map(|&(at, _)| Site::new(plan, at));
                        return Err(CheckError::Deadlock(sites.collect()));
                    }
                }
            }
            let Some((at, seen)) = chain.last_mut() else { break };
            next = prerequisite(*at, *seen);
            *seen += 1;
            if next.is_none() {
                marks[at.0][at.1.index()] = Mark::Done;
                order.push(*at);
                chain.pop();
            }
        }
    }
    Ok(order)
}
