//! Inputs that share memory. They stay apart, and cost nothing, until one of them is written to.

use partita_base::{IndexMap, Shape};

use crate::error::{ensure, error};
use crate::storage::{Face, Link};
use crate::{Array, Index, Result, Tracer};

/// An input, with the strides of the caller's array, and the address of its first element.
pub type Placed = (Array, isize);

/// The addresses of the lowest and the highest element of a non-empty array.
fn bounds((array, address): &Placed) -> (isize, isize) {
    let reach = array.shape().iter().zip(array.strides()).map(|(&n, s)| (n as isize - 1) * s);
    reach.fold((*address, *address), |(low, high), by| (low + by.min(0), high + by.max(0)))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The view of `frame` that starts at element `first` and has the layout of `like`, if slices and
/// reshapes can make it.
pub(crate) fn strided(frame: &Array, first: usize, like: &Array) -> Option<Array> {
    let size = like.dtype().size();
    let mut axes: Vec<_> = (0..like.ndim()).filter(|&axis| like.shape()[axis] > 1).collect();
    axes.sort_by_key(|&axis| -like.strides()[axis].abs());
    let cut = |view: &Array, start: usize, len: usize, step: usize| {
        let (start, stop) = (Some(start as i64), Some((start + (len - 1) * step + 1) as i64));
        let view =
            view.basic_view(&[Index::Ellipsis, Index::Slice { start, stop, step: step as i64 }]);
        view.ok().filter(|view| view.shape().last() == Some(&len))
    };
    // The last axis of `view` is always a gapless run that holds the axes still to be made.
    let mut view = cut(frame, first, frame.size() - first, 1)?;
    for (made, &axis) in axes.iter().enumerate() {
        let (len, bytes) = (like.shape()[axis], like.strides()[axis].unsigned_abs());
        let step = Some(bytes / size).filter(|&step| step > 0 && step * size == bytes)?;
        if made + 1 == axes.len() {
            view = cut(&view, 0, len, step)?;
            break;
        }
        // Rows must divide the run as well as the step, or the last one could be cut short.
        let row = if made == 0 { step } else { gcd(step, view.shape()[made]) };
        let rows = (len - 1) * (step / row) + 1;
        let shape: Shape = view.shape()[..made].iter().copied().chain([rows, row]).collect();
        let split = cut(&view, 0, rows * row, 1)?.reshape_to(&shape).ok()?;
        view = cut(&split.swapaxes(-1, -2).ok()?, 0, len, step / row)?.swapaxes(-1, -2).ok()?;
    }
    if axes.is_empty() {
        view = view.basic_view(&[Index::At(0)]).ok()?;
    }
    let mut map = IndexMap { shape: like.shape().into(), axes: Default::default() };
    map.axes.extend(axes.iter().map(|&axis| match like.strides()[axis] {
        ..0 => partita_base::AxisMap::along(axis, like.shape()[axis] - 1, -1),
        _ => partita_base::AxisMap::along(axis, 0, 1),
    }));
    Some(view.view(&map))
}

impl Tracer {
    /// Declares that these whole inputs overlap. If some have been written to, they come last.
    #[doc(hidden)]
    pub fn share_memory(&self, members: Vec<Placed>) -> Result<()> {
        let mut written = false;
        for (member, _) in &members {
            self.ensure_owns(member)?;
            let whole = member.map.is_identity(self.state().storage_shape(member.storage));
            ensure!(
                whole && member.size() > 0,
                Value,
                "only whole, non-empty inputs can share memory"
            );
            written |= member.written()?.is_some();
            self.take_group(member);
        }
        if written {
            return self.merge(&members);
        }
        self.state().groups.push(members);
        Ok(())
    }

    fn take_group(&self, array: &Array) -> Option<Vec<Placed>> {
        let mut state = self.state();
        let holds =
            |group: &Vec<Placed>| group.iter().any(|m| m.0.storage == state.root(array.storage));
        let position = state.groups.iter().position(holds)?;
        Some(state.groups.remove(position))
    }

    /// Prepares for a write to `array`, which every input that overlaps it must see.
    pub(crate) fn join_overlapping(&self, array: &Array) -> Result<()> {
        self.take_group(array).map_or(Ok(()), |members| self.merge(&members))
    }

    /// Copies the members into one frame and makes each a view of it.
    fn merge(&self, members: &[Placed]) -> Result<()> {
        let refusal = || {
            error!(
                Unsupported,
                "this writes to an array that overlaps itself, or overlaps another with a different \
                 dtype or an irregular layout; pass a copy of one of them"
            )
        };
        let dtype = members[0].0.dtype();
        let size = dtype.size() as isize;
        let ends = members.iter().map(bounds);
        let (low, high) = ends.fold((isize::MAX, isize::MIN), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        let long_strides = members.iter().flat_map(|(array, _)| {
            array.shape().iter().zip(array.strides()).filter(|a| *a.0 > 1).map(|a| a.1.abs())
        });
        // The spare row lets the last row of every member be cut out whole.
        let spare = long_strides.max().unwrap_or(0);
        let frame = self.zeros(dtype, &[((high - low + spare) / size + 1) as usize])?;
        let mut parts = Vec::new();
        for member in members {
            let offset = bounds(member).0 - low;
            let part = strided(&frame, (offset / size) as usize, &member.0);
            let part = part.filter(|_| member.0.dtype() == dtype && offset % size == 0);
            let part = part.ok_or_else(refusal)?;
            part.write(&member.0)?;
            parts.push(part);
        }
        for ((member, _), part) in members.iter().zip(parts) {
            let face = Face::Reshaped(member.shape().into());
            self.state()
                .relink(member.storage, Link { parent: part.storage, map: part.map, face })?;
        }
        Ok(())
    }
}
