//! What every transport must do. Each function is one rank's side, and gets a fresh duplicate.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partita_comm::{Absence, Communicator, Error, MAX_TAG, Operand, Result, Watch};

pub const ALL: &[fn(&Communicator)] = &[
    ring_of_every_size,
    equal_tags_match_in_start_order,
    different_tags_overtake,
    a_size_mismatch_uses_up_the_message,
    callbacks_start_transfers,
    bad_peers_and_tags_are_refused,
    collectives,
    reductions_keep_the_order_of_ranks,
    duplicates_do_not_mix,
    ranks_in_different_steps_are_told,
    a_rank_that_leaves_fails_those_who_wait,
    a_rank_that_leaves_is_named_by_all,
    ranks_that_leave_a_gather_are_still_heard,
    a_broadcast_that_meets_another_step_hangs_nobody,
    late_ranks_are_named,
    a_wait_can_be_interrupted,
    crate::windows::every_rank_reads_every_segment,
    crate::windows::views_outlive_their_window,
];

pub fn run_all(world: &Communicator) {
    for scenario in ALL {
        scenario(&world.duplicate());
        world.barrier(&patient()).unwrap();
    }
}

/// Turns a hang into a failure.
pub fn patient() -> Watch<'static> {
    Watch { fail_after: Some(Duration::from_secs(120)), ..Watch::default() }
}

pub struct Pending(pub Communicator, pub Receiver<Result<Vec<u8>>>);

impl Pending {
    pub fn poll(&self) -> Option<Result<Vec<u8>>> {
        self.1.try_recv().ok()
    }

    pub fn wait(self) -> Result<Vec<u8>> {
        let mut result = None;
        let ready = || {
            result = self.poll();
            result.is_some()
        };
        self.0.wait_until(ready, &patient()).unwrap();
        result.unwrap()
    }

    /// Leaves all the work to the progress thread.
    pub fn wait_idly(self) -> Result<Vec<u8>> {
        self.1.recv_timeout(patient().fail_after.unwrap()).unwrap()
    }
}

pub fn send(comm: &Communicator, peer: usize, tag: u32, bytes: Vec<u8>) -> Pending {
    let (done, pending) = channel();
    let (start, len) = (bytes.as_ptr(), bytes.len());
    // SAFETY: the callback owns the bytes.
    unsafe { comm.send(peer, tag, start, len, move |r| drop(done.send(r.map(|()| bytes)))) };
    Pending(comm.clone(), pending)
}

pub fn recv(comm: &Communicator, peer: usize, tag: u32, len: usize) -> Pending {
    let (done, pending) = channel();
    let mut bytes = vec![0; len];
    let start = bytes.as_mut_ptr();
    // SAFETY: the callback owns the bytes.
    unsafe { comm.recv(peer, tag, start, len, move |r| drop(done.send(r.map(|()| bytes)))) };
    Pending(comm.clone(), pending)
}

fn finish(sends: impl IntoIterator<Item = Pending>) {
    sends.into_iter().for_each(|sent| drop(sent.wait().unwrap()));
}

pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

pub fn neighbours(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size())
}

fn ring_of_every_size(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    for chunk in [comm.chunk_bytes(), 1024 + comm.rank()] {
        comm.set_chunk_bytes(chunk);
        for len in [0, 1, 1023, 1024, 1025, 2048, 2049, 4096, 1 << 20] {
            let sent = send(comm, right, MAX_TAG, pattern(comm.rank(), len));
            assert!(recv(comm, left, MAX_TAG, len).wait().unwrap() == pattern(left, len));
            sent.wait().unwrap();
        }
    }
}

fn equal_tags_match_in_start_order(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    comm.set_chunk_bytes(10_000);
    let len = |index: usize| [50_000, 3, 0, 5000][index % 4];
    let early: Vec<_> = (0..20).map(|i| recv(comm, left, 0, len(i))).collect();
    let sent: Vec<_> = (0..40).map(|i| send(comm, right, 0, pattern(i, len(i)))).collect();
    comm.barrier(&patient()).unwrap();
    let late: Vec<_> = (20..40).map(|i| recv(comm, left, 0, len(i))).collect();
    for (i, received) in early.into_iter().chain(late).enumerate() {
        assert!(received.wait().unwrap() == pattern(i, len(i)), "message {i}");
    }
    finish(sent);
}

