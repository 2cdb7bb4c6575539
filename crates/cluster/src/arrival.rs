//! How long a rank waits for the others.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};

/// Seconds for which a call waits for the other ranks to make it too.
pub(crate) const TIMEOUT_VARIABLE: &str = "PARTITA_ARRIVAL_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const WARN_AFTER: Duration = Duration::from_secs(60);

/// Joins the job. Starting MPI waits for every rank and cannot be interrupted, so if one never
/// comes, the only way out is to end the job.
pub(crate) fn start_mpi() -> Result<Communicator> {
    let timeout = arrival_timeout()?;
    let (_starting, started) = mpsc::channel::<()>();
    let outlasts = move |limit| started.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
    let watchdog = std::thread::Builder::new().spawn(move || {
        let reason = "some rank has not started MPI, and may have exited without a call";
        if outlasts(warning_time(timeout)) {
            eprintln!("partita: warning: {reason}");
        }
        if outlasts(timeout - warning_time(timeout)) {
            eprintln!("partita: ending the job: {reason} ({TIMEOUT_VARIABLE} sets the wait)");
            partita_comm::abort_job(1);
        }
    });
    watchdog.map_err(|error| {
        Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}"))
    })?;
    Ok(Communicator::mpi_world()?)
}

pub(crate) fn warning_time(timeout: Duration) -> Duration {
    WARN_AFTER.min(timeout / 2)
}

pub(crate) fn arrival_timeout() -> Result<Duration> {
    let Ok(text) = std::env::var(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        _ => {
            let message = format!("{TIMEOUT_VARIABLE} must be seconds above zero, not {text:?}");
            Err(Error::new(ErrorKind::Option, message))
        }
    }
}
