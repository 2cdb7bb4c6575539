//! Gives back to the system the memory that is kept between runs, once nothing uses it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::Block;
use super::block::release_spare_memory_if;

/// After so long, faulting the pages in again is a small part of the time between two calls.
const IDLE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);

/// Less than this is not worth a thread, or the page faults.
pub(super) const WORTH_RETURNING: usize = 32 << 20;

/// An arena, and when it was last used. Locks are only ever tried, for the sake of forks.
type Slot = Mutex<Option<(Block, Instant)>>;

static SLOTS: Mutex<Vec<Weak<Slot>>> = Mutex::new(Vec::new());

/// The process in which the sweeper runs, or 0. A fork does not inherit the thread.
static SWEEPER: AtomicU32 = AtomicU32::new(0);

/// Holds an executor's arena between runs.
#[derive(Default)]
pub(crate) struct Parking {
    slot: Arc<Slot>,
    is_listed: bool,
}

impl Parking {
    /// The arena, unless it has gone back to the system.
    pub(crate) fn take(&mut self) -> Option<Block> {
        Some(self.slot.try_lock().ok()?.take()?.0)
    }

    pub(crate) fn park(&mut self, arena: Block) {
        let Ok(mut slot) = self.slot.try_lock() else { return arena.discard() };
        let is_large = arena.len() >= WORTH_RETURNING;
        *slot = Some((arena, Instant::now()));
        drop(slot);
        if is_large {
            if !self.is_listed
                && let Ok(mut slots) = SLOTS.try_lock()
            {
                slots.push(Arc::downgrade(&self.slot));
                self.is_listed = true;
            }
            start_sweeper();
        }
    }
}

impl Drop for Parking {
    fn drop(&mut self) {
        self.take().into_iter().for_each(Block::discard);
    }
}

/// Frees the parked arenas whose bytes and last use `is_unwanted`. Says whether large ones may be left.
fn release_arenas_if(is_unwanted: impl Fn(usize, Instant) -> bool) -> bool {
    let Ok(mut listed) = SLOTS.try_lock() else { return true };
    listed.retain(|slot| slot.strong_count() > 0);
    let slots: Vec<_> = listed.iter().filter_map(Weak::upgrade).collect();
    drop(listed);
    let is_left = |slot: &Arc<Slot>| {
        let Ok(mut slot) = slot.try_lock() else { return true };
        let unwanted = slot.take_if(|(arena, used)| is_unwanted(arena.len(), *used));
        let is_left = slot.as_ref().is_some_and(|(arena, _)| arena.len() >= WORTH_RETURNING);
        drop(slot);
        unwanted.into_iter().for_each(|(arena, _)| arena.discard());
        is_left
    };
    slots.iter().map(is_left).fold(false, |any, is_left| any | is_left)
}

/// Frees what was kept for a plan that is gone: arenas of its size, and room for its results.
pub(crate) fn release_memory_of(arena_bytes: usize, result_bytes: &[usize]) {
    if arena_bytes >= WORTH_RETURNING {
        release_arenas_if(|bytes, _| bytes == arena_bytes);
    }
    if result_bytes.iter().sum::<usize>() >= WORTH_RETURNING {
        let sizes: Vec<_> = result_bytes.iter().map(|&bytes| Block::mapped_bytes(bytes)).collect();
        release_spare_memory_if(|bytes, _| sizes.contains(&Some(bytes)));
    }
}

/// Frees what has long been idle, and says whether much is left.
fn sweep() -> bool {
    let is_idle = |_, used: Instant| used.elapsed() >= IDLE;
    release_arenas_if(is_idle) | release_spare_memory_if(is_idle)
}

/// Makes sure that a thread sweeps until little is kept.
pub(super) fn start_sweeper() {
    let process = std::process::id();
    if SWEEPER.swap(process, Ordering::AcqRel) == process {
        return;
    }
    let work = move || {
        loop {
            std::thread::sleep(TICK);
            if sweep() {
                continue;
            }
            // Whoever has kept more since that sweep may have counted on this thread.
            SWEEPER.store(0, Ordering::Release);
            if !sweep() || SWEEPER.swap(process, Ordering::AcqRel) == process {
                return;
            }
        }
    };
    if std::thread::Builder::new().name("partita-sweeper".into()).spawn(work).is_err() {
        SWEEPER.store(0, Ordering::Release);
    }
}
