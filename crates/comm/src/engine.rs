//! Who drives the matcher and when: a progress thread, or a caller that waits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use crate::bell::Bell;
use crate::command::Command;
use crate::matcher::Matcher;
use crate::{Error, Result, lock};

/// How long a caller polls before it hands the work to the progress thread and sleeps.
const CALLER_SPIN: Duration = Duration::from_millis(1);
/// An answer from a rank that keeps pace comes sooner than this, and giving way would delay it.
const SPIN_BEFORE_YIELDING: Duration = Duration::from_micros(5);
/// The longest that a sleeping caller goes without looking at its condition.
const CALLER_NAP: Duration = Duration::from_millis(10);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// Libraries move large messages a fragment per poll, so long naps would throttle them.
const LONGEST_NAP_IN_TRANSFER: Duration = Duration::from_micros(200);
/// MPI does not say when it has moved a fragment, but a poll that did takes longer than this.
const WORKING_POLL: Duration = Duration::from_micros(15);

pub(crate) struct Engine {
    /// Apart from the matcher, so that starting a transfer never waits for a copy or a callback.
    commands: Mutex<Vec<Command>>,
    matcher: Mutex<Matcher>,
    /// Wakes the progress thread.
    work: Arc<Bell>,
    /// Wakes callers that wait.
    news: Bell,
    /// The progress thread is asleep until it is rung, or about to be.
    parked: AtomicBool,
    stopped: AtomicBool,
    /// The progress thread has been told to end early.
    retired: AtomicBool,
    /// With no progress thread: lets every engine that shares the library take a turn.
    drive_all: Option<fn() -> Result<Turn>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Turn {
    pub moved: bool,
    pub needs_polls: bool,
    pub transferring: bool,
}

/// Polls without pause just after something has moved, then ever more slowly.
struct Backoff {
    last_move: Instant,
}

impl Backoff {
    fn pause(&mut self, turn: Turn, bell: &Bell, seen: u64) {
        if turn.moved {
            self.last_move = Instant::now();
            return;
        }
        let quiet = self.last_move.elapsed();
        let longest = if turn.transferring { LONGEST_NAP_IN_TRANSFER } else { LONGEST_NAP };
        // Yielding to a compute thread would cost a whole time slice, and sleeping does not.
        if quiet >= SHORTEST_NAP {
            bell.sleep(seen, Some((quiet / 4).clamp(SHORTEST_NAP, longest)));
        }
    }
}

impl Engine {
    pub(crate) fn start(
        matcher: Matcher,
        work: Arc<Bell>,
        drive_all: Option<fn() -> Result<Turn>>,
    ) -> Result<Arc<Engine>> {
        let engine = Arc::new(Engine {
            commands: Mutex::default(),
            matcher: Mutex::new(matcher),
            work,
            news: Bell::default(),
            parked: AtomicBool::new(true),
            stopped: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            drive_all,
        });
        if engine.has_thread() {
            let engine = engine.clone();
            std::thread::Builder::new()
                .name("partita-comm".into())
                .spawn(move || engine.run())
                .map_err(|error| Error::System(format!("cannot start a thread: {error}")))?;
        }
        Ok(engine)
    }

    pub(crate) fn has_thread(&self) -> bool {
        self.drive_all.is_none() && !self.retired.load(SeqCst)
    }

    /// Once this returns, only callers use the transport.
    pub(crate) fn retire_thread(&self) {
        let _between_turns = lock(&self.matcher);
        self.retired.store(true, SeqCst);
        self.work.ring();
    }

    /// Once true, this engine has made its last call to the transport.
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// For a caller that is about to wait, and so needs no other thread woken.
    pub(crate) fn enqueue(&self, command: Command) {
        lock(&self.commands).push(command);
    }

    pub(crate) fn submit(&self, command: Command) {
        let is_send = matches!(command, Command::Send { .. } | Command::Read { .. });
        self.enqueue(command);
        if self.is_stopped() {
            // Nobody else is left to deliver the refusal.
            self.try_turn();
        } else if self.has_thread() {
            if is_send && let Some(mut matcher) = self.try_lock() {
                self.apply_commands(&mut matcher);
            }
            self.work.ring();
        } else {
            self.wake();
        }
    }

    /// As `submit`, for a command that some thread is sure to look after, so that none is woken.
    pub(crate) fn submit_attended(&self, command: Command) {
        let is_free = self.has_thread() && !self.is_stopped();
        let Some(mut matcher) = is_free.then(|| self.try_lock()).flatten() else {
            return self.submit(command);
        };
        if matcher.is_stopped() {
            drop(matcher);
            return self.submit(command);
        }
        self.apply_commands(&mut matcher);
        matcher.apply(command);
    }

