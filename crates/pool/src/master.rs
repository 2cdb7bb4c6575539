//! Handing out tasks in batches whose size follows their measured cost.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use partita_cluster::Interrupt;
use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::Xxh3;

use super::post::{Delivery, Parcel, Post};
use super::protocol::{Digest, Kept, ToMaster, ToWorker};

/// Long enough to hide a message, and short enough to keep the load even.
const BATCH_TIME: Duration = Duration::from_millis(2);
const MOST_BATCH_TASKS: usize = 1 << 14;
const MOST_BATCH_BYTES: usize = 1 << 20;
/// A task that is longer than this never waits behind another, since a worker may be idle by then.
const LONGEST_QUEUED_TASK: Duration = Duration::from_millis(5);

/// A batch that is with a worker.
struct Outstanding {
    job: u64,
    start: usize,
    bytes: usize,
    /// Another batch may wait behind it.
    is_quick: bool,
}

#[derive(Default)]
struct Seat {
    /// A worker answers in this order.
    outstanding: VecDeque<Outstanding>,
    callables: Kept<()>,
}

struct Answer {
    batch: Outstanding,
    rank: usize,
    outcome: ToMaster,
    results: Delivery,
}

/// The results of consecutive tasks.
#[doc(hidden)]
pub struct Finished {
    /// The index of the first.
    pub start: usize,
    pub results: Delivery,
}

/// One map over items of type `T`. Give it to [`Master::end`] when it is no longer wanted.
pub struct Job<T> {
    id: u64,
    callable: Parcel,
    digest: Digest,
    /// How many items there are, if that is known.
    len: Option<usize>,
    taken: usize,
    /// The items of the batches that are out, by the index of their first.
    sent: HashMap<usize, Vec<T>>,
    /// Items that a worker handed back because its batch ran long.
    returned: Vec<(usize, VecDeque<T>)>,
    batch_len: usize,
    /// The last tasks that were timed were short.
    is_quick: bool,
}

impl<T> Job<T> {
    /// Whether any batch is out. A job is done when none is, and a vacancy cannot be filled.
    pub fn is_waiting(&self) -> bool {
        !self.sent.is_empty()
    }

    fn next_batch(
        &mut self,
        workers: usize,
        items: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<(usize, Vec<T>)> {
        if let Some((start, returned)) = self.returned.last_mut() {
            let batch: Vec<_> = returned.drain(..self.batch_len.min(returned.len())).collect();
            let first = std::mem::replace(start, *start + batch.len());
            self.returned.pop_if(|(_, returned)| returned.is_empty());
            return Ok((first, batch));
        }
        // Batches shrink towards the end, so that the workers finish together.
        let share = self.len.and_then(|len| len.checked_sub(self.taken)).map(|n| n / (2 * workers));
        let len = share.map_or(self.batch_len, |share| share.clamp(1, self.batch_len));
        let batch = items.take(len).collect::<Result<Vec<_>>>()?;
        self.taken += batch.len();
        Ok((self.taken - batch.len(), batch))
    }

    fn learn(&mut self, tasks: usize, took: Duration, bytes_each: usize) {
        let each = took.div_f64(tasks.max(1) as f64);
        let by_time = (BATCH_TIME.as_nanos() / each.as_nanos().max(1)) as usize;
        let most =
            MOST_BATCH_TASKS.min(4 * self.batch_len).min(MOST_BATCH_BYTES / bytes_each.max(1));
        self.batch_len = by_time.min(most).max(1);
        self.is_quick = each <= LONGEST_QUEUED_TASK;
    }
}

/// Rank 0's side of a pool that has workers. Dropping it lets them go.
#[doc(hidden)]
pub struct Master {
    post: Post<ToMaster>,
    /// For ranks 1 and up.
    seats: Vec<Seat>,
    /// For each job that is wanted, the answers that it has not yet looked at.
    answers: HashMap<u64, VecDeque<Answer>>,
    jobs: u64,
    lost: Option<Error>,
}

impl Master {
    pub(super) fn new(comm: Communicator) -> Master {
        let seats = (1..comm.size()).map(|_| Seat::default()).collect();
        let post = Post::open(comm.clone(), 1..comm.size());
        Master { post, seats, answers: HashMap::new(), jobs: 0, lost: None }
    }

    /// Several jobs may be under way at once.
    pub fn begin<T>(&mut self, callable: Parcel, len: Option<usize>) -> Job<T> {
        let mut hasher = Xxh3::new();
        for piece in callable.pieces() {
            hasher.update(&piece.len().to_le_bytes());
            hasher.update(piece);
        }
        self.jobs += 1;
        self.answers.insert(self.jobs, VecDeque::new());
        let (id, digest, (sent, returned)) = (self.jobs, hasher.digest128(), Default::default());
        Job { id, callable, digest, len, taken: 0, sent, returned, batch_len: 1, is_quick: false }
    }

