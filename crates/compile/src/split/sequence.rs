//! Places the starts and waits of transfers among the tasks, and gives each message its tag.

use partita_plan::Slot;
use rustc_hash::FxHashMap;

use super::Job;
use super::draft::task_at;
use super::gathers::Sharing;
use super::route::{Routes, Transfer};

/// Transfers are given this many times their predicted duration before memory depends on them.
pub(super) const CAUTION: f64 = 2.0;
/// A box for a wide task, or a batch of indices, takes memory at most so many such tasks ahead. The links
/// are busy for most of their run, so caution alone would have every box arrive at the start.
const MOST_LEAD: f64 = 2.0;

/// Something that a rank does. A number by itself names a transfer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Compute {
        position: usize,
    },
    StartSend(usize),
    StartReceive(usize),
    WaitSend(usize),
    WaitReceive(usize),
    /// The start and the wait of one collective of a sharing.
    Gather {
        sharing: usize,
        phase: usize,
        collective: usize,
    },
    /// These name a transfer over a bus, and are added later.
    StartCrossing(usize),
    WaitCrossing(usize),
}

/// When a transfer is planned to pass each of its stages, in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Times {
    /// The sender has the elements.
    pub ready: f64,
    /// The receiver must have room for them.
    pub posted: f64,
    /// Both ends can count on being done.
    pub done: f64,
}

pub(super) struct Timetable {
    /// For each rank, its part of the global sequence.
    pub events: Vec<Vec<Event>>,
    /// One for each transfer.
    pub times: Vec<Times>,
    /// One for each transfer.
    pub tags: Vec<u32>,
}

/// What happens at one position, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Send,
    Receive,
    Wait,
    Gather,
    Compute,
}

/// A place in the global sequence: a position, a phase, and two numbers that break ties.
type Place = (usize, Phase, usize, usize);

pub(super) fn sequence(job: Job<'_>, Routes { transfers, sharings }: &Routes) -> Timetable {
    let free_tags = job.free_tags(sharings.len());
    let tasks = job.placement.order.len();
    let times = plan_times(job, transfers);
    let mut latest = f64::NEG_INFINITY;
    let clock: Vec<f64> = (0..tasks)
        .map(|position| {
            latest = latest.max(job.slot(position).start);
            latest
        })
        .collect();
    let position_at = |time: f64| clock.partition_point(|&start| start < time);

    let mut sends: Vec<Place> = Vec::with_capacity(transfers.len());
    let (mut receives, mut waits) = (Vec::new(), Vec::new());
    for (index, (transfer, times)) in transfers.iter().zip(&times).enumerate() {
        let send = match transfer.relay_of {
            Some(relay) => (waits[relay], Phase::Wait, relay, index),
            None => (transfer.producer.map_or(0, |position| position + 1), Phase::Send, index, 0),
        };
        let send = send.max((transfer.not_before, Phase::Send, index, 0));
        let wait = transfer.consumer.unwrap_or_else(|| position_at(times.done).max(send.0));
        sends.push(send);
        receives.push(position_at(times.posted).max(send.0).min(wait));
        waits.push(wait);
    }

    let mut by_send: Vec<usize> = (0..transfers.len()).collect();
    by_send.sort_unstable_by_key(|&index| sends[index]);
    let mut channels: FxHashMap<(usize, usize), Vec<usize>> = FxHashMap::default();
    for &index in &by_send {
        channels.entry((transfers[index].from, transfers[index].to)).or_default().push(index);
    }
    let mut tags = vec![0; transfers.len()];
    for channel in channels.values() {
        for (turn, &index) in channel.iter().enumerate().rev() {
            tags[index] = (turn % free_tags) as u32;
            // Messages that share a tag must be received in the order in which they are sent.
            if let Some(&next) = channel.get(turn + free_tags) {
                receives[index] = receives[index].min(receives[next]);
            }
        }
    }

    let mut placed: Vec<Vec<(Place, Event)>> = vec![Vec::new(); job.topology.ranks.len()];
    for position in 0..tasks {
        let place = (job.beginning(position), Phase::Compute, 0, 0);
        placed[job.slot(position).machine.rank].push((place, Event::Compute { position }));
    }
    for (turn, &index) in by_send.iter().enumerate() {
        let Transfer { from, to, .. } = transfers[index];
        let receive = (receives[index], Phase::Receive, turn, 0);
        let wait = (waits[index], Phase::Wait, index, 0);
        placed[from]
            .extend([(sends[index], Event::StartSend(index)), (wait, Event::WaitSend(index))]);
        placed[to]
            .extend([(receive, Event::StartReceive(index)), (wait, Event::WaitReceive(index))]);
    }
    for (sharing, Sharing { position, phases, .. }) in sharings.iter().enumerate() {
        for (phase, collectives) in phases.iter().enumerate() {
            for (collective, it) in collectives.iter().enumerate() {
                let place = (*position, Phase::Gather, sharing, phase);
                let event = Event::Gather { sharing, phase, collective };
                it.team.ranks().for_each(|rank| placed[rank].push((place, event)));
            }
        }
    }
    let in_order = |mut events: Vec<(Place, Event)>| {
        events.sort_unstable();
        events.into_iter().map(|(_, event)| event).collect()
    };
    Timetable { events: placed.into_iter().map(in_order).collect(), times, tags }
}

/// Queues the transfers on their ranks' links: those for outputs forwards from their producers,
/// and those for tasks backwards from their consumers. So a receive takes memory only as early as
/// a slow link would need, and a delivered output gives its memory back.
fn plan_times(job: Job<'_>, transfers: &[Transfer]) -> Vec<Times> {
    let ranks = job.topology.ranks.len();
    let mut times: Vec<Times> = Vec::with_capacity(transfers.len());
    let (mut outgoing, mut incoming) = (vec![0.0_f64; ranks], vec![0.0_f64; ranks]);
    for transfer in transfers {
        let produced = transfer.producer.map_or(0.0, |position| job.slot(position).end);
        let ready = transfer.relay_of.map_or(produced, |relay| times[relay].done);
        times.push(if let Some(consumer) = transfer.consumer {
            // One task of slack lets the next tile arrive while this one is in use.
            let slot = job.slot(consumer);
            Times { ready, posted: slot.start - (slot.end - slot.start), done: slot.start }
        } else {
            let start = ready.max(outgoing[transfer.from]).max(incoming[transfer.to]);
            let done = start + CAUTION * transfer.seconds;
            (outgoing[transfer.from], incoming[transfer.to]) = (done, done);
            Times { ready, posted: ready, done }
        });
    }

    outgoing.fill(f64::INFINITY);
    incoming.fill(f64::INFINITY);
    for (index, transfer) in transfers.iter().enumerate().rev() {
        let Some(consumer) = transfer.consumer else { continue };
        let due = times[index].posted.min(outgoing[transfer.from]).min(incoming[transfer.to]);
        let mut start = due - CAUTION * transfer.seconds;
        let task = task_at(job, consumer);
        if task.width > 1
            || task.steps().any(|it| job.graph.kernels[it.kernel.index()].piece().is_some())
        {
            let Slot { start: needed, end, .. } = job.slot(consumer);
            start = start.max(needed - MOST_LEAD * (end - needed).max(transfer.seconds));
        }
        (outgoing[transfer.from], incoming[transfer.to]) = (start, start);
        times[index].posted = start.max(transfer.producer.map_or(0.0, |at| job.slot(at).end));
        if let Some(relay) = transfer.relay_of {
            times[relay].posted = times[relay].posted.min(start);
        }
    }
    times
}
