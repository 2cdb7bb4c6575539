//! Combines the partial results of a reduction that is cut across tiles, in a fixed tree, or else in bands.

use std::collections::BTreeMap;

use partita_base::{
    ArrayType, AxisMap, DType, Func, IndexMap, Kernel, MapOutput, MapProgram, ReduceOp, Reg,
    Region, ScalarOp, Shape, Span,
};
use partita_plan::{ArrayId, ArrayInfo, Cut, Operand, Owner, RegionMap, Role};

use super::builder::{Body, Builder, array_box, array_view};
use super::rounds::single;

/// How many partial results one task combines.
pub(super) const FAN_IN: usize = 8;
/// A smaller band takes longer to send than to come down a tree with the others.
const SMALLEST_BAND_BYTES: usize = 4096;

/// A box of the array that receives the finished result.
pub(super) type Total = (ArrayId, Region);

struct Partial {
    array: ArrayId,
    level: u32,
    owner: Owner,
}

/// Partial results are combined as soon as a level of the tree fills, so few are alive at once.
pub(super) struct Partials {
    totals: BTreeMap<Total, (ReduceOp, Vec<Partial>)>,
    /// Whether each is on a rank of its own. Then they all wait until the last is known.
    are_apart: bool,
}

impl Partials {
    pub(super) fn new(are_apart: bool) -> Partials {
        Partials { totals: BTreeMap::new(), are_apart }
    }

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
        let (_, pending) = self.totals.entry(total.clone()).or_insert((op, Vec::new()));
        let is_full = |c: &&[Partial; FAN_IN]| !self.are_apart && c[0].level == c[FAN_IN - 1].level;
        while let Some(full) = pending.last_chunk().filter(is_full) {
            let array = Partials::new_array(builder, total.0);
            let combined = Partial { array, level: full[0].level + 1, owner: full[0].owner };
            combine(builder, op, full, array, &total.1);
            pending.truncate(pending.len() - FAN_IN);
            pending.push(combined);
        }
        pending.push(Partial { array, level: 0, owner });
    }

    /// Ranks may cut the axes that are kept in different places. A total that meets an earlier one
    /// of its array is then made apart, and folded into that.
    pub(super) fn finish(mut self, builder: &mut Builder) {
        let (mut covered, mut late) = (BTreeMap::<ArrayId, RegionMap<()>>::new(), Vec::new());
        for ((mut array, region), (op, parts)) in std::mem::take(&mut self.totals) {
            let covered = covered.entry(array).or_default();
            let (met, fresh) = (covered.inside(&region), covered.gaps(&region));
            fresh.iter().for_each(|part| covered.push(part.clone(), ()));
            if !met.is_empty() {
                let (into, owner) = (array, parts[0].owner);
                array = Partials::new_array(builder, into);
                late.extend(fresh.into_iter().map(|it| (op, vec![array], (into, it), owner)));
                late.extend(met.into_iter().map(|it| (op, vec![into, array], (into, it.0), owner)));
            }
            self.totals.insert((array, region), (op, parts));
        }
        self.combine_all(builder);
        for (op, arrays, (into, region), owner) in late {
            let parts = arrays.into_iter().map(|array| Partial { array, level: 0, owner });
            combine(builder, op, &parts.collect::<Vec<_>>(), into, &region);
        }
    }

    fn combine_all(self, builder: &mut Builder) {
        let mut trees = Partials::new(false);
        for (total, (op, parts)) in self.totals {
            let (array, region) = &total;
            let is_large = builder.tasks.bytes(*array, region) >= parts.len() * SMALLEST_BAND_BYTES;
            let axis = (0..region.len()).find(|&axis| region[axis].len() >= parts.len());
            if !self.are_apart {
                combine(builder, op, &parts, *array, region);
            } else if let Some(axis) = axis.filter(|_| is_large && parts.len() > FAN_IN) {
                builder.end_batch();
                combine_in_bands(builder, op, &parts, (&total, axis));
            } else {
                parts
                    .iter()
                    .for_each(|it| trees.add(builder, total.clone(), op, it.array, it.owner));
            }
        }
        if self.are_apart {
            trees.combine_all(builder);
        }
    }
}