    /// Not for callbacks, which run while the matcher is held.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Matcher) -> T) -> T {
        look(&lock(&self.matcher))
    }

    pub(crate) fn wake(&self) {
        self.news.ring();
    }

    pub(crate) fn progress(&self) -> Result<Option<Turn>> {
        match self.drive_all {
            Some(drive_all) if !self.is_stopped() => drive_all().map(Some),
            _ => Ok(self.try_turn()),
        }
    }

    /// Drives transfers until `ready`. `check` may end the wait with an error.
    pub(crate) fn wait(
        &self,
        ready: &mut dyn FnMut() -> bool,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        if self.spin(ready, start)? {
            return Ok(());
        }
        let mut backoff = Backoff { last_move: start };
        loop {
            let seen = self.news.rings();
            let is_driver = !self.has_thread() || self.is_stopped();
            let turn = if is_driver { self.progress()? } else { None };
            if ready() {
                return Ok(());
            }
            check()?;
            match turn {
                Some(turn) if turn.needs_polls => backoff.pause(turn, &self.news, seen),
                _ => self.news.sleep(seen, Some(CALLER_NAP)),
            }
        }
    }

    fn spin(&self, ready: &mut dyn FnMut() -> bool, start: Instant) -> Result<bool> {
        let mut stand_in = self.work.stand_in();
        loop {
            let seen = self.work.rings();
            stand_in.served = None;
            let turn = self.progress()?;
            if ready() {
                let wants_thread = |turn: Turn| {
                    turn.needs_polls && (turn.transferring || self.parked.load(SeqCst))
                };
                if !turn.is_none_or(wants_thread) && !self.is_stopped() {
                    stand_in.served = Some(seen);
                }
                return Ok(true);
            }
            let waited = start.elapsed();
            if waited > CALLER_SPIN {
                return Ok(false);
            }
            if waited > SPIN_BEFORE_YIELDING && !turn.is_some_and(|turn| turn.moved) {
                std::thread::yield_now();
            }
        }
    }

    fn run(&self) {
        let mut backoff = Backoff { last_move: Instant::now() };
        loop {
            let seen = self.work.rings();
            let mut matcher = lock(&self.matcher);
            if !self.has_thread() {
                return;
            }
            let turn = self.turn(&mut matcher);
            self.parked.store(!turn.needs_polls, SeqCst);
            drop(matcher);
            if self.is_stopped() {
                return self.turn_after_stop();
            } else if turn.needs_polls {
                backoff.pause(turn, &self.work, seen);
            } else {
                self.work.sleep(seen, None);
                backoff.last_move = Instant::now();
            }
        }
    }

    /// Refuses commands that came while the last turn held the matcher.
    fn turn_after_stop(&self) {
        self.turn(&mut lock(&self.matcher));
    }

    fn try_lock(&self) -> Option<MutexGuard<'_, Matcher>> {
        match self.matcher.try_lock() {
            Ok(matcher) => Some(matcher),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// `None` if another thread is taking a turn.
    pub(crate) fn try_turn(&self) -> Option<Turn> {
        self.try_lock().map(|mut matcher| self.turn(&mut matcher))
    }

    fn apply_commands(&self, matcher: &mut Matcher) -> bool {
        let commands = std::mem::take(&mut *lock(&self.commands));
        let any = !commands.is_empty();
        commands.into_iter().for_each(|command| matcher.apply(command));
        any
    }

    fn turn(&self, matcher: &mut Matcher) -> Turn {
        let mut moved = self.apply_commands(matcher);
        let start = matcher.is_transferring().then(Instant::now);
        moved |= matcher.poll();
        moved |= start.is_some_and(|start| start.elapsed() > WORKING_POLL);
        let has_news = !matcher.finished.is_empty() || matcher.is_stopped();
        while !matcher.finished.is_empty() {
            for (callback, result) in matcher.finished.drain(..) {
                // The panic hook has reported it, and other transfers must still finish.
                let _ = catch_unwind(AssertUnwindSafe(|| callback(result)));
            }
            self.apply_commands(matcher);
        }
        if has_news {
            self.stopped.store(matcher.is_stopped(), SeqCst);
            self.wake();
        }
        Turn {
            moved: moved || has_news,
            needs_polls: matcher.needs_polls(),
            transferring: matcher.is_transferring(),
        }
    }
}
