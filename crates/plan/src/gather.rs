//! A collective in which several ranks each give one band of a box, and all end with the whole box.
//!
//! The checker treats it as one step. The simulator and the runtime both spell it out as the messages of
//! Bruck's algorithm: in round `r`, each rank passes all that it has to the one `2^r` places before it.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use partita_base::{Region, Span};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Action, BufferId, Instruction, InstructionId, Message, Program};

/// Ranks in ascending order. Evenly spaced ones take the room of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Team(Vec<Stride>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stride {
    first: usize,
    step: usize,
    count: usize,
}

impl Team {
    /// `ranks` must ascend.
    pub fn of(ranks: impl IntoIterator<Item = usize>) -> Team {
        let mut strides: Vec<Stride> = Vec::new();
        for rank in ranks {
            match strides.last_mut() {
                Some(last) if last.count == 1 => (last.step, last.count) = (rank - last.first, 2),
                Some(last) if rank == last.first + last.count * last.step => last.count += 1,
                _ => strides.push(Stride { first: rank, step: 1, count: 1 }),
            }
        }
        Team(strides)
    }

    /// Whether its ranks ascend, and are all below `ranks`. The other methods rely on that.
    pub(crate) fn is_among(&self, ranks: usize) -> bool {
        let end = self.0.iter().try_fold(0, |next, it| {
            let last = it.count.checked_sub(1)?.checked_mul(it.step)?.checked_add(it.first)?;
            (it.first >= next && it.step > 0 && last < ranks).then(|| last + 1)
        });
        end.is_some()
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|it| it.count).sum()
    }

    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|it| (0..it.count).map(|at| it.first + at * it.step))
    }

    pub(crate) fn rank_at(&self, mut place: usize) -> usize {
        for stride in &self.0 {
            match place.checked_sub(stride.count) {
                Some(beyond) => place = beyond,
                None => return stride.first + place * stride.step,
            }
        }
        unreachable!("a place is below the size")
    }

    /// How many members come before `rank`, if it is one.
    pub fn place_of(&self, rank: usize) -> Option<usize> {
        let mut before = 0;
        self.0.iter().find_map(|it| {
            let distance = rank.checked_sub(it.first).filter(|far| far % it.step == 0);
            let place = distance.map(|far| far / it.step).filter(|&at| at < it.count);
            before += it.count;
            Some(before - it.count + place?)
        })
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slice = |&Stride { first, step, count }: &Stride| {
            format!("{first}:{}:{step}", first + (count - 1) * step + 1)
        };
        write!(f, "[{}]", self.0.iter().map(slice).collect::<Vec<_>>().join(", "))
    }
}

/// One member's end of the collective. All members' ends differ only in their buffers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gather {
    pub buffer: BufferId,
    /// One gapless run of the buffer, of two elements or more.
    pub region: Region,
    pub team: Team,
    /// The first so many members give a [band](bands) each. With one it is a broadcast.
    pub givers: usize,
    /// No other message of a member has this tag or the next.
    pub tag: u32,
}

/// Some neighbours among the `count` bands that `region` is cut into along its first long axis.
pub fn bands(region: &Region, count: usize, wanted: Range<usize>) -> Region {
    let axis = region.iter().position(|span| span.len() > 1).unwrap_or(0);
    let span = region[axis];
    let border = |at: usize| {
        span.start + (at.min(count) as u128 * span.len() as u128 / count as u128) as usize
    };
    region.with(axis, Span::new(border(wanted.start), border(wanted.end)))
}

impl Gather {
    /// How many tags it takes. Bands that wrap round the end of the box are two messages.
    pub const TAGS: u32 = 2;

    /// What `rank` gives. It may be empty.
    pub fn band_of(&self, rank: usize) -> Region {
        let place = self.team.place_of(rank).expect("it is a member");
        bands(&self.region, self.givers, place..place + 1)
    }

    /// The messages that carry `count` bands from the `first` on, to or from the member at a place.
    fn messages(&self, first: usize, count: usize, peer: usize) -> SmallVec<[Message; 2]> {
        let (size, buffer) = (self.team.size(), self.buffer);
        let (first, peer) = (first % size, self.team.rank_at(peer % size));
        let runs = [first..first + count, 0..(first + count).saturating_sub(size)];
        let regions = runs.map(|run| bands(&self.region, self.givers, run));
        let tagged = regions.into_iter().zip(self.tag..).filter(|(region, _)| !region.is_empty());
        tagged.map(|(region, tag)| Message { buffer, region, peer, tag, task: None }).collect()
    }