/// A map that combines so many inputs, in order.
pub(super) fn fold_of(op: ReduceOp, dtype: DType, inputs: usize) -> Kernel {
    let mut program = MapProgram { inputs: vec![dtype; inputs], ..MapProgram::default() };
    for input in 0..inputs {
        let loaded = Reg::new(program.ops.len());
        program.ops.push(ScalarOp::Load(input as u32));
        if input > 0 {
            let args = smallvec::smallvec![Reg(loaded.0 - 1), loaded];
            program.ops.push(ScalarOp::Apply(Func::Binary(op.combine()), args));
        }
    }
    program.outputs.push(MapOutput { value: Reg::new(program.ops.len() - 1), fold: None });
    Kernel::Map(program)
}

fn combine(builder: &mut Builder, op: ReduceOp, parts: &[Partial], into: ArrayId, region: &Region) {
    let info = &builder.tasks.arrays[into.index()];
    let (source, kernel) = (info.source, fold_of(op, info.ty.dtype, parts.len()));
    let arrays = parts.iter().map(|part| part.array).chain([into]);
    let step = builder.step(kernel, arrays.map(|a| array_box(a, region)).collect(), source);
    let label = builder.label(vec![op.name()], source);
    builder.push(Body::once(vec![step]).defining(into, region.clone()), &label, parts[0].owner);
}

/// Each rank combines one band of all the parts. They reach it by an exchange, so no link carries more
/// than one part's bytes.
fn combine_in_bands(
    builder: &mut Builder,
    op: ReduceOp,
    parts: &[Partial],
    ((into, region), axis): (&Total, usize),
) {
    let ArrayInfo { ty, source, .. } = builder.tasks.arrays[into.index()].clone();
    let shape: Shape = [parts.len()].into_iter().chain(ty.shape).collect();
    let stack = builder.new_array(ArrayType::new(ty.dtype, &shape), Role::Temporary, source);
    let label = builder.label(vec![op.name()], source);
    let copy = |fold| Kernel::Map(MapProgram::copy(ty.dtype, fold));
    for (place, part) in parts.iter().enumerate() {
        let rounds = (region[axis], region[axis].len().div_ceil(builder.cores));
        let defines = |span| vec![(stack, stacked(single(place), &region.with(axis, span)))];
        builder.push_rounds((&label, part.owner), rounds, &defines, &|span| {
            let own = region.with(axis, span);
            let mut layer = IndexMap::window(&own);
            layer.axes.insert(0, AxisMap::fixed(place));
            vec![(copy(None), vec![array_box(part.array, &own), array_view(stack, layer)])]
        });
    }
    builder.end_batch();
    let (cut, all) = (Cut::even(axis, parts.len()), Span::new(0, parts.len()));
    for (place, part) in parts.iter().enumerate() {
        let band = region.with(axis, cut.block(region[axis], place));
        let inner = band.axis_for(builder.cores).expect("it has axes");
        let rounds = (band[inner], band[inner].len().div_ceil(builder.cores));
        let defines = |span| vec![(*into, band.with(inner, span))];
        let start = Kernel::Map(MapProgram::fill(op.identity(ty.dtype)));
        builder.push_rounds((&label, part.owner), rounds, &defines, &|span| {
            let own = band.with(inner, span);
            let terms = array_box(stack, &stacked(all, &own));
            vec![
                (start.clone(), vec![array_box(*into, &own)]),
                (copy(Some(op)), vec![terms, for_each_layer(*into, &own, parts.len())]),
            ]
        });
    }
    builder.end_batch();
}

pub(super) fn stacked(layers: Span, region: &Region) -> Region {
    [layers].into_iter().chain(region.iter().copied()).collect()
}

/// A box of a total, as the operand into which so many layers of such boxes fold.
pub(super) fn for_each_layer(total: ArrayId, region: &Region, layers: usize) -> Operand {
    let axes =
        region.iter().enumerate().map(|(axis, span)| AxisMap::along(axis + 1, span.start, 1));
    let shape = stacked(Span::new(0, layers), region).shape();
    array_view(total, IndexMap { shape, axes: axes.collect() })
}
