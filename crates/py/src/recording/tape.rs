//! The operations that have been recorded and have not run, and the memory that they involve.

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::Object;
use super::dropped::Dropped;
use super::ndarray::{Array, Layout};
use super::operands::{Access, Token};
use super::outcome::Outcome;
use super::selections::{Contents, Mask};
use super::spread;

/// An array that is no view of another.
pub(super) struct Root {
    /// A result that nobody holds any longer has none.
    pub array: Option<Py<PyAny>>,
    /// The layout in memory order.
    pub frame: Layout,
    pub origin: Origin,
    /// The views of a pending array, which get their memory with it.
    pub views: Vec<Py<PyAny>>,
    /// The variables that held it or a view of it, and were dropped.
    pub dropped: Vec<Py<Dropped>>,
    pub is_written: bool,
    pub contents: Contents,
    pub mask: Option<Mask>,
}

pub(super) enum Origin {
    /// The result of a step. It has been computed and dropped again this many times.
    Result { recomputed: u32 },
    /// An array with memory of its own, at these addresses.
    Owner(Range<usize>),
    /// An array over some other object's memory, which other roots may share.
    Borrower(Range<usize>),
    /// An array that was [`spread`] when the tape first used it.
    Spread,
}

impl Root {
    pub(super) fn new(array: Option<Py<PyAny>>, frame: Layout, origin: Origin) -> Root {
        let contents = array.as_ref().map_or(0, |it| it.as_ptr().addr() as u128);
        let (views, dropped) = Default::default();
        Root { array, frame, origin, views, dropped, is_written: false, contents, mask: None }
    }

    /// Moves a pending array and its views to a root that is on no tape.
    pub(super) fn take_array(&mut self) -> Root {
        let mut new =
            Root::new(self.array.take(), self.frame.clone(), Origin::Result { recomputed: 0 });
        new.views = std::mem::take(&mut self.views);
        new.dropped = std::mem::take(&mut self.dropped);
        new
    }

    pub(super) fn is_spread(&self) -> bool {
        matches!(self.origin, Origin::Spread)
    }

    /// Makes a new view of this pending array pending too.
    pub(super) fn watch(&mut self, view: Array) {
        if !view.is_pending() {
            if self.views.len() >= 64 && self.views.len() == self.views.capacity() {
                self.forget_unreachable(view.0.py());
            }
            self.views.push(view.0.to_owned().unbind());
            view.start_pending();
        }
    }

    pub(super) fn is_result(&self) -> bool {
        matches!(self.origin, Origin::Result { .. })
    }

    /// Gives a pending array, which the program holds, the memory of `donor`.
    pub(super) fn fill(&self, array: &Py<PyAny>, donor: Object<'_>) {
        let py = donor.py();
        Array::known(py, array).fill(donor, &self.views);
        self.dropped.iter().for_each(|variable| variable.get().keep(array.clone_ref(py)));
    }

    fn may_share(&self, other: &Range<usize>, is_borrowed: bool) -> bool {
        match &self.origin {
            Origin::Result { .. } | Origin::Spread => false,
            // Two mappings of one file have different addresses.
            Origin::Borrower(_) if is_borrowed => true,
            Origin::Owner(own) | Origin::Borrower(own) => {
                own.start < other.end && other.start < own.end
            }
        }
    }

    /// Lets go of the views, and of a result, that only the tape holds.
    pub(super) fn forget_unreachable(&mut self, py: Python<'_>) {
        let is_held = |object: &Py<PyAny>| {
            let array = Array::known(py, object);
            (array.references() == 1).then(|| array.stop_pending()).is_none()
        };
        self.views.retain(is_held);
        if self.is_result() {
            self.array = self.array.take().filter(is_held);
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        // An array that is still pending was never computed. It stays so, and refuses every use.
        if self.array.is_none() || self.is_spread() {
            return;
        }
        Python::attach(|py| {
            self.forget_unreachable(py);
            let objects = self.views.drain(..).chain(self.array.take());
            objects.filter(|it| Array::known(py, it).is_pending()).for_each(std::mem::forget);
        });
    }
}

/// One recorded call.
pub(super) struct Step {
    pub outcome: Arc<Outcome>,
    pub tokens: Vec<Token>,
    /// The hash of its function and of its arguments' types.
    pub signature: u128,
    /// The roots of its new arrays.
    pub results: Range<usize>,
    /// Where it stands in the user's code.
    pub site: Py<PyAny>,
}

impl Step {
    pub(super) fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.tokens.iter().filter_map(|token| match token {
            Token::Array(access) => Some(access),
            _ => None,
        })
    }

    pub(super) fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.tokens.iter_mut().filter_map(Token::access_mut)
    }
}

