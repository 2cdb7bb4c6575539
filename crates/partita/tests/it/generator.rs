//! Seeded random graphs, well-typed and well-conditioned by construction.

use fastrand::Rng;
use partita_base::{
    ArrayType, AxisMap, BinaryFn, DType, Func, IndexMap, ReduceOp, Region, Scalar, Shape, Span,
    UnaryFn,
};
use partita_ir::{Graph, Linalg, Op, SourceId, Tensor, ValueId};

/// Integer graphs wrap and so compare exactly, even through sorts and indices. Float graphs keep
/// to continuous operations on bounded values.
pub struct Generator {
    rng: Rng,
    graph: Graph,
    inputs: Vec<Tensor>,
    pool: Vec<ValueId>,
    dtype: DType,
    longest: usize,
}

impl Generator {
    /// A graph whose axes are at most about `longest`, and inputs for it.
    pub fn generate(seed: u64, longest: usize) -> (Graph, Vec<Tensor>) {
        let mut rng = Rng::with_seed(seed);
        let dtype = if rng.bool() { DType::I64 } else { DType::F64 };
        let (graph, inputs, pool) = Default::default();
        let mut this = Generator { rng, graph, inputs, pool, dtype, longest };
        for _ in 0..this.rng.usize(1..4) {
            let shape = this.shape();
            let input = this.input(&shape);
            this.pool.push(input);
        }
        for _ in 0..this.rng.usize(1..24) {
            let value = this.operation();
            if this.graph.ty(value).elements() <= 16 * longest * longest {
                this.pool.push(value);
            }
        }
        let mut outputs = vec![this.pool[this.pool.len() - 1]];
        outputs.extend((0..this.rng.usize(0..3)).map(|_| this.any()));
        this.graph.outputs = outputs;
        (this.graph, this.inputs)
    }

    fn add(&mut self, op: Op, args: &[ValueId]) -> ValueId {
        self.graph.value(op, args, SourceId(0)).unwrap()
    }

    fn len(&mut self) -> usize {
        match self.rng.usize(0..40) {
            0 => 0,
            1..6 => self.rng.usize(1..4),
            _ => self.rng.usize(self.longest / 3..=self.longest),
        }
    }

    fn shape(&mut self) -> Shape {
        match self.rng.usize(0..6) {
            0 => [self.len() * 3].into_iter().collect(),
            1 => [self.len(), self.len(), self.rng.usize(1..5)].into_iter().collect(),
            _ => [self.len(), self.len()].into_iter().collect(),
        }
    }

    fn shape_of(&self, value: ValueId) -> Shape {
        self.graph.shape(value).into()
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        let ty = ArrayType::new(self.dtype, shape);
        let scale = if self.dtype == DType::I64 { 50.0 } else { 1.0 };
        let element =
            |_: &[usize]| Scalar::from_f64(ty.dtype, scale * (2.0 * self.rng.f64() - 1.0));
        self.inputs.push(Tensor::from_fn(ty.clone(), element));
        self.graph.input(ty, SourceId(0)).unwrap()
    }

    /// Mostly a recent value, so that chains grow.
    fn any(&mut self) -> ValueId {
        let back = if self.rng.usize(0..3) > 0 { self.rng.usize(0..2) } else { self.rng.usize(..) };
        self.pool[self.pool.len() - 1 - back % self.pool.len()]
    }

    fn view(&mut self, value: ValueId, map: IndexMap) -> ValueId {
        self.add(Op::View(map), &[value])
    }

    fn fill(&mut self, value: f64, shape: &[usize]) -> ValueId {
        let scalar = self.add(Op::Scalar(Scalar::from_f64(self.dtype, value)), &[]);
        self.view(scalar, IndexMap::broadcast(&[], shape).unwrap())
    }

    fn binary(&mut self, func: BinaryFn, left: ValueId, right: ValueId) -> ValueId {
        self.add(Op::Map(Func::Binary(func)), &[left, right])
    }

    fn cast(&mut self, value: ValueId, dtype: DType) -> ValueId {
        self.add(Op::Map(Func::Cast(dtype)), &[value])
    }

    fn bounded(&mut self, value: ValueId) -> ValueId {
        match self.dtype {
            DType::F64 => self.add(Op::Map(Func::Unary(UnaryFn::Tanh)), &[value]),
            _ => value,
        }
    }

    /// A walk of `len` indices along view axis `from` that stays below `limit`.
    fn walk(&mut self, from: usize, len: usize, limit: usize) -> AxisMap {
        let step = if 2 * len <= limit && self.rng.usize(0..4) == 0 { 2 } else { 1 };
        let reach = len.saturating_sub(1) * step;
        let start = self.rng.usize(0..limit.saturating_sub(reach).max(1));
        match self.rng.usize(0..8) {
            0 => AxisMap::along(from, start + reach, -(step as isize)),
            _ => AxisMap::along(from, start, step as isize),
        }
    }

