//! One-sided reads.

use std::ops::Range;
use std::sync::mpsc::channel;

use partita_comm::{Communicator, Error, Result, Segment, Window};

use crate::launch::succeeds;
use crate::scenarios::{Pending, patient, pattern, recv};
use crate::threads::on_each;

/// Rank 1 has nothing to share.
fn contents(rank: usize) -> Vec<u8> {
    pattern(rank, if rank == 1 { 0 } else { 100_000 + rank })
}

fn publish(comm: &Communicator, allocate: fn(usize) -> Result<Segment>) -> Window {
    let bytes = contents(comm.rank());
    let mut segment = allocate(bytes.len()).unwrap();
    segment.copy_from_slice(&bytes);
    Window::publish(comm, segment, &patient()).unwrap()
}

fn read(comm: &Communicator, window: &Window, rank: usize, range: Range<usize>) -> Pending {
    let (done, pending) = channel();
    window.read(rank, range, move |bytes| drop(done.send(bytes)));
    Pending(comm.clone(), pending)
}

pub fn every_rank_reads_every_segment(comm: &Communicator) {
    for allocate in [Segment::shared, Segment::private] {
        let window = publish(comm, allocate);
        for (rank, &len) in window.lens().iter().enumerate() {
            let ranges = [0..len, len / 2..len / 2 + len / 999, len..len];
            let reads = ranges.clone().map(|range| read(comm, &window, rank, range));
            for (range, read) in ranges.into_iter().zip(reads) {
                assert!(read.wait().unwrap() == contents(rank)[range]);
            }
            let outside = read(comm, &window, rank, 0..len + 1).wait();
            assert!(matches!(outside, Err(Error::Invalid(_))));
        }
    }
}

pub fn views_outlive_their_window(comm: &Communicator) {
    let window = publish(comm, Segment::shared);
    assert!(!window.uses_messages());
    let view = window.view(0, 10..5000).unwrap().unwrap();
    drop(window);
    comm.barrier(&patient()).unwrap();
    assert!(*view == contents(0)[10..5000]);
}

fn an_owner_that_has_finished_still_answers(comm: &Communicator) {
    let window = publish(comm, Segment::private);
    if comm.rank() == 1 {
        assert_eq!(recv(comm, 0, 0, 1).wait(), Err(Error::Left(0)));
        assert!(window.uses_messages() && window.view(0, 0..1).unwrap().is_none());
        assert!(read(comm, &window, 0, 0..100_000).wait_idly().unwrap() == contents(0));
        // Nor may a read that is still under way hold up the end of the job.
        read(comm, &window, 0, 0..100_000);
    }
}

#[test]
fn a_finished_owner_answers_on_threads() {
    on_each(
        Communicator::shuffled_threads(2, 0).unwrap(),
        an_owner_that_has_finished_still_answers,
    );
}

#[test]
fn a_finished_owner_answers_on_real_mpi() {
    succeeds(&[2], || an_owner_that_has_finished_still_answers(&Communicator::world().unwrap()));
}
