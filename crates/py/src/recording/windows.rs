//! The parts of real arrays that a flush takes as its inputs.
//!
//! A small part of a large array is an input of its own, so `history[step] = u` has one plan
//! whatever the step is.

use partita_array::Strided;
use partita_base::Region;

use super::ndarray::Layout;
use super::operands::Access;
use super::tape::Tape;

/// An array that is used in more separate places than this is one input.
const MOST_PARTS: usize = 64;

pub(super) struct Window {
    pub root: usize,
    /// In bytes from the root's first element.
    pub offset: isize,
    /// It has the strides of the root's frame.
    pub layout: Layout,
    region: Region,
}

/// The windows of a tape's real roots, in the order of the roots.
pub(super) struct Windows {
    pub all: Vec<Window>,
    /// For each root, the position of its first window and then that of the next root's.
    starts: Vec<usize>,
}

fn footprint(access: &Access, frame: &Layout) -> Option<Region> {
    let Layout { dtype, shape, strides } = &access.layout;
    let is_small = *dtype == frame.dtype && 2 * access.layout.elements() < frame.elements();
    let view = is_small.then_some(Strided { offset: access.offset, shape, strides })?;
    view.within(&frame.shape, &frame.strides)?.footprint()
}

/// Adds a box to some that do not overlap, joining it with those that it meets.
fn join(parts: &mut Vec<Region>, mut new: Region) {
    let mut place = parts.len();
    while let Some(met) = parts.iter().position(|part| part.overlaps(&new)) {
        new = new.hull(&parts.remove(met));
        place = place.min(met);
    }
    parts.insert(place.min(parts.len()), new);
}

impl Windows {
    pub(super) fn of(tape: &Tape) -> Windows {
        // `None` stands for all of a root.
        let mut parts: Vec<Option<Vec<Region>>> =
            tape.roots.iter().map(|root| (!root.is_spread()).then(Vec::new)).collect();
        for access in tape.steps.iter().flat_map(|step| step.accesses()) {
            let (root, slot) = (&tape.roots[access.root], &mut parts[access.root]);
            if let Some(known) = slot.as_mut().filter(|_| !root.is_result()) {
                match footprint(access, &root.frame).filter(|_| known.len() < MOST_PARTS) {
                    Some(region) => join(known, region),
                    None => *slot = None,
                }
            }
        }
        let mut windows = Windows { all: Vec::new(), starts: vec![0] };
        for (at, (root, parts)) in tape.roots.iter().zip(parts).enumerate() {
            let Layout { dtype, shape, strides } = &root.frame;
            let elements = |parts: &Vec<Region>| parts.iter().map(Region::elements).sum::<usize>();
            let parts = parts.filter(|parts| 2 * elements(parts) < root.frame.elements());
            for region in parts.unwrap_or_else(|| vec![Region::whole(shape)]) {
                let offset =
                    region.iter().zip(strides).map(|(it, by)| it.start as isize * by).sum();
                let layout =
                    Layout { dtype: *dtype, shape: region.shape(), strides: strides.clone() };
                windows.all.push(Window { root: at, offset, layout, region });
            }
            windows.starts.push(windows.all.len());
        }
        windows
    }

    /// The window that holds an access, unless that is to a result.
    pub(super) fn holding(&self, tape: &Tape, access: &Access) -> Option<usize> {
        let mut candidates = self.starts[access.root]..self.starts[access.root + 1];
        if candidates.len() <= 1 {
            return candidates.next();
        }
        let region = footprint(access, &tape.roots[access.root].frame)?;
        candidates.find(|&at| self.all[at].region.contains(&region))
    }
}
