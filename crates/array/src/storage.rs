//! NumPy's mutable memory, as a table from storages to the immutable values that they hold now.

use partita_base::{BinaryFn, Func, IndexMap, Region, Shape, Strides, UnaryFn};
use partita_ir::{Op, ValueId};
use smallvec::SmallVec;

use crate::Result;
use crate::error::error;
use crate::tracer::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StorageId(u32);

impl StorageId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Memory that views share.
pub(crate) struct Storage {
    /// What it holds. With a link this is a cache, valid while `version` is the parent's.
    value: ValueId,
    /// The time of the last write to the memory.
    version: u64,
    link: Option<Box<Link>>,
    /// The hull of the writes.
    written: Option<Region>,
}

/// Makes a storage another face of part of its parent, where no index map leads from one to the
/// other.
#[derive(Clone)]
pub(crate) struct Link {
    pub parent: StorageId,
    pub map: IndexMap,
    pub face: Face,
}

#[derive(Clone)]
pub(crate) enum Face {
    /// The same elements under this shape.
    Reshaped(Shape),
    /// The part at these traced positions along the leading axes, which have these strides.
    Picked { indices: Vec<ValueId>, strides: Strides },
    /// Along a new first axis, the slices of `axis` that start at 0, 1 and so on. It is read-only.
    Shifted { axis: usize, shifts: usize },
    /// The real or the imaginary part of each element.
    Part { imaginary: bool },
}

impl State {
    fn storage(&self, id: StorageId) -> &Storage {
        &self.storages[id.index()]
    }

    fn storage_mut(&mut self, id: StorageId) -> &mut Storage {
        &mut self.storages[id.index()]
    }

    pub(crate) fn new_storage(&mut self, value: ValueId) -> StorageId {
        self.storages.push(Storage { value, version: 0, link: None, written: None });
        StorageId(self.storages.len() as u32 - 1)
    }

    /// A storage that aliases part of another.
    pub(crate) fn linked_storage(&mut self, mut link: Link) -> Result<StorageId> {
        self.refresh(link.parent)?;
        // A reshape of a reshape needs only the outer one. An overlapping input, whose link changes
        // no shape, must still hear of writes.
        if let (Face::Reshaped(_), Some(inner)) = (&link.face, &self.storage(link.parent).link)
            && matches!(inner.face, Face::Reshaped(_))
            && self.storage_shape(link.parent) != &inner.map.shape[..]
            && link.map.is_identity(self.storage_shape(link.parent))
        {
            (link.parent, link.map) = (inner.parent, inner.map.clone());
        }
        let id = self.new_storage(self.storage(link.parent).value);
        self.relink(id, link)?;
        Ok(id)
    }

    /// Makes a storage alias part of another from now on.
    pub(crate) fn relink(&mut self, id: StorageId, link: Link) -> Result<()> {
        self.refresh(link.parent)?;
        self.storage_mut(id).value = self.follow(&link)?;
        self.storage_mut(id).version = self.storage(link.parent).version;
        self.storage_mut(id).link = Some(Box::new(link));
        Ok(())
    }

    pub(crate) fn storage_shape(&self, id: StorageId) -> &[usize] {
        self.graph.shape(self.storage(id).value)
    }

    /// `id` and then its ancestors.
    fn lineage(&self, id: StorageId) -> SmallVec<[StorageId; 4]> {
        std::iter::successors(Some(id), |&id| self.storage(id).link.as_ref().map(|l| l.parent))
            .collect()
    }

    /// The links from `id` up to the storage that owns the memory.
    pub(crate) fn links(&self, id: StorageId) -> Vec<Link> {
        self.lineage(id)
            .iter()
            .filter_map(|&id| self.storage(id).link.as_deref().cloned())
            .collect()
    }