#[derive(Default)]
pub(super) struct Tape {
    pub steps: Vec<Step>,
    pub roots: Vec<Root>,
    by_identity: FxHashMap<usize, usize>,
    has_borrowers: bool,
}

impl Tape {
    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(super) fn position(&self, root: Array) -> Option<usize> {
        self.by_identity.get(&root.identity()).copied()
    }

    /// The other roots that share memory with one that is not pending.
    fn sharers(&self, root: Array) -> impl Iterator<Item = &Root> {
        let is_borrowed = !root.owns_memory();
        let may_share = self.has_borrowers || is_borrowed;
        let (own, extent) =
            if may_share { (self.position(root), root.extent()) } else { (None, 0..0) };
        let others = self.roots[..if may_share { self.roots.len() } else { 0 }].iter().enumerate();
        others
            .filter(move |&(at, it)| Some(at) != own && it.may_share(&extent, is_borrowed))
            .map(|(_, it)| it)
    }

    /// Whether the array's values are not there yet, and whether a step still needs its old ones.
    pub(super) fn hazards(&self, array: Array) -> (bool, bool) {
        if array.is_pending() || self.is_empty() {
            return (array.is_pending(), false);
        }
        let root = array.root();
        let own = self.position(root).map(|at| &self.roots[at]);
        let involved = own.into_iter().chain(self.sharers(root));
        involved.fold((false, false), |(stale, _), root| (stale || root.is_written, true))
    }

    /// An empty tape with room for as much.
    pub(super) fn alike(&self) -> Tape {
        let (steps, roots) =
            (Vec::with_capacity(self.steps.len()), Vec::with_capacity(self.roots.len()));
        let by_identity = FxHashMap::with_capacity_and_hasher(self.roots.len(), Default::default());
        Tape { steps, roots, by_identity, has_borrowers: false }
    }

    /// The number of an array's root, if a step can read this view of it.
    pub(super) fn enter_if_it_can_hold(&mut self, array: Array, view: &Layout) -> Option<usize> {
        let root = array.root();
        if !root.is_pending() && self.sharers(root).any(|other| other.is_written) {
            return None;
        }
        let at = match self.position(root) {
            Some(at) => at,
            None if root.is_pending() => {
                self.add_root(Some(root.0.to_owned()), spread::frame_of(root)?, Origin::Spread)
            }
            None => {
                let frame = root.layout()?.in_memory_order()?;
                let extent = root.address()..root.address() + frame.bytes();
                let origin = if root.owns_memory() { Origin::Owner } else { Origin::Borrower };
                self.add_root(Some(root.0.to_owned()), frame, origin(extent))
            }
        };
        let whole = self.roots[at].frame.dtype;
        (view.dtype == whole || view.dtype == whole.real()).then_some(at)
    }

    /// Whether a step can write to this view, so that all that share its memory will see it.
    pub(super) fn can_write(&self, array: Array, view: &Layout) -> bool {
        let root = array.root();
        let repeats = view.shape.iter().zip(&view.strides).any(|(&len, &by)| len > 1 && by == 0);
        !repeats && (root.is_pending() || root.owns_memory() && self.sharers(root).next().is_none())
    }

    pub(super) fn add_root(
        &mut self,
        array: Option<Object>,
        frame: Layout,
        origin: Origin,
    ) -> usize {
        self.push_root(Root::new(array.map(Bound::unbind), frame, origin))
    }

    fn push_root(&mut self, root: Root) -> usize {
        self.has_borrowers |= matches!(root.origin, Origin::Borrower(_));
        if let Some(array) = &root.array {
            self.by_identity.insert(array.as_ptr().addr(), self.roots.len());
        }
        self.roots.push(root);
        self.roots.len() - 1
    }

    /// Makes a new view of a pending array pending too. Its root must be on this tape, or spread.
    pub(super) fn watch_view(&mut self, view: Array) {
        if view.root().is_pending()
            && !spread::watch_view(view)
            && let Some(at) = self.position(view.root())
        {
            self.roots[at].watch(view);
        }
    }

    /// Adds the steps of a tape that shares no root with this one.
    pub(super) fn append(&mut self, other: Tape) {
        let first = self.roots.len();
        for root in other.roots {
            self.push_root(root);
        }
        for mut step in other.steps {
            step.accesses_mut().for_each(|access| access.root += first);
            step.results = step.results.start + first..step.results.end + first;
            self.steps.push(step);
        }
    }

    /// Lets go of the pending arrays that the program can no longer reach.
    pub(super) fn forget_unreachable(&mut self, py: Python<'_>) {
        self.roots.iter_mut().for_each(|root| root.forget_unreachable(py));
        self.index_roots();
    }

    pub(super) fn index_roots(&mut self) {
        let roots = &self.roots;
        self.by_identity.retain(|_, at| roots[*at].array.is_some());
    }
}
