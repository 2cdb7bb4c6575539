//! What a call returns.

use ndarray::ArrayViewD;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::{Element, Values};

use crate::resident::Resident;

/// One result of a call.
#[derive(Debug)]
pub enum Output {
    Values(Values),
    Resident(Resident),
}

impl Output {
    /// The elements, unless they stay resident.
    pub fn into_values(self) -> Option<Values> {
        match self {
            Output::Values(values) => Some(values),
            Output::Resident(_) => None,
        }
    }
}

/// What a call returns. Dropping it lets later calls reuse the memory.
#[derive(Debug)]
pub struct Results(#[doc(hidden)] pub Vec<Option<Output>>);

impl Results {
    /// The result at `index`, whose elements must be `T`s.
    pub fn view<T: Element>(&self, index: usize) -> Result<ArrayViewD<'_, T>> {
        let Output::Values(values) = self.output(index)? else {
            return Err(refusal(index, "is resident"));
        };
        let (ty, elements) = (values.ty(), values.as_slice());
        let elements =
            elements.ok_or_else(|| refusal(index, format!("is {ty}, not {}", T::DTYPE)))?;
        ArrayViewD::from_shape(&ty.shape[..], elements).map_err(|error| refusal(index, error))
    }

    /// The result at `index` of a call with [`Outputs::Resident`](crate::Outputs::Resident).
    pub fn resident(&self, index: usize) -> Result<Resident> {
        match self.output(index)? {
            Output::Resident(array) => Ok(array.clone()),
            Output::Values(_) => Err(refusal(index, "is not resident")),
        }
    }

    fn output(&self, index: usize) -> Result<&Output> {
        let output = self.0.get(index).ok_or_else(|| refusal(index, "does not exist"))?;
        output.as_ref().ok_or_else(|| refusal(index, "went only to another rank"))
    }

    /// Each result, or `None` for those that went only to another rank or are resident.
    pub fn into_values(self) -> Vec<Option<Values>> {
        self.0.into_iter().map(|output| output?.into_values()).collect()
    }
}

fn refusal(index: usize, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Argument, format!("result {index} {reason}"))
}
