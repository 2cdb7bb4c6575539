//! Arrays that go to or from memory in one piece.

use partita_base::{ArrayType, DType, IndexMap, Region, dense_strides};

use super::{NewFile, StoredArray};
use crate::{RunError, Values};

impl Values {
    /// A copy of `bytes`, which are the elements of an array of type `ty`.
    #[doc(hidden)]
    pub fn from_bytes(ty: &ArrayType, bytes: &[u8]) -> Result<Values, RunError> {
        if bytes.len() != ty.bytes() || ty.dtype == DType::Bool && bytes.iter().any(|&b| b > 1) {
            return Err(RunError::BadCall(format!("these bytes are not those of a {ty}")));
        }
        let mut values = Values::new(ty)?;
        values.bytes_mut().copy_from_slice(bytes);
        Ok(values)
    }
}

impl StoredArray {
    /// Reads one box of the array.
    pub fn read_box(&self, region: &Region) -> Result<Values, RunError> {
        let shape = &self.ty().shape;
        if region.len() != shape.len() || !Region::whole(shape).contains(region) {
            return Err(RunError::BadCall(format!("{} has no box {region:?}", self.ty())));
        }
        let mut values = Values::new(&ArrayType::new(self.ty().dtype, &region.shape()))?;
        if !region.is_empty() {
            self.read(&IndexMap::window(region), values.bytes_mut(), None)?;
        }
        Ok(values)
    }

    pub fn read_all(&self) -> Result<Values, RunError> {
        let values = self.read_box(&Region::whole(&self.ty().shape))?;
        self.check_unchanged()?;
        Ok(values)
    }
}

impl NewFile {
    /// Creates the draft and fills it, so that it only remains to be published.
    pub fn write_all(&self, values: &Values) -> Result<(), RunError> {
        let ty = values.ty();
        self.create(ty)?;
        if ty.bytes() > 0 {
            let memory = |from: isize, len: usize| &values.bytes()[from as usize..][..len];
            self.write(
                &IndexMap::identity(&ty.shape),
                (ty.dtype, &dense_strides(&ty.shape)),
                memory,
            )?;
        }
        Ok(self.flush()?)
    }
}
