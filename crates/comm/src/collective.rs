//! Small collective steps. Each rank talks straight to the others, so it knows who is late.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::command::{Callback, Source};
use crate::transport::COLLECTIVE_TAG;
use crate::watch::Vigil;
use crate::{Communicator, Error, Result, Watch, lock};

/// Ends each message, so that ranks in different steps notice.
#[derive(Clone, Copy)]
enum Step {
    Barrier,
    Broadcast,
    AllGather,
}

const STEP_NAMES: [&str; 3] = ["a barrier", "a broadcast", "an all-gather"];

impl Step {
    fn seal(self, mut bytes: Vec<u8>) -> Arc<Vec<u8>> {
        bytes.push(self as u8);
        Arc::new(bytes)
    }

    fn unseal(self, peer: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let theirs = usize::from(bytes.pop().expect("every message of a step is sealed"));
        if theirs == self as usize {
            return Ok(bytes);
        }
        Err(Error::OutOfStep { peer, ours: STEP_NAMES[self as usize], theirs: STEP_NAMES[theirs] })
    }
}

/// The transfers of one step: first its receives, then its sends.
struct Tally {
    results: Mutex<Vec<Option<Result<Vec<u8>>>>>,
    /// Drops to zero when all have finished, or one has failed.
    awaited: AtomicUsize,
}

impl Tally {
    fn callback(self: &Arc<Self>, index: usize) -> Callback {
        let tally = self.clone();
        Box::new(move |result| {
            let failed = result.is_err();
            lock(&tally.results)[index] = Some(result);
            let left = if failed { 0 } else { tally.awaited.load(SeqCst).saturating_sub(1) };
            tally.awaited.store(left, SeqCst);
        })
    }
}

/// All ranks must take the same steps in the same order, one at a time on each communicator.
/// Steps never meet point-to-point messages.
///
/// A rank whose step ends early (interrupted, timed out, or left by a peer) cannot know how far
/// the others got, so it [closes](Communicator::close) the communicator, and they fail in turn.
impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self, watch: &Watch) -> Result<()> {
        self.share_with_all(Step::Barrier, Vec::new(), watch).map(drop)
    }

    /// Every rank's bytes, in order of rank.
    pub fn all_gather(&self, bytes: Vec<u8>, watch: &Watch) -> Result<Vec<Vec<u8>>> {
        self.share_with_all(Step::AllGather, bytes, watch)
    }

    /// Gives this rank's bytes to an all-gather, and closes the communicator without waiting for it.
    pub fn leave_all_gather(&self, bytes: Vec<u8>) {
        let sealed = Step::AllGather.seal(bytes);
        for peer in self.others() {
            let source = Source::Owned(sealed.clone());
            self.engine().enqueue(self.send_command(peer, COLLECTIVE_TAG, source, Box::new(drop)));
        }
        self.close();
        // The others also notice that this rank has left.
        let _ = self.progress();
    }

    /// The root's bytes. Other ranks' `bytes` are ignored.
    pub fn broadcast(&self, root: usize, bytes: Vec<u8>, watch: &Watch) -> Result<Vec<u8>> {
        if self.rank() != root {
            self.check_rank(root)?;
            return Ok(self.exchange(Step::Broadcast, Vec::new(), &[root], watch)?.remove(0));
        }
        let sealed = Step::Broadcast.seal(bytes);
        let sends = self.others().map(|peer| (peer, sealed.clone())).collect();
        self.exchange(Step::Broadcast, sends, &[], watch)?;
        Step::Broadcast.unseal(root, Arc::unwrap_or_clone(sealed))
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|&peer| peer != self.rank())
    }

    fn share_with_all(&self, step: Step, bytes: Vec<u8>, watch: &Watch) -> Result<Vec<Vec<u8>>> {
        let sealed = step.seal(bytes);
        let others: Vec<_> = self.others().collect();
        let sends = others.iter().map(|&peer| (peer, sealed.clone())).collect();
        let mut all = self.exchange(step, sends, &others, watch)?;
        all.insert(self.rank(), step.unseal(self.rank(), Arc::unwrap_or_clone(sealed))?);
        Ok(all)
    }

    fn exchange(
        &self,
        step: Step,
        sends: Vec<(usize, Arc<Vec<u8>>)>,
        sources: &[usize],
        watch: &Watch,
    ) -> Result<Vec<Vec<u8>>> {
        let peers: Vec<_> = sources.iter().copied().chain(sends.iter().map(|s| s.0)).collect();
        if peers.is_empty() {
            return Ok(Vec::new());
        }
        let tally = Arc::new(Tally {
            results: Mutex::new(vec![None; peers.len()]),
            awaited: AtomicUsize::new(peers.len()),
        });
        let engine = self.engine();
        for (index, (peer, bytes)) in sends.into_iter().enumerate() {
            let done = tally.callback(sources.len() + index);
            engine.enqueue(self.send_command(peer, COLLECTIVE_TAG, Source::Owned(bytes), done));
        }
        for (index, &peer) in sources.iter().enumerate() {
            engine.enqueue(self.recv_command(peer, COLLECTIVE_TAG, None, tally.callback(index)));
        }
        let missing = || {
            let results = lock(&tally.results);
            let late = peers.iter().zip(results.iter()).filter(|(_, result)| result.is_none());
            late.map(|(&peer, _)| peer).collect::<BTreeSet<_>>().into_iter().collect()
        };
        let mut vigil = Vigil::new(watch, self.rank());
        let received = engine
            .wait(&mut || tally.awaited.load(SeqCst) == 0, &mut || vigil.check(&missing))
            .and_then(|()| lock(&tally.results).iter_mut().filter_map(Option::take).collect());
        let received: Vec<_> = received.inspect_err(|_| self.close())?;
        sources.iter().zip(received).map(|(&peer, bytes)| step.unseal(peer, bytes)).collect()
    }
}