    /// Some view with this shape: shifted, strided, flipped, transposed, broadcast or diagonal.
    fn shaped(&mut self, shape: &[usize]) -> ValueId {
        let value = self.any();
        let source = self.shape_of(value);
        if source[..] == *shape && self.rng.usize(0..4) > 0 {
            return value;
        }
        if source.contains(&0) || self.rng.usize(0..8) == 0 {
            return self.input(shape);
        }
        let axis = |(index, &limit): (usize, &usize)| {
            let from = if self.rng.usize(0..4) == 0 { self.rng.usize(0..3) } else { index };
            match shape.get(from) {
                Some(&len) if len <= limit => self.walk(from, len, limit),
                _ => AxisMap::fixed(self.rng.usize(0..limit)),
            }
        };
        let axes = source.iter().enumerate().map(axis).collect();
        self.view(value, IndexMap { shape: shape.into(), axes })
    }

    /// An injective view of some part of `source`.
    fn part(&mut self, source: &[usize]) -> IndexMap {
        let mut map = IndexMap { shape: Shape::new(), axes: Default::default() };
        for &limit in source {
            if limit > 0 && self.rng.usize(0..6) == 0 {
                map.axes.push(AxisMap::fixed(self.rng.usize(0..limit)));
                continue;
            }
            let len = if self.rng.bool() {
                limit - self.rng.usize(0..=limit.min(2))
            } else {
                self.rng.usize(0..=limit)
            };
            let walk = self.walk(map.shape.len(), len, limit);
            map.axes.push(walk);
            map.shape.push(len);
        }
        map
    }

    fn operation(&mut self) -> ValueId {
        let x = self.any();
        let shape = self.shape_of(x);
        let is_exact = self.dtype == DType::I64;
        match (self.rng.usize(0..22), shape.len()) {
            (0..2, _) => {
                let map = self.part(&shape);
                self.view(x, map)
            }
            (2..6, _) => self.update(x),
            (6..8, 1..) => {
                let kept = self.rng.usize(0..=shape.len());
                let axes = (0..shape.len())
                    .filter(|&axis| axis != kept && self.rng.usize(0..4) > 0)
                    .collect();
                let op = if shape.contains(&0) || self.rng.bool() {
                    ReduceOp::Sum
                } else {
                    ReduceOp::Max
                };
                let total = self.add(Op::Reduce { op, axes }, &[x]);
                self.bounded(total)
            }
            (8, 1..) => {
                let axis = self.rng.usize(0..shape.len());
                let mut other = shape.clone();
                other[axis] = self.len();
                let mut parts = [x, self.shaped(&other)];
                self.rng.shuffle(&mut parts);
                self.add(Op::Concat { axis }, &parts)
            }
            (9, 2..) => {
                let (at, mut other) = (self.rng.usize(1..shape.len()), shape.clone());
                match self.rng.bool() {
                    true => other.swap(at - 1, at),
                    false => other[at - 1] *= other.remove(at),
                }
                self.add(Op::Reshape(other), &[x])
            }
            (10..12, 2..) => self.product(x),
            (12, 1..) if is_exact && !shape.contains(&0) => match self.rng.usize(0..3) {
                0 => self.add(Op::ArgReduce { max: true }, &[x]),
                choice => self.add(Op::Sort { indices: choice == 1 }, &[x]),
            },
            (13, 1..) => {
                let totals = self.add(Op::Scan(ReduceOp::Sum), &[x]);
                self.bounded(totals)
            }
            (14, 1..) if shape[0] > 0 => self.indexed(x),
            (15, 2) if !is_exact => self.solve(x),
            (16, 1..) => self.stencil(x),
            (17, 1..) => self.periodic(x),
            (18, _) if !is_exact && !shape.contains(&0) => self.noisy(x),
            _ => self.map(x),
        }
    }

    fn noisy(&mut self, x: ValueId) -> ValueId {
        let bytes = std::iter::repeat_with(|| self.rng.u8(..)).take(48).collect();
        let state = self.add(Op::Constant { ty: ArrayType::new(DType::U64, &[6]), bytes }, &[]);
        let dtype = if self.rng.bool() { DType::F32 } else { DType::F64 };
        let noise = self.add(Op::Pcg64(ArrayType::new(dtype, &self.shape_of(x))), &[state]);
        let noise = self.cast(noise, self.dtype);
        self.binary(BinaryFn::Sub, x, noise)
    }

    fn map(&mut self, x: ValueId) -> ValueId {
        let shape = self.shape_of(x);
        let other = match (self.rng.usize(0..8), shape.last()) {
            (0, _) => self.fill(3.0, &shape),
            (1, Some(&len)) => {
                let indices = self.add(Op::Iota(len), &[]);
                let indices = self.view(indices, IndexMap::broadcast(&[len], &shape).unwrap());
                self.cast(indices, self.dtype)
            }
            _ => self.shaped(&shape),
        };
        let funcs = [BinaryFn::Add, BinaryFn::Sub, BinaryFn::Mul, BinaryFn::Lt];
        match funcs[self.rng.usize(0..funcs.len())] {
            BinaryFn::Lt => {
                let is_less = self.binary(BinaryFn::Lt, x, other);
                self.add(Op::Map(Func::Select), &[is_less, other, x])
            }
            BinaryFn::Mul => {
                let product = self.binary(BinaryFn::Mul, x, other);
                self.bounded(product)
            }
            func => self.binary(func, x, other),
        }
    }

