//! The order, the homes and the locks of runs whose tasks do nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use partita_comm::Communicator;
use partita_plan::TaskId;

use super::pinning::system::whereabouts;
use super::{Pinning, Queues, Seating, Slot, lock};
use crate::executable::{Address, Base, Bound, BoundLoop, BoundStep, Compute};
use crate::{Call, Executable, Executor, Timing};

/// Instruction `index` is task `index`, and comes after each of `after(index)`.
fn dag(cores: usize, count: u32, after: impl Fn(u32) -> Vec<u32>) -> Executable {
    let successors = vec![Vec::new(); count as usize];
    let mut executable = Executable { cores, successors, ..Executable::default() };
    for index in 0..count {
        let compute = Compute { task: Some(TaskId(index)), loops: 0..0 };
        executable.instructions.push(Bound::Compute(compute));
        executable.awaited.push(after(index).len() as u32);
        after(index).into_iter().for_each(|it| executable.successors[it as usize].push(index));
    }
    executable
}

/// The count of locks is the whole process's.
fn alone() -> MutexGuard<'static, ()> {
    static RUNNING: Mutex<()> = Mutex::new(());
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn run(executor: &mut Executor, executable: &Arc<Executable>) -> Vec<Timing> {
    executor.reserve(executable, Call::default()).unwrap().run().unwrap().timings
}

#[test]
fn sixty_four_workers_take_no_lock_for_a_tiny_task() {
    let _alone = alone();
    // Sweeps of a stencil on 256 tiles.
    let neighbours = |index: u32| match index / 256 {
        0 => Vec::new(),
        sweep => [255, 0, 1].map(|step| (sweep - 1) * 256 + (index + step) % 256).into(),
    };
    let executable = Arc::new(dag(64, 200_000, neighbours));
    let before = lock::TAKEN.load(Relaxed);
    let timings = run(&mut Executor::default(), &executable);
    let taken = lock::TAKEN.load(Relaxed) - before;
    assert!((1..=4 * 64).contains(&taken), "{taken} locks");
    for (index, timing) in (0..).zip(&timings) {
        assert!(timing.core.is_some_and(|core| core < 64));
        assert!(neighbours(index).iter().all(|&it| timings[it as usize].end <= timing.start));
    }
}

#[test]
fn no_wake_is_lost_between_narrow_and_wide_parts() {
    let _alone = alone();
    let fork_and_join = |index: u32| match index % 10 {
        0 => (index.saturating_sub(9)..index).collect(),
        place => vec![index - place],
    };
    for cores in [2, 3, 8] {
        let (executable, mut executor) =
            (Arc::new(dag(cores, 91, fork_and_join)), Executor::default());
        for _ in 0..300 {
            assert!(run(&mut executor, &executable).iter().all(|timing| timing.core.is_some()));
        }
    }
}

/// Queues for `executable`, with the instructions at `ready` posted in that order.
fn posted(executable: &Executable, ready: &[usize]) -> (Queues, Vec<Slot>) {
    let queues = Queues::new(executable.cores, None);
    ready.iter().for_each(|&index| queues.post(Seating::of(executable).tickets[index]));
    (queues, executable.awaited.iter().copied().map(Slot::new).collect())
}

#[test]
fn a_core_takes_its_own_in_planned_order_and_then_steals() {
    let (queues, slots) = posted(&dag(2, 8, |_| Vec::new()), &[6, 1, 2, 4, 3, 0]);
    let (mut first, mut second) = (queues.sit(0, &slots), queues.sit(1, &slots));
    assert_eq!([(); 2].map(|()| first.take_own(&mut [])), [Some(0), Some(2)]);
    assert_eq!([(); 3].map(|()| second.take_own(&mut [])), [Some(1), Some(3), None]);
    assert_eq!(second.steal(true), Some(6));
    assert_eq!([(); 2].map(|()| first.take_own(&mut [])), [Some(4), None]);
    assert_eq!(second.steal(false), None);
}