    /// Forgets a job. Batches that are still out will run, and their answers be dropped.
    pub fn end<T>(&mut self, job: &Job<T>) {
        self.answers.remove(&job.id);
    }

    /// A worker with room for a batch of `job`. Filling it does not borrow the master, so
    /// drawing and encoding items may themselves use the pool.
    pub fn vacancy<T>(&self, job: &Job<T>) -> Option<Vacancy> {
        let seats =
            self.seats.iter().zip(1..).filter_map(|(seat, rank)| match seat.outstanding.front() {
                None => Some((0, rank)),
                Some(only) if seat.outstanding.len() == 1 && only.is_quick && job.is_quick => {
                    Some((1, rank))
                }
                Some(_) => None,
            });
        // Answers that are not yet taken count too, so results cannot pile up.
        let (_, rank) = seats.min().filter(|_| job.sent.len() < 2 * self.seats.len())?;
        Some(Vacancy { rank, workers: self.seats.len() })
    }

    pub fn send<T>(&mut self, job: &mut Job<T>, batch: Batch<T>, parcel: Parcel) -> Result<()> {
        let Batch { rank, start, items } = batch;
        let seat = &mut self.seats[rank - 1];
        if seat.callables.touch(job.digest).is_none() {
            self.post.send(rank, &ToWorker::Callable(job.digest), job.callable.clone())?;
            seat.callables.add(job.digest, ());
        }
        let bytes = parcel.pieces().map(<[u8]>::len).sum();
        self.post.send(rank, &ToWorker::Batch(job.digest), parcel)?;
        seat.outstanding.push_back(Outstanding {
            job: job.id,
            start,
            bytes,
            is_quick: job.is_quick,
        });
        job.sent.insert(start, items);
        Ok(())
    }

    /// Waits for one answer. `None` if it was another job's, which has made room for this one.
    pub fn receive<T>(
        &mut self,
        job: &mut Job<T>,
        interrupted: Interrupt,
    ) -> Result<Option<Finished>> {
        if self.answers.get(&job.id).is_none_or(VecDeque::is_empty) {
            self.sort_one(interrupted)?;
        }
        let Some(answer) = self.answers.get_mut(&job.id).and_then(VecDeque::pop_front) else {
            return Ok(None);
        };
        let Answer { batch: Outstanding { start, bytes, .. }, rank, outcome, results } = answer;
        let (count, took) = outcome.map_err(|error| blame(rank, error))?;
        let mut items = job.sent.remove(&start).expect("each batch is answered once");
        let returned: usize = results.attachments.iter().chain([&results.body]).map(Vec::len).sum();
        job.learn(count, took, bytes / items.len() + returned / count.max(1));
        if count < items.len() {
            job.returned.push((start + count, items.split_off(count).into()));
        }
        Ok(Some(Finished { start, results }))
    }

    /// Sends every worker something that is no task.
    pub fn announce(&self, notice: &Parcel) -> Result<()> {
        (1..=self.seats.len())
            .try_for_each(|rank| self.post.send(rank, &ToWorker::Notice, notice.clone()))
    }

    fn sort_one(&mut self, interrupted: Interrupt) -> Result<()> {
        if let Some(lost) = &self.lost {
            return Err(lost.copy());
        }
        let (rank, letter) = self.post.receive(interrupted)?;
        let letter = letter.map_err(|error| self.lost.insert(error.into()).copy())?;
        let unasked = || Error::new(ErrorKind::Internal, format!("rank {rank} answered unasked"));
        let batch = self.seats[rank - 1].outstanding.pop_front().ok_or_else(unasked)?;
        if let Some(answers) = self.answers.get_mut(&batch.job) {
            answers.push_back(Answer {
                batch,
                rank,
                outcome: letter.header,
                results: letter.parcel,
            });
        }
        Ok(())
    }
}

/// A worker with room for a batch.
pub struct Vacancy {
    rank: usize,
    workers: usize,
}

/// Items on their way to [`Master::send`].
#[doc(hidden)]
pub struct Batch<T> {
    rank: usize,
    start: usize,
    pub items: Vec<T>,
}

impl Vacancy {
    /// Draws only as many items as the batch takes. `None` if there are no more for now.
    pub fn fill<T>(
        self,
        job: &mut Job<T>,
        items: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<Option<Batch<T>>> {
        let (start, items) = job.next_batch(self.workers, items)?;
        Ok((!items.is_empty()).then_some(Batch { rank: self.rank, start, items }))
    }
}

/// The error, as one that arose on `rank`.
fn blame(rank: usize, error: Error) -> Error {
    let results = (0..rank).map(|_| Ok(())).chain([Err(error)]);
    Error::of_ranks(results.collect()).expect_err("one of them is an error")
}
