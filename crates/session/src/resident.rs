//! An array that stays on the ranks that made it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use ndarray::ArrayD;
use partita_base::{ArrayType, Region, Span, dense_strides};
use partita_cluster::watch;
use partita_cluster::{Cluster, Interrupt};
use partita_comm::{Communicator, Window};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Cut, Distribution};
use partita_runtime::{Away, Element, Held, Values};

/// Runs of another rank's bytes that lie this close are fetched as one.
const GAP_BYTES: usize = 4096;
/// The most bytes in one fetch, and the most fetches under way.
const FETCH_BYTES: usize = 1 << 20;
const FETCHES: usize = 32;

/// An immutable array that later calls on its cluster take without moving data.
///
/// A large one is spread: each rank keeps one block. Its memory is freed once every rank has
/// dropped all clones of the handle.
#[derive(Clone)]
pub struct Resident(Arc<Shared>);

struct Shared {
    ty: ArrayType,
    cluster: Cluster,
    /// `None` if every rank has all of it.
    grid: Option<Distribution>,
    keeping: Keeping,
}

enum Keeping {
    /// Each rank's piece, or the one array that all of them have.
    Here(Vec<Arc<Values>>),
    /// The one array of a cluster's only rank, which a device has made.
    OnDevice(Arc<Away>),
    /// This rank's piece, and the way to the others.
    Apart { own: Arc<Values>, window: Window, channel: Communicator, process: u32 },
}

