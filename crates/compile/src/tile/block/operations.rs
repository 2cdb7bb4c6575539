//! The calls for each operation that is more than one kernel on the boxes that it needs.

use std::sync::Arc;

use partita_base::{
    AxisMap, IndexMap, Kernel, MapProgram, Outline, ReduceOp, Region, Scalar, Shape, Span,
    dense_strides,
};
use partita_ir::{Op, ValueId, needed_region, shared_axes};
use partita_plan::Operand;
use smallvec::{SmallVec, smallvec};

use super::{Emitter, Job};
use crate::tile::follow::result_of;
use crate::tile::ownership::overwritten_arg;
use crate::tile::scratch::{Home, Place};
use crate::tile::stages::Sinks;

impl Emitter<'_, '_> {
    /// One kernel for maps and reductions over the same box.
    pub(super) fn maps(&mut self, jobs: &[Job]) {
        let space = &jobs[0].space;
        let (mut sinks, mut writes) = (Sinks::new(), Vec::new());
        for job in jobs {
            let mut view = IndexMap::window(space);
            sinks.push(if let Op::Reduce { op, axes } = &job.node.op {
                let kept = (0..space.len()).filter(|axis| !axes.contains(axis));
                view.axes = kept.map(|axis| AxisMap::along(axis, space[axis].start, 1)).collect();
                (job.node.args[0], Some(*op))
            } else {
                (job.node.result(), None)
            });
            writes.push(Place::View { home: job.stage, view });
        }
        self.evaluate(sinks, space, writes);
        for job in jobs.iter().filter(|job| !job.accumulates) {
            if let Op::Reduce { op, .. } = job.node.op {
                let start = MapProgram::fill(op.identity(self.graph.dtype(job.node.result())));
                self.push(Kernel::Map(start), vec![job.place(&result_of(job.node, space))]);
            }
        }
    }

    fn note_sides(&mut self, span: Span, seam: usize) {
        self.sides.extend([span.start.cmp(&seam), span.end.cmp(&seam)]);
    }

    pub(super) fn update(&mut self, job: &Job, map: &IndexMap) {
        let (base, value, region) = (job.node.args[0], job.node.args[1], &job.space);
        if overwritten_arg(self.graph, job.node).is_some() {
            return self.update_in_place(job, map);
        }
        let footprint = map.footprint().expect("an empty update is its base");
        for (span, written) in region.iter().zip(footprint.iter()) {
            self.note_sides(*span, written.start);
            self.note_sides(*span, written.end);
        }
        if let Some(part) = map.preimage(region) {
            let view = map.compose(&IndexMap::window(&part));
            self.store(value, &part, Place::View { home: job.stage, view });
        }
        let has_gaps = footprint.elements() > map.elements();
        for rest in if has_gaps { vec![region.clone()] } else { region.subtract(&footprint) } {
            self.store(base, &rest, job.place(&rest));
        }
    }

    /// Here the job's space is a box of the written value.
    fn update_in_place(&mut self, job: &Job, map: &IndexMap) {
        let (base, value) = (job.node.args[0], job.node.args[1]);
        let window = IndexMap::window(&job.space);
        let view = map.compose(&window).canonical();
        let written = view.footprint().expect("a job is not empty");
        let overlaps =
            self.expression(smallvec![(value, None)]).leaves.iter().any(|(leaf, read)| {
                let read = read.compose(&window).canonical();
                *leaf == base && read != view && read.preimage(&written).is_some()
            });
        let target = Place::View { home: job.stage, view };
        if !overlaps {
            return self.store(value, &job.space, target);
        }
        let dtype = self.graph.dtype(value);
        let home = self.scratch.dense(dtype, job.space.clone());
        let staging = Place::View { home: self.scratch.add(home), view: window };
        self.copy(dtype, staging.clone(), target);
        self.store(value, &job.space, staging);
    }

    pub(super) fn concat(&mut self, job: &Job, axis: usize) {
        let mut start = 0;
        for &part in &job.node.args {
            let end = start + self.graph.shape(part)[axis];
            self.note_sides(job.space[axis], end);
            let common = job.space[axis].intersect(Span::new(start, end));
            if !common.is_empty() {
                let own = job.space.with(axis, Span::new(common.start - start, common.end - start));
                self.store(part, &own, job.place(&job.space.with(axis, common)));
            }
            start = end;
        }
    }