fn different_tags_overtake(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    let sent = [1, 2].map(|tag| send(comm, right, tag, pattern(tag as usize, 100_000)));
    for tag in [2, 1] {
        assert!(recv(comm, left, tag, 100_000).wait().unwrap() == pattern(tag as usize, 100_000));
    }
    finish(sent);
}

fn a_size_mismatch_uses_up_the_message(comm: &Communicator) {
    let (peer, right) = neighbours(comm);
    comm.set_chunk_bytes(1024);
    for (sent, expected) in [(8, 4), (4, 8), (0, 1), (1, 0), (4096, 2048), (2048, 4096)] {
        let sends = [send(comm, right, 5, vec![1; sent]), send(comm, right, 5, vec![2; 3])];
        let error = recv(comm, peer, 5, expected).wait().unwrap_err();
        assert_eq!(error, Error::SizeMismatch { peer, tag: 5, sent, expected });
        assert_eq!(recv(comm, peer, 5, 3).wait().unwrap(), [2; 3]);
        finish(sends);
    }
}

fn callbacks_start_transfers(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    if comm.rank() == 0 {
        let sent = send(comm, right, 0, vec![0; 5000]);
        assert!(recv(comm, left, 0, 4999 + comm.size()).wait().unwrap()[4999..].is_sorted());
        sent.wait().unwrap();
    } else {
        let (done, forwarded) = channel();
        let relay = comm.clone();
        comm.recv_bytes(left, 0, move |bytes| {
            let bytes = [bytes.unwrap(), vec![relay.rank() as u8]].concat();
            relay.send_bytes(right, 0, bytes, move |r| done.send(r.map(|()| vec![])).unwrap());
        });
        Pending(comm.clone(), forwarded).wait().unwrap();
    }
}

fn bad_peers_and_tags_are_refused(comm: &Communicator) {
    let size = comm.size();
    assert_eq!(send(comm, size, 0, vec![]).wait(), Err(Error::BadRank { rank: size, size }));
    assert_eq!(recv(comm, 0, MAX_TAG + 1, 0).wait(), Err(Error::BadTag(MAX_TAG + 1)));
    assert_eq!(comm.broadcast(size, vec![], &patient()), Err(Error::BadRank { rank: size, size }));
}

fn collectives(comm: &Communicator) {
    let parts: Vec<_> = (0..comm.size()).map(|rank| pattern(rank, rank * 30_000)).collect();
    let mine = &parts[comm.rank()];
    assert!(comm.all_gather(mine.clone(), &patient()).unwrap() == parts);
    for (root, part) in parts.iter().enumerate() {
        assert!(comm.broadcast(root, mine.clone(), &patient()).unwrap() == *part);
    }
    assert_eq!(comm.hosts().len(), comm.size());
}

fn reductions_keep_the_order_of_ranks(comm: &Communicator) {
    // Each item is a run of ranks, and only adjoining runs join.
    let mut join = |left: &mut [u8], right: &[u8]| {
        for (left, right) in left.chunks_mut(3).zip(right.chunks(3)) {
            assert_eq!((left[1] + 1, left[2]), (right[0], right[2]));
            left[1] = right[1];
        }
    };
    for items in [0, 1, 400_000] {
        let runs = |first: usize, last: usize| -> Vec<u8> {
            (0..items).flat_map(|item| [first as u8, last as u8, item as u8]).collect()
        };
        let mut bytes = runs(comm.rank(), comm.rank());
        let operand =
            if comm.rank() == 0 { Operand::Target(&mut bytes) } else { Operand::Source(&bytes) };
        comm.reduce(0, operand, 3, &mut join).unwrap();
        assert!(comm.rank() > 0 || bytes == runs(0, comm.size() - 1));
    }
}

fn duplicates_do_not_mix(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    let sibling = comm.duplicate();
    let comms = [comm.clone(), sibling.duplicate(), comm.duplicate(), sibling];
    let sent: Vec<_> = (0..4).map(|i| send(&comms[i], right, 0, vec![i as u8])).collect();
    for i in (0..4).rev() {
        assert_eq!(recv(&comms[i], left, 0, 1).wait().unwrap(), [i as u8]);
    }
    finish(sent);
}

fn ranks_in_different_steps_are_told(comm: &Communicator) {
    let result = match comm.rank() {
        0 => comm.barrier(&patient()),
        _ => comm.all_gather(vec![1], &patient()).map(drop),
    };
    assert_eq!(matches!(result, Err(Error::OutOfStep { .. })), comm.size() > 1);
    comm.barrier(&patient()).unwrap();
}

