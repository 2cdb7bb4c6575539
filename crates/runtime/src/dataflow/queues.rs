//! A queue of ready instructions for each core, from which the others steal, and the cores' sleep.
//!
//! A lock-free queue knows no priority. So a core moves what is posted to it into a heap of its own,
//! and also onto a shelf where thieves find it. Of the two copies, the one that is claimed first runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize, fence};
use std::thread::Thread;

use crossbeam_deque::{Injector, Steal};
use crossbeam_utils::CachePadded;
use partita_comm::Communicator;

use super::{Slot, Ticket};

// The states of a core, which is in none of them until its thread has come.
const BUSY: u8 = 1;
const SEARCHING: u8 = 2;
const ASLEEP: u8 = 3;

#[derive(Default)]
struct Desk {
    inbox: Injector<Ticket>,
    shelf: Injector<Ticket>,
    state: AtomicU8,
    thread: OnceLock<Thread>,
}

pub(super) struct Queues {
    desks: Vec<Desk>,
    sleepers: CachePadded<AtomicUsize>,
    /// If there is one, core 0 sleeps by driving its transfers.
    communicator: Option<Communicator>,
}

fn pop(queue: &Injector<Ticket>) -> Option<Ticket> {
    std::iter::repeat_with(|| queue.steal()).find(|it| !it.is_retry()).and_then(Steal::success)
}

impl Queues {
    pub(super) fn new(cores: usize, communicator: Option<Communicator>) -> Queues {
        let desks = (0..cores).map(|_| Desk::default()).collect();
        Queues { desks, sleepers: Default::default(), communicator }
    }

    /// Gives a ready instruction to its home, and wakes that core or else another.
    pub(super) fn post(&self, ticket: Ticket) {
        self.desks[ticket.home as usize].inbox.push(ticket);
        if self.has_sleepers() && !self.rouse(ticket.home as usize) {
            self.wake(1);
        }
    }

    pub(super) fn wake(&self, most: usize) {
        if most > 0 && self.has_sleepers() {
            (0..self.desks.len()).filter(|&core| self.rouse(core)).take(most).for_each(drop);
        }
    }

    /// Either this sees a core that falls asleep, or that core sees what was done before this.
    fn has_sleepers(&self) -> bool {
        fence(SeqCst);
        self.sleepers.load(Relaxed) > 0
    }

    /// Says whether `core` was asleep.
    fn rouse(&self, core: usize) -> bool {
        let was_asleep = self.end_sleep(core);
        match &self.communicator {
            _ if !was_asleep => {}
            Some(communicator) if core == 0 => communicator.wake(),
            _ => self.desks[core].thread.get().expect("it has sat down").unpark(),
        }
        was_asleep
    }

    fn end_sleep(&self, core: usize) -> bool {
        let state = &self.desks[core].state;
        let was_asleep = state.load(SeqCst) == ASLEEP
            && state.compare_exchange(ASLEEP, SEARCHING, SeqCst, SeqCst).is_ok();
        if was_asleep {
            self.sleepers.fetch_sub(1, SeqCst);
        }
        was_asleep
    }

    /// Makes the calling thread the one that serves `core`.
    pub(super) fn sit<'a>(&'a self, core: usize, slots: &'a [Slot]) -> Seat<'a> {
        let desk = &self.desks[core];
        assert!(desk.thread.set(std::thread::current()).is_ok(), "each core has one thread");
        Seat { queues: self, desk, slots, core, heap: BinaryHeap::new(), is_busy: false }
    }
}

/// One core's own end of the queues.
pub(super) struct Seat<'a> {
    queues: &'a Queues,
    desk: &'a Desk,
    slots: &'a [Slot],
    core: usize,
    heap: BinaryHeap<Reverse<Ticket>>,
    is_busy: bool,
}

impl Seat<'_> {
    /// Queues what this core has just `freed`, and claims the earliest instruction that it has.
    ///
    /// It keeps one that belongs to a busy core if that comes before all of its own, so that the
    /// critical path never waits for a task to end.
    pub(super) fn take_own(&mut self, freed: &mut [Ticket]) -> Option<u32> {
        freed.sort_unstable();
        let (core, desk) = (self.core as u32, self.desk);
        let posted = std::iter::from_fn(|| pop(&desk.inbox));
        let mut shelved = 0;
        for ticket in posted.chain(freed.iter().copied().filter(|it| it.home == core)) {
            self.heap.push(Reverse(ticket));
            if self.queues.desks.len() > 1 {
                desk.shelf.push(ticket);
                shelved += 1;
            }
        }
        while self.heap.peek().is_some_and(|first| self.slot(first.0).is_claimed()) {
            self.heap.pop();
        }
        let mut others = freed.iter().copied().filter(|it| it.home != core).peekable();
        let kept = others.next_if(|ticket| {
            let is_held_up = || self.queues.desks[ticket.home as usize].state.load(Relaxed) == BUSY;
            self.heap.peek().is_none_or(|first| *ticket < first.0 && is_held_up())
        });
        others.for_each(|ticket| self.queues.post(ticket));
        let (slots, heap) = (self.slots, &mut self.heap);
        let mut own = kept.into_iter().chain(std::iter::from_fn(|| Some(heap.pop()?.0)));
        let taken = own.find(|ticket| slots[ticket.index as usize].claim(core as usize));
        self.queues.wake(shelved.min(self.heap.len()));
        taken.map(|ticket| self.begin(ticket))
    }

    /// Claims an instruction from any queue. A `polite` core leaves a searching one its own.
    pub(super) fn steal(&mut self, polite: bool) -> Option<u32> {
        let (before, after) = self.queues.desks.split_at(self.core + 1);
        let is_spared = |desk: &Desk| {
            polite && !std::ptr::eq(desk, self.desk) && desk.state.load(Relaxed) == SEARCHING
        };
        let victims = after.iter().chain(before).filter(|desk| !is_spared(desk));
        let queues = victims.flat_map(|desk| [&desk.shelf, &desk.inbox]);
        let mut found = queues.flat_map(|queue| std::iter::from_fn(|| pop(queue)));
        found.find(|&ticket| self.slot(ticket).claim(self.core)).map(|ticket| self.begin(ticket))
    }

    pub(super) fn search(&mut self) {
        self.is_busy = false;
        self.desk.state.store(SEARCHING, Relaxed);
    }

    /// Counts as asleep during `wait`, which is given a test of whether to get up.
    pub(super) fn sleep<T>(&self, wait: impl FnOnce(&dyn Fn() -> bool) -> T) -> T {
        self.queues.sleepers.fetch_add(1, SeqCst);
        self.desk.state.store(ASLEEP, SeqCst);
        fence(SeqCst);
        // Whatever is queued from now on wakes a sleeper.
        let has_work =
            self.queues.desks.iter().any(|it| !(it.inbox.is_empty() && it.shelf.is_empty()));
        let result = wait(&|| has_work || self.desk.state.load(SeqCst) != ASLEEP);
        self.queues.end_sleep(self.core);
        result
    }

    fn begin(&mut self, ticket: Ticket) -> u32 {
        if !std::mem::replace(&mut self.is_busy, true) {
            self.desk.state.store(BUSY, Relaxed);
        }
        ticket.index
    }

    fn slot(&self, ticket: Ticket) -> &Slot {
        &self.slots[ticket.index as usize]
    }
}
