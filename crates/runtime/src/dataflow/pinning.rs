//! Keeps each worker on one CPU, near the memory that it touched first, where that cannot do harm.

use std::sync::LazyLock;
use std::thread::JoinHandle;

use partita_comm::Communicator;

use super::Seating;
use crate::Executable;

/// Under a launcher, a call that has no communicator cannot tell who shares its CPUs.
static IS_LAUNCHED: LazyLock<bool> = LazyLock::new(|| partita_comm::launcher().is_some());

/// The CPUs of one executor's cores. The calling thread is never pinned.
#[derive(Default)]
pub(crate) struct Pinning {
    /// The calling thread's CPU set, when it was last read.
    allowed: Vec<usize>,
    /// The same CPUs, by core.
    order: Vec<usize>,
    /// For each worker, the CPU to which it is pinned.
    pinned: Vec<Option<usize>>,
}

impl Pinning {
    /// Pins the workers of a long run if its cores fill the CPU set and no other rank shares that, and
    /// else frees them.
    pub(crate) fn arrange<'a>(
        &mut self,
        executable: &Executable,
        communicator: Option<&Communicator>,
        workers: impl Iterator<Item = &'a JoinHandle<()>>,
    ) {
        let Some((allowed, here)) = system::whereabouts() else { return };
        let is_private = communicator.map_or_else(|| !*IS_LAUNCHED, Communicator::has_own_cpus);
        let pins = is_private
            && executable.cores == allowed.len()
            && Seating::of(executable).suits_pinning;
        if allowed != self.allowed {
            (self.order, self.allowed) = (allowed.clone(), allowed);
        }
        // The caller may have moved, and a worker on its CPU would have to take turns with it.
        if let Some(core) = self.order.iter().position(|&cpu| cpu == here) {
            self.order.swap(0, core);
        }
        self.pinned.resize(self.pinned.len().max(executable.cores - 1), None);
        for (core, (worker, pinned)) in (1..executable.cores).zip(workers.zip(&mut self.pinned)) {
            let wanted = pins.then(|| self.order[core]);
            if std::mem::replace(pinned, wanted) != wanted {
                system::confine(worker, if pins { wanted.as_slice() } else { &self.allowed });
            }
        }
    }
}

#[cfg(target_os = "linux")]
pub(super) mod system {
    use std::os::unix::thread::JoinHandleExt;
    use std::thread::JoinHandle;

    const WORD: usize = libc::c_ulong::BITS as usize;

    type Mask = [libc::c_ulong; 128];

    /// The CPUs that this thread may use, and the one that it is on.
    pub(crate) fn whereabouts() -> Option<(Vec<usize>, usize)> {
        let mut mask: Mask = [0; _];
        // SAFETY: the size given is that of the mask.
        let status =
            unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
        let words = mask.into_iter().enumerate().filter(|&(_, word)| word != 0);
        let cpus = words.flat_map(|(at, word)| {
            (0..WORD).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * WORD + bit)
        });
        // SAFETY: this only asks the system.
        let here = unsafe { libc::sched_getcpu() }.try_into().ok().filter(|_| status == 0)?;
        Some((cpus.collect(), here))
    }

    /// A refusal costs only speed.
    pub(super) fn confine(thread: &JoinHandle<()>, cpus: &[usize]) {
        let mut mask: Mask = [0; _];
        cpus.iter().for_each(|cpu| mask[cpu / WORD] |= 1 << (cpu % WORD));
        let thread = thread.as_pthread_t() as libc::pthread_t;
        // SAFETY: the handle keeps the thread's id valid, and the size given is that of the mask.
        unsafe { libc::pthread_setaffinity_np(thread, size_of::<Mask>(), mask.as_ptr().cast()) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) mod system {
    pub(crate) fn whereabouts() -> Option<(Vec<usize>, usize)> {
        None
    }

    pub(super) fn confine(_: &std::thread::JoinHandle<()>, _: &[usize]) {}
}
