//! Small collective steps, in which each rank's messages grow as the logarithm of the ranks.
//!
//! Only once a rank has left, and so passes nothing on, do the others talk straight to each other.

use std::sync::Arc;

use crate::routes::Route;
use crate::step::Step;
use crate::transport::{COLLECTIVE_TAG, DIRECT_TAG};
use crate::{Census, Communicator, Error, Result, Watch};

/// Ends each rank's value, so that ranks in different steps notice.
#[derive(Clone, Copy)]
enum Kind {
    Barrier,
    Broadcast,
    AllGather,
}

const KIND_NAMES: [&str; 3] = ["a barrier", "a broadcast", "an all-gather"];

/// Ends a message in place of its kind. Before it is the number of a rank that has left.
const LOST: u8 = u8::MAX;

impl Kind {
    fn seal(self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.push(self as u8);
        bytes
    }

    fn mismatch(self, peer: usize, theirs: Option<u8>) -> Error {
        match theirs.and_then(|theirs| KIND_NAMES.get(usize::from(theirs))) {
            Some(theirs) => Error::OutOfStep { peer, ours: KIND_NAMES[self as usize], theirs },
            None => unreadable(peer),
        }
    }

    /// Takes the seal off a message. All steps but a broadcast have the same messages, and so can
    /// go on to their end if they are mixed.
    fn unseal(self, (peer, mut message): (usize, Vec<u8>)) -> Result<(usize, Vec<u8>)> {
        let is_broadcast = |kind: u8| kind == Kind::Broadcast as u8;
        match message.pop() {
            Some(LOST) => Err(message
                .try_into()
                .map_or_else(|_| unreadable(peer), |rank| Error::Left(usize::from_le_bytes(rank)))),
            Some(theirs) if is_broadcast(theirs) == is_broadcast(self as u8) => Ok((peer, message)),
            theirs => Err(self.mismatch(peer, theirs)),
        }
    }
}

fn unreadable(peer: usize) -> Error {
    Error::Invalid(format!("rank {peer} seems to run another version of Partita"))
}

fn tell_of_loss<'a>(step: &Step, lost: usize, peers: impl IntoIterator<Item = &'a usize>) {
    for &peer in peers {
        step.send(peer, COLLECTIVE_TAG, [&lost.to_le_bytes()[..], &[LOST]].concat());
    }
}

/// Takes so many parts, each with its length before it, off the front of `bytes`.
fn take_parts<'a>(bytes: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    let skip = |rest: &'a [u8], _| {
        let (length, rest) = rest.split_first_chunk()?;
        rest.get(usize::from_le_bytes(*length)..)
    };
    let left = (0..count).try_fold(*bytes, skip)?.len();
    bytes.split_off(..bytes.len() - left)
}

/// Adds the next message of a step to its census.
fn hear(step: &mut Step, kind: Kind, census: &mut Census) -> Result<()> {
    let (peer, message) = kind.unseal(step.next()?)?;
    census.absorb(&message).ok_or_else(|| unreadable(peer))
}