#[test]
fn an_urgent_instruction_does_not_wait_for_its_busy_home() {
    let executable = dag(2, 8, |_| Vec::new());
    let ticket = |index: usize| Seating::of(&executable).tickets[index];
    let (queues, slots) = posted(&executable, &[1, 4, 6]);
    let (mut first, mut second) = (queues.sit(0, &slots), queues.sit(1, &slots));
    assert_eq!(second.take_own(&mut []), Some(1));
    assert_eq!(first.take_own(&mut [ticket(3)]), Some(3));
    assert_eq!(first.take_own(&mut [ticket(5)]), Some(4));
    assert_eq!(second.take_own(&mut []), Some(5));
}

#[test]
fn a_part_that_is_listed_last_is_as_urgent_as_its_task() {
    let mut executable = dag(1, 4, |_| Vec::new());
    executable.instructions[3] = Bound::Compute(Compute { task: Some(TaskId(0)), loops: 0..0 });
    let (queues, slots) = posted(&executable, &[0, 1, 2, 3]);
    let mut seat = queues.sit(0, &slots);
    assert_eq!([(); 4].map(|()| seat.take_own(&mut []).unwrap()), [0, 3, 1, 2]);
}

#[test]
fn whatever_writes_a_tile_again_has_the_same_home() {
    let mut executable = dag(3, 7, |_| Vec::new());
    for (at, tile) in [0, 1, 2, 3, 2, 1, 0].into_iter().enumerate() {
        let address = Address { base: Base::Table(0), offset: 64 * tile, advance: 0 };
        let addresses = at as u32..at as u32 + 1;
        executable.addresses.push(address);
        executable.steps.push(BoundStep { routine: 0, addresses, source: 0, elements: 1 });
        executable.loops.push(BoundLoop { count: 1, steps: at..at + 1 });
        executable.instructions[at] = Bound::Compute(Compute { task: None, loops: at..at + 1 });
    }
    let homes: Vec<_> = Seating::of(&executable).tickets.iter().map(|it| it.home).collect();
    assert_eq!(homes, [0, 1, 2, 0, 2, 1, 0]);
}

#[test]
fn workers_are_pinned_only_for_a_long_run_that_fills_a_set_of_their_own() {
    let Some((all, _)) = whereabouts() else { return };
    let start = |_| {
        let ((ask, asked), (answer, answers)) = (mpsc::channel::<()>(), mpsc::channel());
        let serve =
            move || asked.iter().for_each(|()| answer.send(whereabouts().unwrap().0).unwrap());
        (std::thread::spawn(serve), move || ask.send(()).map(|()| answers.recv().unwrap()).unwrap())
    };
    let workers: Vec<_> = all.iter().map(start).collect();
    let mut pinning = Pinning::default();
    let mut sets = |cores: usize, count: usize, communicator: Option<&Communicator>| {
        let mut executable = dag(cores, 0, |_| Vec::new());
        executable.steps.push(BoundStep { routine: 0, addresses: 0..0, source: 0, elements: 1 });
        executable.loops.push(BoundLoop { count, steps: 0..1 });
        let threads = workers.iter().map(|(thread, _)| thread);
        pinning.arrange(&executable, communicator, threads);
        assert_eq!(whereabouts().unwrap().0, all, "the caller stays free");
        workers[..cores - 1].iter().map(|(_, set)| set()).collect::<Vec<_>>()
    };
    let sharing = Communicator::threads(2).unwrap();
    let (full, long) = (all.len(), 1 << 40);
    for (cores, count, communicator) in
        [(full + 1, long, None), (full, long, Some(&sharing[0])), (full, 1, None)]
    {
        let mut pinned = sets(full, long, None);
        pinned.sort();
        pinned.dedup();
        assert_eq!(pinned.len(), all.len() - 1);
        assert!(pinned.iter().all(|set| set.len() == 1 && all.contains(&set[0])));
        assert!(sets(cores, count, communicator).iter().all(|set| *set == all));
    }
}
