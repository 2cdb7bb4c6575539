//! Lowers one block of a group to kernel calls.
//!
//! The walk goes from the roots back, so that a stage is reached only after everything that reads
//! it has said which box it needs. Calls are collected last first.

mod operations;

use std::cmp::Ordering;
use std::rc::Rc;

use partita_base::{DType, IndexMap, Kernel, MapProgram, Region, Span};
use partita_ir::{Graph, Node, Op, SourceId, ValueId, along_rows, needed_region};
use partita_plan::{ArrayId, Operand, Step};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Analysed;
use super::builder::{Builder, array_box, array_view};
use super::follow::{result_of, space_of};
use super::scratch::{Call, Home, Place, Scratch, empty_operand};
use super::stages::{Expression, Sinks, Stages, resolve};

/// One root's part of a block.
#[derive(Clone)]
pub(super) struct Share {
    /// The box of the root's space.
    pub space: Region,
    pub array: ArrayId,
    /// Whether the array holds a running total that this block adds to.
    pub accumulates: bool,
}

pub(super) struct Block {
    pub steps: Vec<Step>,
    pub scratch_bytes: usize,
    /// On which side of each seam between updated or joined parts the block's bounds lie.
    /// Two blocks with equal sides have no block of another form between them.
    pub sides: Vec<Ordering>,
}

/// Lowers the blocks of one group.
pub(super) struct Lowerer<'a> {
    pub program: &'a Analysed,
    pub stages: Stages,
    expressions: FxHashMap<(usize, Sinks), Rc<Expression>>,
}

impl<'a> Lowerer<'a> {
    pub(super) fn new(program: &'a Analysed, stages: Stages) -> Lowerer<'a> {
        Lowerer { program, stages, expressions: FxHashMap::default() }
    }

    /// The steps that compute each root's share, if it has one.
    pub(super) fn block(&mut self, builder: &mut Builder<'a>, shares: &[Option<Share>]) -> Block {
        let count = self.stages.stages.len();
        let mut scratch = Scratch::default();
        scratch.homes.resize(count, Home::Unused);
        let mut emitter = Emitter {
            graph: &self.program.graph,
            program: self.program,
            stages: &self.stages,
            expressions: &mut self.expressions,
            builder,
            scratch,
            needed: vec![None; count],
            calls: Vec::new(),
            sides: Vec::new(),
            cluster: 0,
            source: SourceId(0),
        };
        for &cluster in &self.stages.backwards {
            emitter.cluster(cluster, shares);
        }
        let Emitter { scratch, mut calls, sides, .. } = emitter;
        calls.reverse();
        let (steps, scratch_bytes) = scratch.finish(calls);
        Block { steps, scratch_bytes, sides }
    }
}

struct Emitter<'e, 'a> {
    graph: &'a Graph,
    program: &'a Analysed,
    stages: &'e Stages,
    expressions: &'e mut FxHashMap<(usize, Sinks), Rc<Expression>>,
    builder: &'e mut Builder<'a>,
    scratch: Scratch,
    /// The box of each stage that the calls so far read.
    needed: Vec<Option<Region>>,
    calls: Vec<Call>,
    sides: Vec<Ordering>,
    cluster: usize,
    source: SourceId,
}

/// A stage and what this block computes of it.
struct Job<'a> {
    stage: usize,
    node: &'a Node,
    space: Region,
    accumulates: bool,
}

impl Job<'_> {
    fn place(&self, region: &Region) -> Place {
        Place::View { home: self.stage, view: IndexMap::window(region) }
    }
}

/// A view of a value.
type Read = (ValueId, IndexMap);