struct Piece(Arc<Values>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// Bytes of a piece, and where in the result they go.
type Run = (Range<usize>, usize);

impl Resident {
    pub(crate) fn here(
        ty: ArrayType,
        cluster: &Cluster,
        grid: Option<&Distribution>,
        pieces: Vec<Arc<Values>>,
    ) -> Resident {
        let (cluster, grid) = (cluster.clone(), grid.cloned());
        Resident(Arc::new(Shared { ty, cluster, grid, keeping: Keeping::Here(pieces) }))
    }

    pub(crate) fn on_device(cluster: &Cluster, away: Arc<Away>) -> Resident {
        let (ty, cluster) = (away.ty().clone(), cluster.clone());
        Resident(Arc::new(Shared { ty, cluster, grid: None, keeping: Keeping::OnDevice(away) }))
    }

    /// Offers this rank's piece on a `channel` that serves nothing else.
    pub(crate) fn apart(
        ty: ArrayType,
        cluster: &Cluster,
        grid: &Distribution,
        own: Arc<Values>,
        channel: Communicator,
    ) -> Resident {
        let whole = Region::whole(&ty.shape);
        let lens =
            (0..channel.size()).map(|rank| grid.part(&whole, rank).elements() * ty.dtype.size());
        let window = Window::offer(channel.clone(), Arc::new(Piece(own.clone())), lens.collect());
        let keeping = Keeping::Apart { own, window, channel, process: std::process::id() };
        Resident(Arc::new(Shared {
            ty,
            cluster: cluster.clone(),
            grid: Some(grid.clone()),
            keeping,
        }))
    }

    /// An array in even bands along its first axis. `parts` start this rank's band, whose rest is
    /// arbitrary. Every rank must make the call, and none may read before it knows that all have.
    #[doc(hidden)]
    pub fn of_bands(cluster: &Cluster, ty: ArrayType, parts: &[&[u8]]) -> Result<Resident> {
        let grid = Distribution { cuts: vec![Cut::even(0, cluster.size())] };
        let group = cluster.group().filter(|_| grid.suits(&ty.shape, cluster.size()));
        let refusal =
            || Error::new(ErrorKind::Argument, format!("no bands of {ty} are like these"));
        let channel = group.ok_or_else(refusal)?.communicator.duplicate_for_window();
        let band = grid.part(&Region::whole(&ty.shape), cluster.rank());
        let mut own = Values::new(&ArrayType::new(ty.dtype, &band.shape()))?;
        let mut rest = own.bytes_mut();
        for part in parts {
            rest.split_off_mut(..part.len()).ok_or_else(refusal)?.copy_from_slice(part);
        }
        Ok(Resident::apart(ty, cluster, &grid, Arc::new(own), channel))
    }

    /// The piece of this process, if the others are in other processes.
    #[doc(hidden)]
    pub fn own_piece(&self) -> Option<&Values> {
        match &self.0.keeping {
            Keeping::Apart { own, .. } => Some(own),
            Keeping::Here(_) | Keeping::OnDevice(_) => None,
        }
    }

    /// The dtype and shape.
    pub fn ty(&self) -> &ArrayType {
        &self.0.ty
    }

    /// The cluster whose ranks keep it.
    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    /// Whether each rank keeps only a part.
    pub fn is_spread(&self) -> bool {
        self.0.grid.is_some()
    }

    pub(crate) fn distribution(&self) -> Option<&Distribution> {
        self.0.grid.as_ref()
    }

    /// For each rank that keeps a part of its own, the indices of that part along each axis.
    pub fn pieces(&self) -> Vec<Vec<Range<usize>>> {
        let ranges = |piece: Region| piece.iter().map(|span| span.start..span.end).collect();
        self.regions().map(ranges).collect()
    }

    fn regions(&self) -> impl Iterator<Item = Region> {
        let (whole, grid) = (Region::whole(&self.ty().shape), self.distribution());
        let part = move |rank| grid.map_or_else(|| whole.clone(), |grid| grid.part(&whole, rank));
        (0..grid.map_or(1, Distribution::ranks)).map(part)
    }

    /// What `rank` keeps. It must be a rank of this process.
    pub(crate) fn held(&self, rank: usize) -> Held<'static> {
        match &self.0.keeping {
            Keeping::Here(pieces) => Held::Made(pieces.get(rank).unwrap_or(&pieces[0]).clone()),
            Keeping::OnDevice(away) => Held::Away(away.clone()),
            Keeping::Apart { own, .. } => Held::Made(own.clone()),
        }
    }

    /// The same, in the host's memory.
    pub(crate) fn piece(&self, rank: usize) -> Result<Arc<Values>> {
        match self.held(rank) {
            Held::Made(values) => Ok(values),
            Held::Away(away) => Ok(away.recall()?.0),
            Held::Lent(..) | Held::File(_) => unreachable!("a handle owns its elements"),
        }
    }

    /// The same on all ranks of a collective cluster, and different for each spread array.
    pub(crate) fn identity(&self) -> u64 {
        match &self.0.keeping {
            Keeping::Here(_) | Keeping::OnDevice(_) => 0,
            Keeping::Apart { channel, .. } => channel.context(),
        }
    }

    /// A copy of all elements, which must be `T`s. The other ranks need not take part.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        self.slice(&self.ty().shape.iter().map(|&len| 0..len).collect::<Vec<_>>())
    }

    /// As [`Resident::to_array`], for one range of indices along each axis.
    pub fn slice<T: Element>(&self, ranges: &[Range<usize>]) -> Result<ArrayD<T>> {
        let values = self.read(ranges, None)?;
        let Some(elements) = values.as_slice::<T>() else {
            let message = format!("the array is {}, not {}", self.ty(), T::DTYPE);
            return Err(Error::new(ErrorKind::Argument, message));
        };
        Ok(ArrayD::from_shape_vec(&values.ty().shape[..], elements.to_vec()).expect("sizes agree"))
    }

    /// As [`Resident::slice`], in bytes.
    #[doc(hidden)]
    pub fn read(&self, ranges: &[Range<usize>], interrupted: Interrupt) -> Result<Values> {
        let ty = self.ty();
        let region: Region = ranges.iter().map(|range| Span::new(range.start, range.end)).collect();
        let is_inside = region.iter().zip(&ty.shape).all(|(span, &len)| span.end <= len);
        if region.len() != ty.shape.len() || !is_inside {
            return Err(Error::new(ErrorKind::Argument, format!("{region} is no part of {ty}")));
        }
        if let Keeping::OnDevice(away) = &self.0.keeping
            && let Some(values) = away.read(&region)?
        {
            return Ok(values);
        }
        let mut result = Values::new(&ArrayType::new(ty.dtype, &region.shape()))?;
        for (rank, piece) in self.regions().enumerate() {
            let runs = runs(&piece, &region, ty.dtype.size());
            match &self.0.keeping {
                Keeping::Apart { process, .. } if *process != std::process::id() => {
                    let message = "a forked process cannot read its parent's resident arrays";
                    return Err(Error::new(ErrorKind::Communication, message));
                }
                Keeping::Apart { window, channel, .. } if rank != channel.rank() => {
                    fetch(window, channel, rank, runs, result.bytes_mut(), interrupted)?;
                }
                _ => {
                    let own = self.piece(rank)?;
                    runs.for_each(|run| place(own.bytes(), 0, run, result.bytes_mut()))
                }
            }
        }
        Ok(result)
    }
}