    fn follow(&mut self, link: &Link) -> Result<ValueId> {
        let part = self.view(self.storage(link.parent).value, &link.map)?;
        match &link.face {
            Face::Reshaped(shape) => self.reshape(part, shape),
            Face::Shifted { axis, shifts } => self.shifted(part, *axis, *shifts),
            Face::Picked { indices, .. } => {
                self.value(Op::Gather, &[&[part], &indices[..]].concat())
            }
            Face::Part { imaginary } => self.part(part, *imaginary),
        }
    }

    fn part(&mut self, complex: ValueId, imaginary: bool) -> Result<ValueId> {
        let func = if imaginary { UnaryFn::Imag } else { UnaryFn::Real };
        self.value(Op::Map(Func::Unary(func)), &[complex])
    }

    /// The value that a storage holds now.
    pub(crate) fn refresh(&mut self, id: StorageId) -> Result<ValueId> {
        self.ensure_open()?;
        if self.storage(id).link.is_some() {
            for id in self.lineage(id).into_iter().rev() {
                let Some(link) = self.storage(id).link.clone() else { continue };
                let version = self.storage(link.parent).version;
                if self.storage(id).version != version {
                    self.storage_mut(id).value = self.follow(&link)?;
                    self.storage_mut(id).version = version;
                }
            }
        }
        Ok(self.storage(id).value)
    }

    pub(crate) fn read(&mut self, id: StorageId, map: &IndexMap) -> Result<ValueId> {
        let value = self.refresh(id)?;
        self.view(value, map)
    }

    /// Writes `value` through `map`, and from there into every ancestor.
    pub(crate) fn write(
        &mut self,
        mut id: StorageId,
        map: &IndexMap,
        mut value: ValueId,
    ) -> Result<()> {
        self.refresh(id)?;
        self.clock += 1;
        let (now, mut map) = (self.clock, map.clone());
        while let Some(footprint) = map.footprint() {
            if !map.is_identity(self.storage_shape(id)) {
                value =
                    self.value(Op::Update(map.canonical()), &[self.storage(id).value, value])?;
            }
            let storage = self.storage_mut(id);
            storage.value = value;
            storage.version = now;
            let earlier = storage.written.as_ref();
            storage.written = Some(earlier.map_or(footprint.clone(), |old| old.hull(&footprint)));
            let Some(mut link) = storage.link.clone() else { break };
            value = match &link.face {
                Face::Reshaped(_) => self.reshape(value, &link.map.shape)?,
                Face::Shifted { .. } => return Err(error!(Value, "windows are read-only")),
                Face::Picked { indices, .. }
                    if let Some(all) =
                        self.scatter_directly((link.parent, &link.map), None, value, indices)? =>
                {
                    link.map = IndexMap::identity(self.graph.shape(all));
                    all
                }
                Face::Picked { indices, .. } => {
                    let part = self.view(self.storage(link.parent).value, &link.map)?;
                    let args = [&[part, value], &indices[..]].concat();
                    self.value(Op::Scatter { fold: None }, &args)?
                }
                Face::Part { imaginary } => {
                    let old = self.view(self.storage(link.parent).value, &link.map)?;
                    let other = self.part(old, !imaginary)?;
                    let parts = if *imaginary { [other, value] } else { [value, other] };
                    self.value(Op::Map(Func::Binary(BinaryFn::Complex)), &parts)?
                }
            };
            (id, map) = (link.parent, link.map);
        }
        Ok(())
    }

    /// The hull of the writes made through views of this storage or of its descendants.
    pub(crate) fn written(&self, id: StorageId) -> Option<&Region> {
        self.storage(id).written.as_ref()
    }

    /// Whether one of the first `storages`, or an input, has been written to since `time`.
    pub(crate) fn has_written_outside(&self, storages: usize, time: u64) -> bool {
        let inputs = self.input_storages.iter().map(|&id| self.storage(id));
        self.storages[..storages].iter().chain(inputs).any(|storage| storage.version > time)
    }

    /// The storage that owns the memory.
    pub(crate) fn root(&self, id: StorageId) -> StorageId {
        self.lineage(id).pop().unwrap_or(id)
    }
}