/// Whether the operation's kernel writes all of the last axis, however little of it is needed.
fn writes_whole_rows(op: &Op) -> bool {
    match op {
        along_rows!() => true,
        Op::Map(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | Op::MatMul
        | Op::Gather
        | Op::Pcg64(_)
        | Op::Sparse(_)
        | Op::Scatter { .. }
        | never_a_stage!() => false,
    }
}

impl<'a> Emitter<'_, 'a> {
    fn cluster(&mut self, cluster: usize, shares: &[Option<Share>]) {
        self.cluster = cluster;
        let stages = &self.stages.clusters[cluster].stages;
        let mut jobs: SmallVec<[Job; 2]> =
            stages.iter().filter_map(|&s| self.job(s, shares)).collect();
        while let Some(job) = jobs.pop() {
            self.source = job.node.source;
            let (node, region) = (job.node, &job.space);
            let kernel = match &node.op {
                Op::Map(_) | Op::Reduce { .. } => {
                    let (mut alike, rest): (SmallVec<[Job; 2]>, _) =
                        jobs.into_iter().partition(|other| other.space == job.space);
                    jobs = rest;
                    alike.push(job);
                    self.maps(&alike);
                    continue;
                }
                Op::Update(map) => return self.update(&job, map),
                Op::Concat { axis } => return self.concat(&job, *axis),
                Op::Reshape(shape) => return self.reshape(&job, shape),
                Op::MatMul => return self.product(&job),
                Op::Pcg64(ty) => return self.draw(&job, &ty.shape),
                Op::Sparse(outline) => return self.sparse_product(&job, outline),
                Op::Scatter { fold } => return self.tally(&job, *fold),
                Op::ArgReduce { max } => Kernel::ArgReduce { max: *max },
                Op::Scan(op) => Kernel::Scan(*op),
                Op::Sort { indices } => Kernel::Sort { indices: *indices },
                Op::Fft { inverse } => Kernel::Fft { inverse: *inverse },
                Op::RealFft { inverse, .. } => Kernel::RealFft { inverse: *inverse },
                Op::Gather => Kernel::Gather,
                never_a_stage!() => unreachable!("{} is never a stage", node.op.name()),
            };
            let read = |(index, &arg): (usize, &ValueId)| {
                let needed = needed_region(self.graph, node, region, index);
                (arg, IndexMap::window(&needed.unwrap_or_else(|| self.empty_table(node, region))))
            };
            let reads: Vec<Read> = node.args.iter().enumerate().map(read).collect();
            let kernel = self.builder.kernel(kernel);
            self.call(kernel, reads, [job.place(region)]);
        }
    }

    /// The box of a gather's table that has no rows. It still has to match the block's columns,
    /// for the kernel to run and report the index.
    fn empty_table(&self, gather: &Node, region: &Region) -> Region {
        let mut table = Region::whole(self.graph.shape(gather.args[0]));
        let picked_axes = self.graph.shape(gather.args[1]).len();
        table[gather.args.len() - 1..].copy_from_slice(&region[picked_axes..]);
        table
    }

    /// Settles what is computed of a stage and where it goes.
    fn job(&mut self, stage: usize, shares: &[Option<Share>]) -> Option<Job<'a>> {
        let node = self.graph.node(self.stages.stages[stage].node);
        self.source = node.source;
        let share = self.stages.stages[stage].root.and_then(|root| shares[root].as_ref());
        let owned = share.map(|share| result_of(node, &share.space));
        let mut region = [self.needed[stage].take(), owned.clone()]
            .into_iter()
            .flatten()
            .reduce(|a, b| a.hull(&b))?;
        if writes_whole_rows(&node.op) {
            let last = region.len() - 1;
            region[last] = Span::new(0, self.graph.shape(node.result())[last]);
        }
        let is_direct = owned.as_ref() == Some(&region) && !matches!(node.op, Op::Reshape(_));
        if let Some(share) = share.filter(|_| is_direct) {
            self.scratch.homes[stage] = Home::Array(share.array);
            return Some(Job {
                stage,
                node,
                space: share.space.clone(),
                accumulates: share.accumulates,
            });
        }
        let dtype = self.graph.dtype(node.result());
        let job =
            Job { stage, node, space: space_of(self.graph, node, &region), accumulates: false };
        self.scratch.homes[stage] = self.scratch.padded(dtype, region);
        if let Some((share, owned)) = share.zip(owned) {
            self.copy(dtype, job.place(&owned), Place::Known(array_box(share.array, &owned)));
        }
        Some(job)
    }

    fn push(&mut self, kernel: Kernel, places: Vec<Place>) {
        let kernel = self.builder.kernel(kernel);
        self.calls.push(Call { kernel, places, source: self.source });
    }

    fn copy(&mut self, dtype: DType, from: Place, to: Place) {
        self.push(Kernel::Map(MapProgram::copy(dtype, None)), vec![from, to]);
    }

    /// Adds a call, and before it whatever generates the constants and indices that it reads.
    fn call(
        &mut self,
        kernel: partita_plan::KernelId,
        reads: impl IntoIterator<Item = Read>,
        writes: impl IntoIterator<Item = Place>,
    ) {
        let position = self.calls.len();
        self.calls.push(Call { kernel, places: Vec::new(), source: self.source });
        let places =
            reads.into_iter().map(|(value, view)| self.read(value, view)).chain(writes).collect();
        self.calls[position].places = places;
    }

    fn read(&mut self, value: ValueId, view: IndexMap) -> Place {
        let (value, view) = resolve(self.graph, value, view);
        let dtype = self.graph.dtype(value);
        let Some(footprint) = view.footprint() else {
            return Place::Known(empty_operand(dtype, &view.shape));
        };
        let op = &self.graph.producer(value).op;
        let (kernel, mut places) = if let Op::Scalar(constant) = op {
            (Kernel::Map(MapProgram::fill(*constant)), Vec::new())
        } else if let Op::Iota(_) = op {
            let start = Operand::Counter { start: footprint[0].start as i64, advance: 0 };
            (Kernel::Iota, vec![Place::Known(start)])
        } else {
            let Some(stage) = self.stages.stage_of(value) else {
                return Place::Known(array_view(self.builder.array(value), view));
            };
            let needed = &mut self.needed[stage];
            *needed = Some(needed.take().map_or_else(|| footprint.clone(), |n| n.hull(&footprint)));
            return Place::View { home: stage, view };
        };
        let window = IndexMap::window(&footprint);
        let home = self.scratch.dense(dtype, footprint);
        let home = self.scratch.add(home);
        places.push(Place::View { home, view: window });
        self.push(kernel, places);
        Place::View { home, view }
    }

    fn expression(&mut self, sinks: Sinks) -> Rc<Expression> {
        let build = |(cluster, sinks): &(usize, Sinks)| {
            Rc::new(self.stages.expression(self.program, self.builder, *cluster, sinks))
        };
        self.expressions.entry((self.cluster, sinks)).or_insert_with_key(build).clone()
    }

    fn evaluate(&mut self, sinks: Sinks, space: &Region, writes: impl IntoIterator<Item = Place>) {
        let (expression, window) = (self.expression(sinks), IndexMap::window(space));
        let reads = expression.leaves.iter().map(|(value, view)| (*value, view.compose(&window)));
        self.call(expression.kernel, reads, writes);
    }

    /// Stores a box of one operand of the current stage.
    fn store(&mut self, value: ValueId, region: &Region, to: Place) {
        self.evaluate(smallvec![(value, None)], region, [to]);
    }
}