    /// Copies the operand's box without gaps, and reads the same memory with the new strides.
    pub(super) fn reshape(&mut self, job: &Job, shape: &[usize]) {
        let source = job.node.args[0];
        let source_shape = self.graph.shape(source);
        let needed =
            needed_region(self.graph, job.node, &job.space, 0).expect("a job is not empty");
        let shared = shared_axes(source_shape, shape);
        let home = self.scratch.dense(self.graph.dtype(source), needed.clone());
        let mut reshaped = home.clone();
        if let Home::Scratch { frame, strides, shift, .. } = &mut reshaped {
            *shift = needed.get(shared).map_or(0, |span| -(span.start as isize) * strides[shared]);
            *frame =
                needed[..shared].iter().chain(&Region::whole(shape)[shared..]).copied().collect();
            strides.truncate(shared);
            strides.extend_from_slice(&dense_strides(shape)[shared..]);
        }
        self.scratch.homes[job.stage] = reshaped;
        let to = Place::View { home: self.scratch.add(home), view: IndexMap::window(&needed) };
        self.store(source, &needed, to);
    }

    /// The kernel leaps to the block's position in the whole draw, which has this shape.
    pub(super) fn draw(&mut self, job: &Job, shape: &[usize]) {
        let steps: Shape = dense_strides(shape).iter().map(|&step| step as usize).collect();
        let first: usize = job.space.iter().zip(&steps).map(|(span, step)| span.start * step).sum();
        let first = Place::Known(Operand::Counter { start: first as i64, advance: 0 });
        let state = (job.node.args[0], IndexMap::identity(self.graph.shape(job.node.args[0])));
        let kernel = self.builder.kernel(Kernel::Pcg64 { steps });
        self.call(kernel, [state], [first, job.place(&job.space)]);
    }

    pub(super) fn tally(&mut self, job: &Job, fold: Option<ReduceOp>) {
        let (run, table) = (job.space[job.space.len() - 1], result_of(job.node, &job.space));
        let graph = self.graph;
        let read =
            |&arg: &ValueId| (arg, IndexMap::window(&Region::whole(graph.shape(arg)).with(0, run)));
        let kernel = self.builder.kernel(Kernel::Scatter { fold });
        self.call(kernel, job.node.args[1..].iter().map(read), [job.place(&table)]);
        if !job.accumulates {
            self.store(job.node.args[0], &table, job.place(&table));
        }
    }

    pub(super) fn sparse_product(&mut self, job: &Job, outline: &Arc<Outline>) {
        let (graph, out) = (self.graph, job.place(&job.space));
        let read = |(index, &arg): (usize, &ValueId)| {
            Some((arg, IndexMap::window(&needed_region(graph, job.node, &job.space, index)?)))
        };
        let Some(reads) = job.node.args.iter().enumerate().map(read).collect::<Option<Vec<_>>>()
        else {
            let zero = Scalar::from_int(graph.dtype(job.node.result()), 0);
            return self.push(Kernel::Map(MapProgram::fill(zero)), vec![out]);
        };
        let first = Operand::Counter { start: job.space[0].start as i64, advance: 0 };
        let kernel = self.builder.kernel(Kernel::Sparse(outline.clone()));
        self.call(kernel, reads, [Place::Known(first), out]);
    }

    pub(super) fn product(&mut self, job: &Job) {
        let (batch, &[m, n, k]) = job.space.split_last_chunk().expect("a product has three axes");
        let mut parts: SmallVec<[(Span, bool); 2]> = smallvec![(n, false)];
        let is_cut = self.program.demand.is_lower_only(job.node.result())
            && n.start <= m.start
            && m.end <= n.end;
        if is_cut {
            parts = smallvec![(Span::new(n.start, m.start), false), (m, true)];
        }
        self.sides.extend([n.start.cmp(&m.start), m.end.cmp(&n.end)]);
        let matrices =
            |rows, columns| batch.iter().copied().chain([rows, columns]).collect::<Region>();
        for (n, lower_only) in parts.into_iter().filter(|(n, _)| !n.is_empty()) {
            let kernel = Kernel::MatMul { negate: false, accumulate: job.accumulates, lower_only };
            let kernel = self.builder.kernel(kernel);
            let a = (job.node.args[0], IndexMap::window(&matrices(m, k)));
            let b = (job.node.args[1], IndexMap::window(&matrices(k, n)));
            self.call(kernel, [a, b], [job.place(&matrices(m, n))]);
        }
        // Maps run over the whole block, and what memory happens to hold could raise an error.
        let dtype = self.graph.dtype(job.node.result());
        if is_cut && !job.accumulates && dtype.is_inexact() {
            let quiet = MapProgram::fill(Scalar::from_f64(dtype, f64::NAN));
            self.push(Kernel::Map(quiet), vec![job.place(&matrices(m, Span::new(m.start, n.end)))]);
        }
    }
}
