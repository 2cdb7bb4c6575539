//! Threads that outlive runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use partita_kernels::Workspace;

use crate::RunError;
use crate::dataflow::Dataflow;

/// About what it costs to wake a sleeping thread.
const SPIN: Duration = Duration::from_micros(100);

/// Polls `done` for a short while, giving way to any thread that wants this core.
pub(crate) fn spin_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < SPIN {
        for _ in 0..64 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
    false
}

#[derive(Default)]
struct Mailbox {
    changed: AtomicBool,
    closed: AtomicBool,
    run: Mutex<Option<Arc<Dataflow>>>,
}

impl Mailbox {
    fn serve(&self, core: usize) {
        let mut workspace = Workspace::default();
        while !self.closed.load(Ordering::Acquire) {
            if !spin_until(|| self.changed.load(Ordering::Acquire)) {
                std::thread::park();
            }
            if self.changed.swap(false, Ordering::AcqRel) {
                let run = self.run.lock().expect("no holder panics").take();
                if let Some(run) = run {
                    run.work(core, &mut workspace, None);
                }
            }
        }
    }
}

struct Worker {
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn wake(&self) {
        self.mailbox.changed.store(true, Ordering::Release);
        self.thread.thread().unpark();
    }
}

/// The threads of cores 1 and up. Core 0 is whichever thread calls.
#[derive(Default)]
pub(crate) struct Workers {
    workers: Vec<Worker>,
    process: u32,
}

impl Workers {
    /// Starts any threads that `cores` cores lack.
    pub(crate) fn provide(&mut self, cores: usize) -> Result<(), RunError> {
        if cores > 1 {
            self.forget_if_forked();
        }
        for core in self.workers.len() + 1..cores {
            let mailbox = Arc::new(Mailbox::default());
            let served = mailbox.clone();
            // Host functions expect the stack of a main thread.
            let builder = std::thread::Builder::new().stack_size(8 << 20);
            let thread = builder.name(format!("partita-{core}")).spawn(move || served.serve(core));
            let thread = thread
                .map_err(|error| RunError::Internal(format!("cannot start a thread: {error}")))?;
            self.workers.push(Worker { mailbox, thread });
        }
        Ok(())
    }

    /// Sets cores `1..cores` to work on `run`.
    pub(crate) fn enlist(&self, cores: usize, run: &Arc<Dataflow>) {
        for worker in &self.workers[..cores - 1] {
            *worker.mailbox.run.lock().expect("no holder panics") = Some(run.clone());
            worker.wake();
        }
    }

    /// A forked process has its parent's handles, but none of the threads.
    fn forget_if_forked(&mut self) {
        let process = std::process::id();
        if std::mem::replace(&mut self.process, process) != process {
            std::mem::forget(std::mem::take(&mut self.workers));
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.forget_if_forked();
        for worker in &self.workers {
            worker.mailbox.closed.store(true, Ordering::Release);
            worker.wake();
        }
    }
}
