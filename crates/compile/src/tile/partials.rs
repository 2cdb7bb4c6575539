//! Combines the partial results of a reduction that is cut across tiles, in a fixed tree.

use std::collections::BTreeMap;

use partita_base::{Func, Kernel, MapOutput, MapProgram, ReduceOp, Reg, Region, ScalarOp};
use partita_plan::{ArrayId, Owner, Role};

use super::builder::{Body, Builder, array_box};

/// How many partial results one task combines.
pub(super) const FAN_IN: usize = 8;

/// A box of the array that receives the finished result.
pub(super) type Total = (ArrayId, Region);

struct Partial {
    array: ArrayId,
    level: u32,
    owner: Owner,
}

/// Partial results are combined as soon as a level of the tree fills, so few are alive at once.
#[derive(Default)]
pub(super) struct Partials(BTreeMap<Total, (ReduceOp, Vec<Partial>)>);

impl Partials {
    /// An array like `total`, for one partial result.
    pub(super) fn new_array(builder: &mut Builder, total: ArrayId) -> ArrayId {
        let info = &builder.tasks.arrays[total.index()];
        builder.new_array(info.ty.clone(), Role::Temporary, info.source)
    }

    pub(super) fn add(
        &mut self,
        builder: &mut Builder,
        total: Total,
        op: ReduceOp,
        array: ArrayId,
        owner: Owner,
    ) {
        let (_, pending) = self.0.entry(total.clone()).or_insert((op, Vec::new()));
        while let Some(full) =
            pending.last_chunk::<FAN_IN>().filter(|c| c[0].level == c[FAN_IN - 1].level)
        {
            let array = Partials::new_array(builder, total.0);
            let combined = Partial { array, level: full[0].level + 1, owner: full[0].owner };
            combine(builder, op, full, array, &total.1);
            pending.truncate(pending.len() - FAN_IN);
            pending.push(combined);
        }
        pending.push(Partial { array, level: 0, owner });
    }

    pub(super) fn finish(self, builder: &mut Builder) {
        for ((array, region), (op, pending)) in self.0 {
            combine(builder, op, &pending, array, &region);
        }
    }
}

fn combine(builder: &mut Builder, op: ReduceOp, parts: &[Partial], into: ArrayId, region: &Region) {
    let info = &builder.tasks.arrays[into.index()];
    let source = info.source;
    let mut program =
        MapProgram { inputs: vec![info.ty.dtype; parts.len()], ..MapProgram::default() };
    for input in 0..parts.len() {
        let loaded = Reg::new(program.ops.len());
        program.ops.push(ScalarOp::Load(input as u32));
        if input > 0 {
            let args = smallvec::smallvec![Reg(loaded.0 - 1), loaded];
            program.ops.push(ScalarOp::Apply(Func::Binary(op.combine()), args));
        }
    }
    program.outputs.push(MapOutput { value: Reg::new(program.ops.len() - 1), fold: None });
    let arrays = parts.iter().map(|part| part.array).chain([into]);
    let step =
        builder.step(Kernel::Map(program), arrays.map(|a| array_box(a, region)).collect(), source);
    let label = builder.label(vec![op.name()], source);
    builder.push(Body::once(vec![step]).defining(into, region.clone()), &label, parts[0].owner);
}
