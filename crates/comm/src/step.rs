//! The messages of one collective step, and who is late for it.
//!
//! A rank hears from only a few others, so it cannot tell who holds them up. Well before it would
//! have to name them it says to all that it is present, and each rank that is in the step does the same.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::command::{Command, Source};
use crate::watch::Vigil;
use crate::{Communicator, Result, Watch, lock};

#[derive(Default)]
struct Tally {
    /// What has arrived and not been taken, by sender. A send that fails is here too.
    arrived: Mutex<Vec<(usize, Result<Vec<u8>>)>>,
    /// The length of `arrived`.
    count: AtomicUsize,
    sending: AtomicUsize,
}

impl Tally {
    fn push(&self, peer: usize, result: Result<Vec<u8>>) {
        let mut arrived = lock(&self.arrived);
        arrived.push((peer, result));
        self.count.store(arrived.len(), SeqCst);
    }

    fn pop(&self) -> Option<(usize, Result<Vec<u8>>)> {
        let mut arrived = lock(&self.arrived);
        let last = arrived.pop();
        self.count.store(arrived.len(), SeqCst);
        last
    }
}

pub(crate) struct Step<'a> {
    comm: &'a Communicator,
    number: u32,
    vigil: Vigil<'a>,
    tally: Arc<Tally>,
    has_answered: bool,
    /// The ranks to name as late, if it is known without a roll call.
    pub suspects: Option<Vec<usize>>,
}

impl<'a> Step<'a> {
    pub(crate) fn new(comm: &'a Communicator, watch: &Watch<'a>) -> Self {
        let (number, vigil) = (comm.count_step(), Vigil::new(watch, comm.rank()));
        Step { comm, number, vigil, tally: Arc::default(), has_answered: false, suspects: None }
    }

    /// Forgets the transfers that are under way.
    pub(crate) fn restart(&mut self) {
        self.tally = Arc::default();
    }

    /// It leaves with the next wait.
    pub(crate) fn send(&self, peer: usize, tag: u32, bytes: impl Into<Arc<Vec<u8>>>) {
        let tally = self.tally.clone();
        tally.sending.fetch_add(1, SeqCst);
        let done = Box::new(move |result: Result<_>| {
            if result.is_err() {
                tally.push(peer, result);
            }
            tally.sending.fetch_sub(1, SeqCst);
        });
        let source = Source::Owned(bytes.into());
        self.comm.engine().enqueue(self.comm.send_command(peer, tag, source, done));
    }

    /// Asks for a message, which [`next`](Self::next) gives.
    pub(crate) fn expect(&self, peer: usize, tag: u32) {
        let tally = self.tally.clone();
        let done = Box::new(move |result| tally.push(peer, result));
        self.comm.engine().enqueue(self.comm.recv_command(peer, tag, None, done));
    }

    /// Waits for any of the expected messages, and gives it with its sender.
    pub(crate) fn next(&mut self) -> Result<(usize, Vec<u8>)> {
        self.wait(|tally| tally.count.load(SeqCst) > 0)?;
        let (peer, result) = self.tally.pop().expect("the wait is over");
        Ok((peer, result?))
    }

    /// Waits until all that was sent has gone. No message may still be expected.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.wait(|tally| tally.sending.load(SeqCst) == 0)?;
        self.tally.pop().map_or(Ok(()), |(_, failure)| failure.map(drop))
    }

    fn wait(&mut self, ready: impl Fn(&Tally) -> bool) -> Result<()> {
        if ready(&self.tally) {
            return Ok(());
        }
        let Step { comm, number, ref mut vigil, ref mut has_answered, ref suspects, .. } = *self;
        let present = || comm.engine().inspect(|matcher| matcher.present(comm.context(), number));
        let absent = || {
            let present = present();
            (0..comm.size())
                .filter(|rank| *rank != comm.rank() && !present.contains(rank))
                .collect()
        };
        let mut check = || {
            if !*has_answered && (vigil.is_impatient() || !present().is_empty()) {
                *has_answered = true;
                comm.engine().submit(Command::Present(comm.context(), number));
            }
            vigil.check(&|| suspects.clone().unwrap_or_else(absent))
        };
        comm.engine().wait(&mut || ready(&self.tally), &mut check)
    }
}