impl fmt::Debug for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Resident({} on {:?})", self.ty(), self.cluster())
    }
}

/// The gapless runs that `piece` and `wanted` share, in order and no longer than a fetch.
fn runs(piece: &Region, wanted: &Region, size: usize) -> impl Iterator<Item = Run> + use<> {
    let frames = [piece, wanted].map(|frame| (frame.clone(), dense_strides(&frame.shape())));
    piece.intersect(wanted).into_iter().flat_map(move |common| {
        let is_whole = |axis: usize| frames.iter().all(|(frame, _)| frame[axis] == common[axis]);
        let outer = (0..common.len()).rfind(|&axis| !is_whole(axis)).unwrap_or(0);
        let length: usize = common[outer..].iter().map(|span| span.len()).product();
        let frames = frames.clone();
        (0..common.elements() / length).flat_map(move |run| {
            let [from, to] = frames.each_ref().map(|(frame, strides)| {
                let (mut rest, mut offset) = (run * length, 0);
                for axis in (0..common.len()).rev() {
                    let index = common[axis].start - frame[axis].start + rest % common[axis].len();
                    (rest, offset) =
                        (rest / common[axis].len(), offset + index * strides[axis] as usize);
                }
                offset * size
            });
            let bytes = length * size;
            let part = move |at: usize| (from + at..from + bytes.min(at + FETCH_BYTES), to + at);
            (0..bytes).step_by(FETCH_BYTES).map(part)
        })
    })
}

/// Copies a run out of `bytes`, which begin at `start` of their piece.
fn place(bytes: &[u8], start: usize, (from, to): Run, result: &mut [u8]) {
    result[to..][..from.len()].copy_from_slice(&bytes[from.start - start..from.end - start]);
}

fn fetch(
    window: &Window,
    channel: &Communicator,
    rank: usize,
    runs: impl Iterator<Item = Run>,
    result: &mut [u8],
    interrupted: Interrupt,
) -> Result<()> {
    let mut runs = runs.peekable();
    let (sender, arrivals) = mpsc::channel();
    let mut under_way = 0;
    loop {
        while under_way < FETCHES
            && let Some(first) = runs.next()
        {
            let (mut range, mut served) = (first.0.clone(), vec![first]);
            while let Some(run) = runs.next_if(|(next, _)| {
                next.start <= range.end + GAP_BYTES && next.end <= range.start + FETCH_BYTES
            }) {
                range.end = run.0.end;
                served.push(run);
            }
            let (sender, start) = (sender.clone(), range.start);
            window.read(rank, range, move |bytes| drop(sender.send((bytes, start, served))));
            under_way += 1;
        }
        if under_way == 0 {
            return Ok(());
        }
        let mut arrived = None;
        let has_arrived = || {
            arrived = arrived.take().or_else(|| arrivals.try_recv().ok());
            arrived.is_some()
        };
        channel.wait_until(has_arrived, &watch(interrupted))?;
        let (bytes, start, served) = arrived.expect("the wait is over");
        let bytes = bytes?;
        served.into_iter().for_each(|run| place(&bytes, start, run, result));
        under_way -= 1;
    }
}