fn a_rank_that_leaves_fails_those_who_wait(comm: &Communicator) {
    if comm.rank() == 0 {
        (1..comm.size()).for_each(|peer| comm.send_bytes(peer, 1, vec![7], drop));
        let never = recv(comm, 0, 9, 1);
        let witness = comm.duplicate();
        comm.close();
        assert_eq!(never.wait(), Err(Error::Closed));
        assert_eq!(send(comm, 0, 0, vec![]).wait(), Err(Error::Closed));
        return witness.barrier(&patient()).unwrap();
    }
    let witness = comm.duplicate();
    assert_eq!(recv(comm, 0, 0, 1).wait(), Err(Error::Left(0)));
    assert_eq!(recv(comm, 0, 1, 1).wait().unwrap(), [7], "what it sent before still arrives");
    send(comm, 0, 0, vec![0; 1 << 20]).wait().unwrap();
    assert!(matches!(comm.barrier(&patient()), Err(Error::Left(_))));
    witness.barrier(&patient()).unwrap();
}

fn a_rank_that_leaves_is_named_by_all(comm: &Communicator) {
    let last = comm.size() - 1;
    let (gather, broadcast) = (comm.duplicate(), comm.duplicate());
    if comm.rank() != last {
        assert_eq!(gather.all_gather(vec![0; 5000], &patient()), Err(Error::Left(last)));
        assert_eq!(broadcast.broadcast(last, vec![], &patient()), Err(Error::Left(last)));
    }
}

fn ranks_that_leave_a_gather_are_still_heard(comm: &Communicator) {
    let parts: Vec<_> = (0..comm.size()).map(|rank| pattern(rank, rank * 3000)).collect();
    let mine = parts[comm.rank()].clone();
    if comm.rank() % 3 == 1 {
        comm.leave_all_gather(mine);
    } else {
        assert!(comm.all_gather(mine, &patient()).unwrap() == parts);
    }
}

fn a_broadcast_that_meets_another_step_hangs_nobody(comm: &Communicator) {
    match comm.rank() {
        0 if comm.size() == 1 => {}
        0 => assert!(matches!(comm.barrier(&patient()), Err(Error::OutOfStep { .. }))),
        _ => {
            let result = comm.broadcast(0, vec![], &patient());
            assert!(matches!(result, Err(Error::OutOfStep { .. } | Error::Left(_))), "{result:?}");
        }
    }
}

fn late_ranks_are_named(comm: &Communicator) {
    let witness = comm.duplicate();
    if comm.rank() == 0 && comm.size() > 1 {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let watch = Watch {
            warn: Some(&|absence: &Absence| warnings.lock().unwrap().push(absence.missing.clone())),
            warn_after: Some(Duration::from_millis(5)),
            fail_after: Some(Duration::from_millis(30)),
            interrupted: None,
        };
        let Err(Error::Timeout(absence)) = comm.barrier(&watch) else { panic!("no timeout") };
        let late: Vec<_> = (1..comm.size()).collect();
        assert_eq!(absence.missing, late);
        assert_eq!(*warnings.lock().unwrap(), [late]);
        assert_eq!(comm.barrier(&patient()), Err(Error::Closed));
    }
    witness.barrier(&patient()).unwrap();
}

fn a_wait_can_be_interrupted(comm: &Communicator) {
    let watch = Watch { interrupted: Some(&|| true), ..patient() };
    assert_eq!(comm.wait_until(|| false, &watch), Err(Error::Interrupted));
    comm.barrier(&patient()).unwrap();
}

/// More messages in flight than there are tags.
pub fn many_messages(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    let tag = |index: u32| index % (MAX_TAG + 1);
    let message = |i: u32| i.to_le_bytes().repeat(if i.is_multiple_of(10) { 600 } else { 1 });
    let sent: Vec<_> = (0..40_000).map(|i| send(comm, right, tag(i), message(i))).collect();
    let got: Vec<_> = (0..40_000).map(|i| recv(comm, left, tag(i), message(i).len())).collect();
    (0..).zip(got).for_each(|(i, got)| assert!(got.wait().unwrap() == message(i)));
    finish(sent);
}

/// Neither side calls into the communicator once it has started its transfers.
pub fn transfers_move_by_themselves(comm: &Communicator) {
    let (left, right) = neighbours(comm);
    let sent = send(comm, right, 0, pattern(comm.rank(), 4 << 20));
    assert!(recv(comm, left, 0, 4 << 20).wait_idly().unwrap() == pattern(left, 4 << 20));
    sent.wait_idly().unwrap();
}
