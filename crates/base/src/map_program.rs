//! Straight-line programs over single elements: the bodies of fused maps.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{DType, Func, ReduceOp, Scalar};

crate::define_id!(
    /// The result of the operation at this position in a [`MapProgram`].
    Reg,
    "r"
);

/// One operation of a [`MapProgram`]. It may use only the results of earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScalarOp {
    /// The current element of the input at this position.
    Load(u32),
    Constant(Scalar),
    Apply(Func, SmallVec<[Reg; 3]>),
}

/// Where one result of a [`MapProgram`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MapOutput {
    pub value: Reg,
    /// `None` stores the value. An operation combines it with what the output already holds,
    /// which reduces along the axes where the output's stride is 0.
    pub fold: Option<ReduceOp>,
}

/// A function from one element of each input to one element of each output. Each operation rounds
/// by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MapProgram {
    pub inputs: Vec<DType>,
    pub ops: Vec<ScalarOp>,
    pub outputs: Vec<MapOutput>,
    /// It means nothing, but bundles of format 1 have a byte for it.
    pub reserved: bool,
}

impl MapProgram {
    /// Stores its one input, or folds it into the output.
    pub fn copy(dtype: DType, fold: Option<ReduceOp>) -> MapProgram {
        let outputs = vec![MapOutput { value: Reg(0), fold }];
        MapProgram { inputs: vec![dtype], ops: vec![ScalarOp::Load(0)], outputs, reserved: false }
    }

    /// Stores one value everywhere.
    pub fn fill(value: Scalar) -> MapProgram {
        let outputs = vec![MapOutput { value: Reg(0), fold: None }];
        MapProgram { ops: vec![ScalarOp::Constant(value)], outputs, ..MapProgram::default() }
    }

    /// The type of each operation's result, or `None` if the program is ill-formed.
    pub fn types(&self) -> Option<Vec<DType>> {
        let mut types: Vec<DType> = Vec::with_capacity(self.ops.len());
        for op in &self.ops {
            types.push(match op {
                ScalarOp::Load(input) => *self.inputs.get(*input as usize)?,
                ScalarOp::Constant(value) => value.dtype(),
                ScalarOp::Apply(func, args) => {
                    let args = args.iter().map(|arg| types.get(arg.index()).copied());
                    func.result(&args.collect::<Option<SmallVec<[DType; 3]>>>()?)?
                }
            });
        }
        for output in &self.outputs {
            let dtype = *types.get(output.value.index())?;
            if let Some(op) = output.fold {
                op.combine().result(dtype)?;
            }
        }
        Some(types)
    }
}
