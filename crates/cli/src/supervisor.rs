//! Runs, as a child, a launcher that mishandles a lost host, and reads what it reports.
//!
//! Open MPI 5's `mpiexec` reports the loss, and then exits with status 0. Intel's waits for that
//! host for ever, even once a rank has aborted.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// What Open MPI says of a lost host, and what our ranks say.
const REPORTS: &[&[u8]] = &[
    b"has lost communication with a remote daemon",
    b"A daemon died unexpectedly",
    b"daemon has unexpectedly failed",
    b"partita: ending the job: rank ",
];

/// If it first misses the host's `ssh`, Open MPI says so on standard output, and exits.
const LAST_WORDS: &[&[u8]] = &[b"A daemon failed to report back"];

/// How long the launcher has to end the job by itself after such a report.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

/// Runs the launcher and exits. As `exec` does, it returns only if that could not be done.
pub(super) fn supervise(command: Command) -> io::Error {
    match status_of(command) {
        Ok(status) => std::process::exit(status),
        Err(error) => error,
    }
}

fn status_of(mut command: Command) -> io::Result<i32> {
    let ((output, their_output), (errors, their_errors)) =
        (UnixStream::pair()?, UnixStream::pair()?);
    command.stdout(OwnedFd::from(their_output)).stderr(OwnedFd::from(their_errors));
    let mut launcher = partita_comm::spawn_relaying_signals(&mut command)?;
    let (reported, gave_up) = (OnceLock::new(), OnceLock::new());
    let status = std::thread::scope(|scope| {
        scope.spawn(|| relay(&output, io::stdout(), LAST_WORDS, &gave_up));
        scope.spawn(|| relay(&errors, io::stderr(), REPORTS, &reported));
        let status = wait(&mut launcher, &reported);
        // An `ssh` to the lost host may keep its ends open. What has been sent can still be read.
        _ = (output.shutdown(Shutdown::Read), errors.shutdown(Shutdown::Read));
        status
    })?;
    if reported.get().or(gave_up.get()).is_some() && status.code().is_none_or(|code| code == 0) {
        eprintln!("partita: the job has failed, since it lost a host or a rank");
        return Ok(1);
    }
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
}

fn wait(launcher: &mut Child, reported: &OnceLock<Instant>) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = launcher.try_wait()? {
            return Ok(status);
        }
        if reported.get().is_some_and(|time| time.elapsed() > GRACE) {
            launcher.kill()?;
        }
        std::thread::sleep(POLL);
    }
}

/// If nobody reads on, as after `| head`, the launcher's own writes fail too.
fn relay(stream: &UnixStream, onward: impl Write, signs: &[&[u8]], seen: &OnceLock<Instant>) {
    _ = copy_and_search(stream, onward, signs, seen);
    _ = stream.shutdown(Shutdown::Read);
    _ = io::copy(&mut &*stream, &mut io::sink());
}

/// Passes all on as it comes, and notes when it first held one of the signs.
fn copy_and_search(
    mut messages: impl Read,
    mut onward: impl Write,
    signs: &[&[u8]],
    seen: &OnceLock<Instant>,
) -> io::Result<()> {
    let (mut buffer, mut recent) = ([0; 8192], Vec::new());
    let longest = signs.iter().map(|sign| sign.len()).max().unwrap_or(0);
    while let len @ 1.. = messages.read(&mut buffer)? {
        recent.extend_from_slice(&buffer[..len]);
        if signs.iter().any(|&sign| recent.windows(sign.len()).any(|it| it == sign)) {
            seen.get_or_init(Instant::now);
        }
        recent.drain(..recent.len().saturating_sub(longest));
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            rest = &rest[patiently(|| onward.write(rest))?..];
        }
        patiently(|| onward.flush())?;
    }
    Ok(())
}

/// Whoever started us may have made our output non-blocking.
fn patiently<T>(mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match write() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(POLL),
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_found_however_it_is_cut_and_nothing_is_dropped() {
        let text = b"step 7\nPRTE has lost communication with a remote daemon.\n";
        for at in 0..text.len() {
            let (mut onward, whole, part) = (Vec::new(), OnceLock::new(), OnceLock::new());
            copy_and_search(text[..at].chain(&text[at..]), &mut onward, REPORTS, &whole).unwrap();
            copy_and_search(&text[..at.min(40)], io::sink(), REPORTS, &part).unwrap();
            assert!(onward == text && whole.get().is_some() && part.get().is_none());
        }
    }
}
