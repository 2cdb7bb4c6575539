//! Folds all ranks' bytes into rank 0's.

use crate::belt::Belt;
use crate::bulk::Flight;
use crate::{Communicator, Error, Result, Segment};

/// A chunk is still in the cache when it is combined.
const REDUCTION_CHUNK_BYTES: usize = 512 << 10;

/// One rank's part in a reduction.
pub enum Operand<'a> {
    /// Rank 0's, which becomes the result.
    Target(&'a mut [u8]),
    /// Any other rank's, which stays as it is.
    Source(&'a [u8]),
}

#[doc(hidden)]
impl Communicator {
    /// Folds all ranks' bytes into rank 0's, in order of rank, over a binomial tree. Collective.
    ///
    /// It cannot be interrupted, so agree first that every rank has arrived.
    ///
    /// Chunks hold whole items and move up the tree independently, so its levels work at once.
    /// Within a host, those of a long operand are combined straight from shared memory.
    /// `combine(left, right)` leaves its result in `left`.
    pub fn reduce(
        &self,
        tag: u32,
        operand: Operand,
        item_bytes: usize,
        combine: &mut dyn FnMut(&mut [u8], &[u8]),
    ) -> Result<()> {
        let rank = self.rank();
        let chunk = REDUCTION_CHUNK_BYTES.next_multiple_of(item_bytes.max(1));
        let reach = if rank == 0 { self.size() } else { 1 << rank.trailing_zeros() };
        let steps = (0..).map(|level| 1 << level).take_while(|&step| step < reach);
        let chunks = match &operand {
            Operand::Target(bytes) => bytes.len(),
            Operand::Source(bytes) => bytes.len(),
        }
        .div_ceil(chunk);
        let belt = |peer| Belt { comm: self, peer, tag, chunk_bytes: chunk, chunks };
        let sender = if rank > 0 { belt(rank - reach).sender()? } else { None };
        let mut children = steps
            .map(|step| rank + step)
            .filter(|&child| child < self.size())
            .map(|child| Ok((child, belt(child).receiver()?)))
            .collect::<Result<Vec<_>>>()?;
        let is_leaf = children.is_empty();
        let mut incoming = Segment::private(chunk)?;
        let mut fold_children = |own: &mut [u8]| {
            children.iter_mut().try_for_each(|(child, receiver)| match receiver {
                Some(receiver) if receiver.has_more() => {
                    receiver.take(own.len(), |theirs| combine(own, theirs))
                }
                _ => {
                    let incoming = &mut incoming[..own.len()];
                    self.recv_and_wait(*child, tag, incoming).map(|()| combine(own, incoming))
                }
            })
        };
        let operand = match (operand, sender) {
            (Operand::Source(bytes), Some(sender)) => {
                Operand::Source(sender.send(bytes, &mut fold_children)?)
            }
            (operand, _) => operand,
        };
        match operand {
            Operand::Target(bytes) if rank == 0 => {
                bytes.chunks_mut(chunk).try_for_each(fold_children)
            }
            Operand::Source(bytes) if rank > 0 && is_leaf => {
                let flight = Flight::new(self)?;
                bytes.chunks(chunk).for_each(|piece| flight.send(rank - reach, tag, piece));
                flight.wait()
            }
            Operand::Source(bytes) if rank > 0 => {
                let (mut filling, mut leaving) =
                    (Segment::private(chunk)?, Segment::private(chunk)?);
                let mut leaving_len = None;
                for piece in bytes.chunks(chunk).map(Some).chain([None]) {
                    let flight = Flight::new(self)?;
                    if let Some(len) = leaving_len {
                        flight.send(rank - reach, tag, &leaving[..len]);
                    }
                    if let Some(piece) = piece {
                        filling[..piece.len()].copy_from_slice(piece);
                        fold_children(&mut filling[..piece.len()])?;
                    }
                    flight.wait()?;
                    drop(flight);
                    leaving_len = piece.map(<[u8]>::len);
                    std::mem::swap(&mut filling, &mut leaving);
                }
                Ok(())
            }
            _ => Err(Error::Invalid("the target of a reduction is rank 0's alone".into())),
        }
    }
}
