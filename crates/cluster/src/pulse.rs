//! Ends a job that has lost a host. A launcher notices a rank that dies, but not a cut link or a
//! host without power, and MPI would wait for ever.
//!
//! Each rank sends the next one a small message at a steady pace, and listens for the one before.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};

const VARIABLE: &str = "PARTITA_FAULT_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Silence is counted in beats, not by the clock, so a job survives being suspended.
const BEATS_PER_TIMEOUT: u32 = 8;

/// MPI's abort talks to the launcher, which may be beyond the cut.
const ABORT_TIME: Duration = Duration::from_secs(3);

/// One more than the beats since the rank before was heard. Zero until it begins, and once it has
/// left in good order.
type Silence = Arc<AtomicU32>;

/// `None` turns the watch off.
pub fn timeout() -> Result<Option<Duration>> {
    let Ok(text) = std::env::var(VARIABLE) else { return Ok(Some(DEFAULT_TIMEOUT)) };
    match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.1 => Ok(Duration::try_from_secs_f64(seconds).ok()),
        _ => {
            let message = format!("{VARIABLE} must be at least 0.1 seconds, or inf, not {text:?}");
            Err(Error::new(ErrorKind::Option, message))
        }
    }
}

/// Every rank of the job calls this, once.
pub(crate) fn start(world: &Communicator) -> Result<()> {
    if world.hosts().iter().all(|host| *host == world.hosts()[0]) {
        return Ok(());
    }
    // A rank that takes no part leaves the ring, and so is not missed.
    let ring = world.duplicate_for("pulse");
    let Some(timeout) = timeout()?.filter(|_| world.has_progress_thread()) else { return Ok(()) };
    let started =
        thread::Builder::new().name("partita-pulse".into()).spawn(move || beat(&ring, timeout));
    started
        .map(drop)
        .map_err(|error| Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}")))
}

fn beat(ring: &Communicator, timeout: Duration) {
    let (rank, size) = (ring.rank(), ring.size());
    let (before, next) = ((rank + size - 1) % size, (rank + 1) % size);
    let silence = Silence::default();
    listen(ring.clone(), before, silence.clone());
    loop {
        ring.send_bytes(next, 0, Vec::new(), |_| ());
        thread::sleep(timeout / BEATS_PER_TIMEOUT);
        let count = |beats| (beats > 0).then_some(beats + 1);
        if silence.fetch_update(SeqCst, SeqCst, count).is_ok_and(|beats| beats > BEATS_PER_TIMEOUT)
        {
            break;
        }
    }
    eprintln!(
        "partita: ending the job: rank {rank} has heard nothing from rank {before}, on {}, for {} s \
         ({VARIABLE} sets the wait)",
        ring.hosts()[before],
        timeout.as_secs_f64(),
    );
    _ = thread::Builder::new().spawn(|| {
        thread::sleep(ABORT_TIME);
        std::process::exit(1);
    });
    partita_comm::abort_job(1);
}

fn listen(ring: Communicator, peer: usize, silence: Silence) {
    ring.clone().recv_bytes(peer, 0, move |beat| {
        silence.store(beat.is_ok().into(), SeqCst);
        if beat.is_ok() {
            listen(ring, peer, silence);
        }
    });
}