    /// Appends the messages of `rank`, each as a start and then its wait.
    fn spell_out(&self, rank: usize, start: InstructionId, list: &mut Vec<Instruction>) {
        let (size, place) = (self.team.size(), self.team.place_of(rank).expect("it is a member"));
        let mut push = |action, after| {
            let id = InstructionId::new(list.len());
            let wait = Instruction { action: Action::Wait(id), after: vec![id] };
            list.extend([Instruction { action, after }, wait]);
            InstructionId::new(id.index() + 1)
        };
        let mut arrivals: Vec<(usize, InstructionId)> = Vec::new();
        for distance in (0..usize::BITS).map(|round| 1 << round).take_while(|&it| it < size) {
            let count = distance.min(size - distance);
            for message in self.messages(place + distance, count, place + distance) {
                arrivals.push((distance, push(Action::StartReceive(message), vec![start])));
            }
            let needed = arrivals.iter().filter(|it| it.0 < count).map(|it| it.1);
            let after: Vec<_> = needed.chain([start]).collect();
            for message in self.messages(place, count, place + size - distance) {
                push(Action::StartSend(message), after.clone());
            }
        }
    }
}

impl Program {
    /// The program of `rank`, with the messages of its gathers after its last instruction.
    ///
    /// The start of a gather then only releases those, and its wait only follows them.
    pub(crate) fn with_gathers_spelled_out(&self, rank: usize) -> Cow<'_, Program> {
        let mut program = Cow::Borrowed(self);
        for (index, instruction) in self.instructions.iter().enumerate() {
            let Some((start, gather)) = self.gather_awaited_by(instruction) else { continue };
            let list = &mut program.to_mut().instructions;
            let first = list.len();
            gather.spell_out(rank, start, list);
            let waits = (first + 1..list.len()).step_by(2).map(InstructionId::new);
            list[index].after.extend(waits);
        }
        program
    }

    /// The gather that `instruction` waits for, and its start.
    #[doc(hidden)]
    pub fn gather_awaited_by(&self, instruction: &Instruction) -> Option<(InstructionId, &Gather)> {
        let Action::Wait(start) = instruction.action else { return None };
        match &self.instructions[start.index()].action {
            Action::StartGather(gather) => Some((start, gather)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_team_knows_its_places() {
        let ranks = [1, 2, 3, 7, 11, 15, 16, 40];
        let team = Team::of(ranks);
        assert_eq!((team.size(), team.0.len()), (8, 3));
        assert!(team.ranks().eq(ranks) && team.is_among(41) && !team.is_among(40));
        for rank in 0..50 {
            assert_eq!(team.place_of(rank), ranks.iter().position(|&it| it == rank));
        }
        assert!((0..8).map(|place| team.rank_at(place)).eq(ranks));
    }

    /// Plays the messages, of which none may leave before its elements have come, or come twice.
    #[test]
    fn every_member_gets_each_element_once_even_if_no_send_buffers() {
        let shapes = (2..34).flat_map(|size| [1, 2, size / 2, size].map(|givers| (size, givers)));
        for ((size, givers), length) in shapes.flat_map(|it| [2, 7, 100].map(|len| (it, len))) {
            let (region, team) = (Region::whole(&[length]), Team::of(0..size));
            let gather = Gather { buffer: BufferId(0), region, team, givers, tag: 0 };
            let elements = |region: &Region| region[0].start..region[0].end;
            let mut held: Vec<Vec<_>> =
                (0..size).map(|rank| elements(&gather.band_of(rank)).collect()).collect();
            let mut lists = vec![Vec::new(); size];
            for (rank, list) in lists.iter_mut().enumerate() {
                gather.spell_out(rank, InstructionId(u32::MAX), list);
                assert!(list.len() <= 8 * (size.ilog2() as usize + 1));
            }
            let mut open: Vec<_> =
                (0..size).flat_map(|it| (0..lists[it].len()).map(move |at| (it, at))).collect();
            while !open.is_empty() {
                let ready = open.iter().find_map(|&(rank, at)| {
                    let Instruction { action: Action::StartSend(send), after } = &lists[rank][at]
                    else {
                        return None;
                    };
                    let is_free = after.iter().all(|it| !open.contains(&(rank, it.index())));
                    is_free.then_some((rank, at, send))
                });
                let (rank, at, send) = ready.expect("no deadlock");
                let receive = Action::StartReceive(Message { peer: rank, ..send.clone() });
                let other = lists[send.peer].iter().position(|it| it.action == receive).unwrap();
                assert!(elements(&send.region).all(|it| held[rank].contains(&it)));
                held[send.peer].extend(elements(&send.region));
                open.retain(|it| ![(rank, at), (send.peer, other)].contains(&(it.0, it.1 & !1)));
            }
            for mut elements in held {
                elements.sort_unstable();
                assert!(elements.into_iter().eq(0..length));
            }
        }
    }
}