/// All ranks must take the same steps in the same order, one at a time on each communicator.
/// Steps never meet point-to-point messages.
///
/// A rank whose step ends early (interrupted, timed out, or left by a peer) cannot know how far
/// the others got, so it [closes](Communicator::close) the communicator, and they fail in turn.
impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self, watch: &Watch) -> Result<()> {
        self.share_with_all(Kind::Barrier, Vec::new(), watch).map(drop)
    }

    /// Every rank's bytes, in order of rank.
    pub fn all_gather(&self, bytes: Vec<u8>, watch: &Watch) -> Result<Vec<Vec<u8>>> {
        Ok(self.census(bytes, watch)?.by_rank().map(<[u8]>::to_vec).collect())
    }

    /// An all-gather that keeps equal values once.
    pub fn census(&self, bytes: Vec<u8>, watch: &Watch) -> Result<Census> {
        self.share_with_all(Kind::AllGather, bytes, watch)
    }

    /// Gives this rank's bytes to an all-gather, and closes the communicator without waiting for it.
    pub fn leave_all_gather(&self, bytes: Vec<u8>) {
        let step = Step::new(self, &Watch::default());
        self.tell_directly(&step, Kind::AllGather, Kind::AllGather.seal(bytes));
        self.close();
        // The others also notice that this rank has left.
        let _ = self.progress();
    }

    /// The root's bytes. Other ranks' `bytes` are ignored.
    pub fn broadcast(&self, root: usize, bytes: Vec<u8>, watch: &Watch) -> Result<Vec<u8>> {
        self.check_rank(root)?;
        let kind = Kind::Broadcast;
        let sealed = self.pass_down(watch, root, bytes, |bytes, children| {
            let sealed = Arc::new(kind.seal(bytes));
            Some((vec![sealed.clone(); children.len()], sealed))
        })?;
        Ok(kind.unseal((root, Arc::unwrap_or_clone(sealed)))?.1)
    }

    /// This rank's one of the root's `parts`, which has one for each rank. Other ranks' are ignored.
    #[doc(hidden)]
    pub fn scatter(&self, root: usize, parts: &[Vec<u8>], watch: &Watch) -> Result<Vec<u8>> {
        self.check_rank(root)?;
        let (routes, mut all) = (self.routes(), Vec::new());
        for rank in routes.branch(root, root).into_iter().filter(|_| self.rank() == root) {
            all.extend(parts[rank].len().to_le_bytes());
            all.extend_from_slice(&parts[rank]);
        }
        self.pass_down(watch, root, all, |bytes, children| {
            let mut rest = &bytes[..];
            let own = take_parts(&mut rest, 1)?[size_of::<usize>()..].to_vec();
            let theirs = children.iter().map(|&child| {
                let parts = take_parts(&mut rest, routes.branch(child, root).len())?;
                Some(Arc::new(Kind::Broadcast.seal(parts.to_vec())))
            });
            Some((theirs.collect::<Option<_>>()?, own))
        })
    }

    fn give_up(&self) {
        self.close();
        let _ = self.progress();
    }

    /// From the bytes that come down the root's tree, `deal` gives a message for each child, and what is kept.
    fn pass_down<T>(
        &self,
        watch: &Watch,
        root: usize,
        bytes: Vec<u8>,
        deal: impl FnOnce(Vec<u8>, &[usize]) -> Option<(Vec<Arc<Vec<u8>>>, T)>,
    ) -> Result<T> {
        let (step, (parent, children)) = (&mut Step::new(self, watch), self.routes().tree(root));
        let passed = self.hear_parent(step, (parent, &children), bytes).and_then(|bytes| {
            let (messages, kept) = deal(bytes, &children).ok_or_else(|| unreadable(root))?;
            for (&child, message) in children.iter().zip(messages) {
                step.send(child, COLLECTIVE_TAG, message);
                let answer = self.recv_command(child, COLLECTIVE_TAG, None, Box::new(drop));
                self.engine().enqueue(answer);
            }
            step.suspects = Some(children.clone());
            step.flush().map(|()| kept)
        });
        passed.inspect_err(|_| self.give_up())
    }

    /// The root keeps its own `bytes`.
    fn hear_parent(
        &self,
        step: &mut Step,
        (parent, children): (Option<usize>, &[usize]),
        bytes: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let (Some(parent), kind) = (parent, Kind::Broadcast) else { return Ok(bytes) };
        // A parent that is in another step would else wait for this rank, and this rank for it.
        step.send(parent, COLLECTIVE_TAG, kind.seal(Vec::new()));
        step.expect(parent, COLLECTIVE_TAG);
        step.suspects = Some(vec![parent]);
        let heard = step.next().and_then(|message| kind.unseal(message));
        if let Err(Error::Left(lost)) = heard {
            tell_of_loss(step, lost, children);
        }
        Ok(heard?.1)
    }

    fn share_with_all(&self, kind: Kind, bytes: Vec<u8>, watch: &Watch) -> Result<Census> {
        let mut census = Census::of(self.rank(), kind.seal(bytes));
        if self.size() > 1 {
            let step = &mut Step::new(self, watch);
            let shared = match self.follow_route(step, kind, &mut census) {
                Err(Error::Left(_)) => self.share_directly(step, kind, &mut census),
                followed => followed,
            };
            shared.and_then(|()| step.flush()).inspect_err(|_| self.give_up())?;
        }
        census.conclude();
        let stray = census.pop_bytes().find(|&(_, theirs)| theirs != Some(kind as u8));
        stray.map_or(Ok(census), |(peer, theirs)| Err(kind.mismatch(peer, theirs)))
    }

    /// If a rank has left, passes on that news in place of all that it has yet to send.
    fn follow_route(&self, step: &mut Step, kind: Kind, census: &mut Census) -> Result<()> {
        let Route { children, partners } = &*self.routes().own;
        let mut untold = partners.iter();
        let mut follow = || {
            children.iter().for_each(|&child| step.expect(child, COLLECTIVE_TAG));
            children.iter().try_for_each(|_| hear(step, kind, census))?;
            untold.try_for_each(|&partner| {
                step.send(partner, COLLECTIVE_TAG, kind.seal(census.encode()));
                step.expect(partner, COLLECTIVE_TAG);
                hear(step, kind, census)
            })
        };
        match follow() {
            Ok(()) if !children.is_empty() => {
                let all = Arc::new(kind.seal(census.encode()));
                children.iter().for_each(|&child| step.send(child, COLLECTIVE_TAG, all.clone()));
                Ok(())
            }
            Err(Error::Left(lost)) => {
                tell_of_loss(step, lost, untold.chain(children));
                Err(Error::Left(lost))
            }
            followed => followed,
        }
    }

    /// Succeeds only if each rank that has left gave its bytes first.
    fn share_directly(&self, step: &mut Step, kind: Kind, census: &mut Census) -> Result<()> {
        step.restart();
        self.tell_directly(step, kind, census.own_bytes(self.rank()).to_vec());
        self.others().for_each(|peer| step.expect(peer, DIRECT_TAG));
        self.others().try_for_each(|_| hear(step, kind, census))?;
        // Messages are left over on the route, and no later step could succeed anyway.
        step.flush().map(|()| self.give_up())
    }

    fn tell_directly(&self, step: &Step, kind: Kind, sealed: Vec<u8>) {
        let own = Arc::new(kind.seal(Census::of(self.rank(), sealed).encode()));
        self.others().for_each(|peer| step.send(peer, DIRECT_TAG, own.clone()));
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|&peer| peer != self.rank())
    }
}
