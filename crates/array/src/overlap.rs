//! Inputs that share memory. They stay apart, and cost nothing, until one of them is written to.

use partita_base::{AxisMap, IndexMap, Shape};

use crate::error::{ensure, error};
use crate::storage::{Face, Link};
use crate::{Array, Error, Index, Result, Tracer};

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
        ..0 => AxisMap::along(axis, like.shape()[axis] - 1, -1),
        _ => AxisMap::along(axis, 0, 1),
    }));
    Some(view.view(&map))
}

/// The shape of an array of which all members are slices, and the map of each, if there is one.
/// Its axes are the members' strides. `quotient` splits a distance along them, and may leave a
/// negative remainder.
fn common_box(
    members: &[Placed],
    quotient: fn(isize, isize) -> isize,
) -> Option<(Shape, Vec<IndexMap>)> {
    let long_axes = |array: &Array| -> Shape {
        (0..array.ndim()).filter(|&axis| array.shape()[axis] > 1).collect()
    };
    let mut steps = Vec::new();
    for (array, _) in members {
        steps.extend(long_axes(array).iter().map(|&axis| array.strides()[axis].abs()));
    }
    steps.sort_unstable_by_key(|&step| -step);
    steps.dedup();
    if steps.contains(&0) {
        return None;
    }
    // For each member and step: its lowest index, and its own axis along that step if it has one.
    let (origin, mut places) = (bounds(&members[0]).0, Vec::new());
    for member @ (array, _) in members {
        let (mut rest, axes) = (bounds(member).0 - origin, long_axes(array));
        let place = |&step: &isize| {
            let first = quotient(rest, step);
            rest -= first * step;
            (first, axes.iter().copied().find(|&axis| array.strides()[axis].abs() == step))
        };
        let place: Vec<_> = steps.iter().map(place).collect();
        if rest != 0 || place.iter().filter(|(_, axis)| axis.is_some()).count() != axes.len() {
            return None;
        }
        places.push(place);
    }
    let mut shape = Shape::new();
    let map =
        |(array, _): &Placed| IndexMap { shape: array.shape().into(), axes: Default::default() };
    let mut maps: Vec<_> = members.iter().map(map).collect();
    for at in 0..steps.len() {
        let (low, mut len) = (places.iter().map(|place| place[at].0).min()?, 0);
        for (((array, _), place), map) in members.iter().zip(&places).zip(&mut maps) {
            let (first, axis) = ((place[at].0 - low) as usize, place[at].1);
            let last = first + axis.map_or(0, |axis| array.shape()[axis] - 1);
            len = len.max(last + 1);
            map.axes.push(match axis {
                None => AxisMap::fixed(first),
                Some(axis) if array.strides()[axis] < 0 => AxisMap::along(axis, last, -1),
                Some(axis) => AxisMap::along(axis, first, 1),
            });
        }
        shape.push(len);
    }
    // Unless each step clears all the shorter ones, two indices could name the same bytes.
    let mut inner_first = steps.iter().zip(&shape).rev();
    inner_first.try_fold(members[0].0.dtype().size() as isize, |reach, (&step, &len)| {
        (step >= reach).then(|| reach + step * (len as isize - 1))
    })?;
    Some((shape, maps))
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
        let dtype = members[0].0.dtype();
        if members.iter().any(|(member, _)| member.dtype() != dtype) {
            return Err(refusal());
        }
        let nearest = |distance: isize, step: isize| (distance + step / 2).div_euclid(step);
        let found = common_box(members, nearest).or_else(|| common_box(members, isize::div_euclid));
        let parts = match found {
            // Slices tile as any others do, whereas a flat frame is reshaped for each member.
            Some((shape, maps)) => {
                let frame = self.zeros(dtype, &shape)?;
                let part = |((member, _), map): (&Placed, &IndexMap)| {
                    let part = frame.view(map);
                    part.write(member).map(|()| part)
                };
                members.iter().zip(&maps).map(part).collect::<Result<_>>()?
            }
            None => self.parts_of_flat_frame(members)?,
        };
        for ((member, _), part) in members.iter().zip(parts) {
            let face = Face::Reshaped(member.shape().into());
            self.state()
                .relink(member.storage, Link { parent: part.storage, map: part.map, face })?;
        }
        Ok(())
    }

    /// Copies the members into a frame of all the elements from their lowest to their highest.
    fn parts_of_flat_frame(&self, members: &[Placed]) -> Result<Vec<Array>> {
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
            let part = part.filter(|_| offset % size == 0).ok_or_else(refusal)?;
            part.write(&member.0)?;
            parts.push(part);
        }
        Ok(parts)
    }
}

fn refusal() -> Error {
    error!(
        Unsupported,
        "this writes to an array that overlaps itself, or overlaps another with a different \
         dtype or an irregular layout; pass a copy of one of them"
    )
}
