//! Ranks as threads.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partita_comm::{Absence, Communicator, Error, Watch, Window};

use crate::scenarios::{self, patient, recv, send};

pub fn on_each(comms: Vec<Communicator>, rank: impl Fn(&Communicator) + Sync) {
    std::thread::scope(|scope| {
        for comm in comms {
            let rank = &rank;
            scope.spawn(move || rank(&comm));
        }
    });
}

#[test]
fn scenarios_hold() {
    for size in [1, 2, 3, 5, 11] {
        on_each(Communicator::threads(size).unwrap(), scenarios::run_all);
    }
}

#[test]
fn scenarios_hold_when_transfers_are_shuffled() {
    for seed in 0..4 {
        let size = 2 + seed as usize % 2;
        on_each(Communicator::shuffled_threads(size, seed).unwrap(), scenarios::run_all);
    }
}

#[test]
fn a_ranks_messages_in_a_step_grow_as_the_logarithm_of_the_ranks() {
    let steps: [fn(&Communicator); 3] = [
        |comm| comm.barrier(&patient()).unwrap(),
        |comm| drop(comm.all_gather(vec![comm.rank() as u8], &patient()).unwrap()),
        |comm| drop(comm.broadcast(3, vec![1], &patient()).unwrap()),
    ];
    for size in [4_usize, 16, 64] {
        on_each(Communicator::threads(size).unwrap(), |comm| {
            // The messages that set the group up may not have left yet.
            comm.barrier(&patient()).unwrap();
            for step in steps {
                let before = comm.messages_sent();
                step(comm);
                assert!((1..=size.ilog2().into()).contains(&(comm.messages_sent() - before)));
            }
        });
    }
}

#[test]
fn a_late_rank_is_named_by_ranks_that_never_talk_to_it() {
    const LATE: usize = 5;
    let warned = AtomicUsize::new(0);
    on_each(Communicator::threads(8).unwrap(), |comm| {
        let named = Mutex::new(Vec::new());
        let warn = |absence: &Absence| {
            named.lock().unwrap().clone_from(&absence.missing);
            warned.fetch_add(1, SeqCst);
        };
        let warn_after = Some(Duration::from_secs(2));
        while comm.rank() == LATE && warned.load(SeqCst) < 7 {
            std::thread::sleep(Duration::from_millis(10));
        }
        comm.barrier(&Watch { warn: Some(&warn), warn_after, ..patient() }).unwrap();
        assert!(comm.rank() == LATE || *named.lock().unwrap() == [LATE]);
    });
}

#[test]
fn an_offer_lasts_until_every_rank_has_dropped_it() {
    on_each(Communicator::threads(7).unwrap(), |comm| {
        let bytes = Arc::new(vec![comm.rank() as u8]);
        let window = Window::offer(comm.duplicate_for_window(), bytes.clone(), vec![1; 7]);
        let kept = (comm.rank() == 5).then_some(window);
        comm.barrier(&patient()).unwrap();
        for (owner, window) in (0..7).zip(kept.iter().cycle()) {
            let (done, read) = std::sync::mpsc::channel();
            window.read(owner, 0..1, move |bytes| done.send(bytes).unwrap());
            assert_eq!(read.recv().unwrap(), Ok(vec![owner as u8]));
        }
        drop(kept);
        comm.barrier(&patient()).unwrap();
        assert_eq!(Arc::strong_count(&bytes), 1);
    });
}

#[test]
fn many_messages() {
    on_each(Communicator::threads(2).unwrap(), scenarios::many_messages);
}

#[test]
fn transfers_move_by_themselves() {
    on_each(Communicator::threads(3).unwrap(), scenarios::transfers_move_by_themselves);
}

#[test]
fn a_send_is_never_buffered() {
    on_each(Communicator::threads(2).unwrap(), |comm| {
        let sent = send(comm, 1 - comm.rank(), 0, vec![1]);
        comm.barrier(&patient()).unwrap();
        assert_eq!(sent.poll(), None);
        comm.barrier(&patient()).unwrap();
        assert_eq!(recv(comm, 1 - comm.rank(), 0, 1).wait().unwrap(), [1]);
        sent.wait().unwrap();
    });
}

#[test]
fn an_abort_fails_every_transfer() {
    on_each(Communicator::threads(3).unwrap(), |comm| {
        let aborted = Err(Error::Aborted { rank: 1, code: 7 });
        let pending = [send(comm, comm.rank(), 0, vec![1]), recv(comm, comm.rank(), 1, 1)];
        if comm.rank() == 1 {
            comm.abort(7);
        }
        pending.into_iter().for_each(|pending| assert_eq!(pending.wait(), aborted));
        assert_eq!(comm.duplicate().barrier(&patient()), aborted.map(drop));
    });
}

#[test]
fn a_dropped_rank_counts_as_left() {
    let comm = Communicator::threads(2).unwrap().swap_remove(0);
    assert_eq!(comm.duplicate().barrier(&patient()), Err(Error::Left(1)));
}

#[test]
fn a_panicking_callback_spoils_no_other_transfer() {
    let comm = Communicator::threads(1).unwrap().remove(0);
    comm.send_bytes(0, 0, vec![3], |_| panic!("on purpose"));
    assert_eq!(recv(&comm, 0, 0, 1).wait().unwrap(), [3]);
}

#[test]
fn a_group_needs_a_rank_and_cannot_have_too_many() {
    assert!(matches!(Communicator::threads(0), Err(Error::Invalid(_))));
    assert!(matches!(Communicator::threads(65_536), Err(Error::Invalid(_))));
}

#[test]
fn without_a_launcher_the_world_is_one_rank_and_loads_no_mpi() {
    let world = Communicator::world().unwrap();
    partita_comm::preload_mpi().unwrap();
    assert_eq!((world.rank(), world.size(), world.uses_mpi()), (0, 1, false));
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap_or_default().contains("libmpi"));
}

/// The tags of 64 messages from one rank to another, in the order in which their receives ended.
fn arrivals(comms: &[Communicator]) -> Vec<u32> {
    let (ended, order) = std::sync::mpsc::channel();
    for tag in 0..64 {
        let ended = ended.clone();
        comms[1].recv_bytes(0, tag, move |bytes| ended.send((tag, bytes)).unwrap());
    }
    // Lent bytes, which plans send, never travel inside a note.
    let sends: Vec<_> = (0..64).map(|tag| send(&comms[0], 1, tag, vec![tag as u8])).collect();
    sends.into_iter().for_each(|sent| drop(sent.wait().unwrap()));
    let check = |(tag, bytes)| {
        assert_eq!(bytes, Ok(vec![tag as u8]));
        tag
    };
    order.iter().take(64).map(check).collect()
}

#[test]
fn only_a_shuffled_group_lets_messages_overtake() {
    assert!(arrivals(&Communicator::threads(2).unwrap()).is_sorted());
    let shuffled = Communicator::shuffled_threads(2, 0).unwrap();
    // A starved process may take one message at a time, so it gets several tries.
    assert!((0..100).any(|_| !arrivals(&shuffled).is_sorted()));
}
