//! Views that are given as NumPy holds them: by an offset and strides in bytes.

use partita_base::{AxisMap, DType, IndexMap, Region, Shape};

use crate::error::error;
use crate::overlap::strided;
use crate::{Array, Result};

/// Where a view's elements lie, in bytes from the first element of the array that holds them.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    /// Of its first element.
    pub offset: isize,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// The step along each axis.
    pub strides: &'a [isize],
}

impl Strided<'_> {
    /// The view as a map into an array whose strides descend, if slices and transposes give it.
    pub fn within(self, shape: &[usize], strides: &[isize]) -> Option<IndexMap> {
        let mut rest = usize::try_from(self.offset).ok()?;
        let mut map = IndexMap { shape: self.shape.into(), axes: Default::default() };
        for &stride in strides {
            map.axes.push(AxisMap::fixed(rest / stride as usize));
            rest %= stride as usize;
        }
        for (axis, (&len, &step)) in self.shape.iter().zip(self.strides).enumerate() {
            if len > 1 && step != 0 {
                let along = strides.iter().position(|stride| step % stride == 0)?;
                let AxisMap { start, from: None, .. } = map.axes[along] else { return None };
                map.axes[along] = AxisMap::along(axis, start, step / strides[along]);
            }
        }
        (rest == 0 && map.fits(&Region::whole(shape))).then_some(map)
    }
}

impl Array {
    /// A view of this array, whose strides must descend. A real view of a complex array is one of
    /// its real or imaginary parts.
    #[doc(hidden)]
    pub fn restrided(&self, dtype: DType, mut view: Strided) -> Result<Array> {
        let mut whole = self.clone();
        if dtype != self.dtype() {
            let past = view.offset % self.dtype().size() as isize;
            (whole, view.offset) = (self.part(past != 0)?, view.offset - past);
        }
        let found = match view.within(whole.shape(), whole.strides()) {
            Some(map) => Some(whole.view(&map)),
            None => whole.regrouped(view).or_else(|| whole.cut_from_flat(view)),
        };
        let found = found.ok_or_else(|| error!(Unsupported, "no slices give this view"))?;
        found.with_strides(view.strides)
    }

    /// The view within the reshape that has an axis for each of its strides.
    fn regrouped(&self, view: Strided) -> Option<Array> {
        let item = *self.strides().last()? as usize;
        let steps = view.shape.iter().zip(view.strides).filter(|(len, _)| **len > 1);
        let mut steps: Shape = steps.map(|(_, step)| step.unsigned_abs()).collect();
        steps.extend([item, self.size() * item]);
        steps.retain(|step| *step != 0);
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        let lengths = steps.windows(2).map(|at| at[0].is_multiple_of(at[1]).then(|| at[0] / at[1]));
        let reshaped = self.reshape_to(&lengths.collect::<Option<Shape>>()?).ok()?;
        Some(reshaped.view(&view.within(reshaped.shape(), reshaped.strides())?))
    }

    fn cut_from_flat(&self, view: Strided) -> Option<Array> {
        let item = self.dtype().size() as isize;
        let axes = view.shape.iter().zip(view.strides);
        let low = view.offset + axes.map(|(&n, s)| ((n as isize - 1) * s).min(0)).sum::<isize>();
        if self.strides().last() != Some(&item) || low % item != 0 {
            return None;
        }
        let like = self.tracer().zeros(self.dtype(), view.shape).ok()?;
        let flat = self.reshape_to(&[self.size()]).ok()?;
        strided(&flat, (low / item) as usize, &like.with_strides(view.strides).ok()?)
    }
}
