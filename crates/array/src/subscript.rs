//! `x[key]` and `x[key] = value`, which choose between views, masks and arrays of positions.

use partita_base::Kind;

use crate::error::ensure;
use crate::fancy::settle;
use crate::index::{has_arrays, has_ellipsis};
use crate::{Array, Casting, Form, Index, Operand, Result};

impl Array {
    /// `self[key]`: a view, except that one element is a scalar and arrays in the key give a copy.
    #[track_caller]
    pub fn get(&self, key: &[Index]) -> Result<Array> {
        self.tracer().note_caller();
        if has_arrays(key) {
            let key = settle(key)?;
            return if has_arrays(&key) { self.gather(&key) } else { self.get(&key) };
        }
        let view = self.as_array()?.basic_view(key)?;
        if view.ndim() == 0 && !has_ellipsis(key) {
            Ok(view.copy()?.into_result())
        } else {
            Ok(view)
        }
    }

    /// `self[key] = value`.
    #[track_caller]
    pub fn set(&self, key: &[Index], value: impl Into<Operand>) -> Result<()> {
        self.tracer().note_caller();
        let value = self.as_stored(key, value.into())?;
        ensure!(self.form() == Form::Array, Type, "a scalar does not support item assignment");
        ensure!(self.is_writable(), Value, "assignment destination is read-only");
        if has_arrays(key) {
            return match self.masked(key)? {
                Some(masked) => masked.assign(&value),
                None => self.scatter(key, &value, None),
            };
        }
        let view = self.basic_view(key)?;
        let is_element = view.ndim() == 0 && !has_ellipsis(key);
        ensure!(
            !is_element || value.shape().is_empty(),
            Value,
            "setting an array element with a sequence."
        );
        view.assign(value)
    }

    /// NumPy stores one of its scalars in a signed array by way of Python's `int`, so the value must
    /// be finite and in range. It casts silently where the key has an array.
    fn as_stored(&self, key: &[Index], value: Operand) -> Result<Operand> {
        let is_basic = |entry: &Index| match entry {
            Index::Array(index) => index.ndim() == 0 && index.dtype().is_integer(),
            _ => true,
        };
        match &value {
            Operand::Array(scalar)
                if scalar.form() == Form::Scalar
                    && self.dtype().kind() == Kind::Signed
                    && !scalar.dtype().is_complex()
                    && !Casting::Safe.allows(scalar.dtype(), self.dtype())
                    && key.iter().all(is_basic) =>
            {
                scalar.item(Form::Weak).map(Operand::Array)
            }
            _ => Ok(value),
        }
    }
}
