//! Collective operations on an array that every rank of a pool has.

use bytemuck::Pod;
use ndarray::{Array, ArrayViewMut, Dimension};
use partita_cluster::Interrupt;
use partita_cluster::Round;
use partita_comm::{Communicator, Operand};
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::Element;

/// For the bytes that an operation moves, on its own communicator.
const DATA_TAG: u32 = 0;

/// One operation that all ranks have agreed to make, on their arrays as bytes.
pub struct Agreed<'a>(Round<'a>);

impl<'a> Agreed<'a> {
    /// Fails on every rank unless all describe the operation in the same words.
    pub(super) fn new(
        comm: &Communicator,
        what: Result<String>,
        interrupted: Interrupt<'a>,
    ) -> Result<Self> {
        let round = Round::new(comm, interrupted);
        let all = round.agree(what)?;
        if let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) {
            let message = format!("rank 0 called {}, but rank {rank} called {}", all[0], all[rank]);
            return Err(Error::new(ErrorKind::Disagreement, message));
        }
        Ok(Agreed(round))
    }

    /// Fills the master's `into` with the bytes of `rank`. Other ranks' `into` is ignored.
    pub fn get(self, rank: usize, bytes: &[u8], into: &mut [u8]) -> Result<()> {
        let comm = &self.0.comm;
        match comm.rank() {
            _ if rank >= comm.size() => {
                Err(partita_comm::Error::BadRank { rank, size: comm.size() })?
            }
            0 if rank == 0 => into.copy_from_slice(bytes),
            0 => comm.recv_and_wait(rank, DATA_TAG, into)?,
            this if this == rank => comm.send_and_wait(0, DATA_TAG, bytes)?,
            _ => {}
        }
        Ok(())
    }

    /// Copies the master's bytes to each rank that gives `into`.
    pub fn spread(self, bytes: &[u8], into: Option<&mut [u8]>) -> Result<()> {
        let wanted = self.0.agree(Ok(into.is_some()))?;
        let comm = &self.0.comm;
        match into {
            Some(into) => comm.recv_and_wait(0, DATA_TAG, into)?,
            None if comm.rank() == 0 => {
                let mut takers = (1..comm.size()).filter(|&rank| wanted[rank]);
                takers.try_for_each(|rank| comm.send_and_wait(rank, DATA_TAG, bytes))?;
            }
            None => {}
        }
        Ok(())
    }

    /// As [`Communicator::reduce`]. If `combine` fails anywhere, all ranks get its error, and the
    /// master's bytes may be partly combined.
    pub fn accumulate(
        self,
        operand: Operand,
        item_bytes: usize,
        mut combine: impl FnMut(&mut [u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        self.0.comm.reduce(DATA_TAG, operand, item_bytes, &mut |left, right| {
            if outcome.is_ok() {
                outcome = combine(left, right);
            }
        })?;
        self.0.agree(outcome).map(drop)
    }
}

/// An array of one shape and type on every rank. Dropping the window closes it.
pub struct PoolWindow<'a, T, D> {
    comm: Communicator,
    /// This rank's array, in any layout.
    pub memory: ArrayViewMut<'a, T, D>,
}

impl<'a, T: Element + Pod, D: Dimension> PoolWindow<'a, T, D> {
    pub(super) fn open(comm: &Communicator, memory: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let window = PoolWindow { comm: comm.duplicate_for("window"), memory };
        window.agree("open_window").map(|_| window)
    }

    /// On the master, a copy of the array of `rank`; on the others, zeros. Collective.
    pub fn get(&self, rank: usize) -> Result<Array<T, D>> {
        let agreed = self.agree(&format!("get({rank})"))?;
        let mut result = Array::from_elem(self.memory.raw_dim(), T::zeroed());
        let into = bytemuck::cast_slice_mut(result.as_slice_mut().expect("it is new"));
        let own = self.memory.as_standard_layout();
        agreed.get(rank, bytemuck::cast_slice(own.as_slice().expect("it is standard")), into)?;
        Ok(result)
    }

    /// Folds every rank's array into the master's, element by element and in order of rank. `op`
    /// must be associative. The workers' arrays stay as they are. Collective.
    pub fn accumulate(&mut self, op: impl Fn(T, T) -> T) -> Result<()> {
        let agreed = self.agree("accumulate")?;
        let mut copy = (!self.memory.is_standard_layout())
            .then(|| self.memory.as_standard_layout().into_owned());
        let elements = copy.as_mut().map_or(self.memory.as_slice_mut(), |copy| copy.as_slice_mut());
        let bytes = bytemuck::cast_slice_mut(elements.expect("one of them is standard"));
        let is_master = self.comm.rank() == 0;
        let operand = if is_master { Operand::Target(bytes) } else { Operand::Source(bytes) };
        agreed.accumulate(operand, size_of::<T>(), |left, right| {
            let pairs = bytemuck::cast_slice_mut(left).iter_mut().zip(bytemuck::cast_slice(right));
            pairs.for_each(|(left, &right)| *left = op(*left, right));
            Ok(())
        })?;
        if let Some(copy) = copy.filter(|_| is_master) {
            self.memory.assign(&copy);
        }
        Ok(())
    }

    fn agree(&self, operation: &str) -> Result<Agreed<'static>> {
        let what = format!("{operation} on {} of shape {:?}", T::DTYPE, self.memory.shape());
        Agreed::new(&self.comm, Ok(what), None)
    }
}