    fn update(&mut self, base: ValueId) -> ValueId {
        let map = self.part(&self.shape_of(base));
        let mut value = self.shaped(&map.shape);
        if self.rng.bool() {
            let old = self.view(base, map.clone());
            value = self.binary(BinaryFn::Add, old, value);
        }
        self.add(Op::Update(map), &[base, value])
    }

    /// A few steps that replace the interior by the difference of its neighbours.
    fn stencil(&mut self, mut u: ValueId) -> ValueId {
        let shape = self.shape_of(u);
        let shifted = |by: &[usize]| {
            let span = |(&len, &by): (&usize, &usize)| {
                if len < 3 { Span::new(0, len) } else { Span::new(by, len - 2 + by) }
            };
            IndexMap::window(&shape.iter().zip(by).map(span).collect())
        };
        for _ in 0..self.rng.usize(1..5) {
            let [a, b] = [(); 2].map(|()| {
                let by: Shape = shape.iter().map(|_| self.rng.usize(0..3)).collect();
                self.view(u, shifted(&by))
            });
            let difference = self.binary(BinaryFn::Sub, a, b);
            u = self.add(Op::Update(shifted(&vec![1; shape.len()])), &[u, difference]);
        }
        u
    }

    /// A few steps that mix rolled copies.
    fn periodic(&mut self, mut u: ValueId) -> ValueId {
        let whole = Region::whole(&self.shape_of(u));
        for _ in 0..self.rng.usize(1..6) {
            let mut rolled = u;
            for _ in 0..self.rng.usize(1..3) {
                let axis = self.rng.usize(0..whole.len());
                let len = whole[axis].end;
                let cut = self.rng.isize(-2..3).rem_euclid(len.max(1) as isize) as usize;
                let parts = [Span::new(cut, len), Span::new(0, cut)]
                    .map(|span| self.view(rolled, IndexMap::window(&whole.with(axis, span))));
                rolled = self.add(Op::Concat { axis }, &parts);
            }
            let mixed = self.map(rolled);
            u = self.binary(BinaryFn::Sub, u, mixed);
        }
        u
    }

    fn product(&mut self, a: ValueId) -> ValueId {
        let mut shape = self.shape_of(a);
        let b = if self.rng.usize(0..4) == 0 {
            self.view(a, IndexMap::matrix_transpose(&shape))
        } else {
            shape.remove(shape.len() - 2);
            shape.push(self.len());
            self.shaped(&shape)
        };
        let product = self.add(Op::MatMul, &[a, b]);
        if self.rng.bool() { product } else { self.bounded(product) }
    }

    fn indexed(&mut self, x: ValueId) -> ValueId {
        let mut shape = self.shape_of(x);
        if shape.len() <= 2 && !shape.contains(&0) && self.rng.u8(..4) == 0 {
            let (rows, columns, offsets) = (self.len().max(1), shape[0], vec![0, 2, -3]);
            let (format, bands) = (partita_base::SparseFormat::Diagonals, Vec::new());
            let outline = partita_base::Outline {
                format,
                rows,
                columns,
                bands,
                offsets,
                windows: Vec::new(),
            };
            let values = self.shaped(&[3, columns]);
            return self.add(Op::Sparse(outline.into()), &[values, x]);
        }
        let (limit, count) = (shape[0] as i64, self.len());
        let picks: Vec<i64> = (0..count).map(|_| self.rng.i64(-limit..limit)).collect();
        let Tensor { ty, bytes } = Tensor::from_i64(DType::I64, &[count], &picks);
        let indices = self.add(Op::Constant { ty, bytes: bytes.into() }, &[]);
        if self.rng.bool() {
            return self.add(Op::Gather, &[x, indices]);
        }
        shape[0] = count;
        let (values, fold) = (self.shaped(&shape), self.rng.bool().then_some(ReduceOp::Sum));
        self.add(Op::Scatter { fold }, &[x, values, indices])
    }

    /// Solves with a dominant diagonal: as it is through Cholesky, or upside down through LU.
    fn solve(&mut self, b: ValueId) -> ValueId {
        let order = self.shape_of(b)[0];
        let noise = self.shaped(&[order, order]);
        let noise = self.bounded(noise);
        let diagonal = IndexMap {
            shape: [order].into_iter().collect(),
            axes: [AxisMap::along(0, 0, 1); 2].into_iter().collect(),
        };
        let large = self.fill(2.0 * order as f64, &[order]);
        let mut a = self.add(Op::Update(diagonal), &[noise, large]);
        if self.rng.bool() {
            a = self.add(Op::Linalg(Linalg::Cholesky), &[a]);
            self.pool.push(a);
        } else {
            let mut flipped = IndexMap::identity(&[order, order]);
            flipped.axes[0] = AxisMap::along(0, order.saturating_sub(1), -1);
            a = self.view(a, flipped);
        }
        self.add(Op::Linalg(Linalg::Solve), &[a, b])
    }
}
