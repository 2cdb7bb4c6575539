//! Threads that outlive runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use partita_comm::Communicator;
use partita_kernels::Workspace;

use crate::dataflow::{Dataflow, Lock, Pinning};
use crate::{Executable, RunError};

/// About what it costs to wake a sleeping thread.
const SPIN: Duration = Duration::from_micros(100);

/// Polls `done` for a short while, giving way to any thread that wants this core.
pub(crate) fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < SPIN {
        for _ in 0..16 {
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
    run: Lock<Option<Arc<Dataflow>>>,
}

impl Mailbox {
    fn serve(&self, core: usize) {
        let mut workspace = Workspace::default();
        while !self.closed.load(Ordering::Acquire) {
            if !spin_until(|| self.changed.load(Ordering::Acquire)) {
                std::thread::park();
            }
            if self.changed.swap(false, Ordering::AcqRel) {
                let run = self.run.lock().take();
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
    pinning: Pinning,
    process: u32,
}

impl Workers {
    /// Starts any threads that the cores of `executable` lack, and gives them their CPUs.
    pub(crate) fn provide(
        &mut self,
        executable: &Executable,
        communicator: Option<&Communicator>,
    ) -> Result<(), RunError> {
        if executable.cores == 1 {
            return Ok(());
        }
        self.forget_if_forked();
        for core in self.workers.len() + 1..executable.cores {
            let mailbox = Arc::new(Mailbox::default());
            let served = mailbox.clone();
            // Host functions expect the stack of a main thread.
            let builder = std::thread::Builder::new().stack_size(8 << 20);
            let thread = builder.name(format!("partita-{core}")).spawn(move || served.serve(core));
            let thread = thread
                .map_err(|error| RunError::Internal(format!("cannot start a thread: {error}")))?;
            self.workers.push(Worker { mailbox, thread });
        }
        self.pinning.arrange(executable, communicator, self.workers.iter().map(|it| &it.thread));
        Ok(())
    }

    /// Sets cores `1..cores` to work on `run`.
    pub(crate) fn enlist(&self, cores: usize, run: &Arc<Dataflow>) {
        for worker in &self.workers[..cores - 1] {
            *worker.mailbox.run.lock() = Some(run.clone());
            worker.wake();
        }
    }

    /// A forked process has its parent's handles, but none of the threads.
    fn forget_if_forked(&mut self) {
        let process = std::process::id();
        if std::mem::replace(&mut self.process, process) != process {
            std::mem::forget(std::mem::take(&mut self.workers));
            self.pinning = Pinning::default();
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
