//! Ranks as threads.

use partita_comm::{Communicator, Error};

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
    for size in [1, 2, 3, 5] {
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
