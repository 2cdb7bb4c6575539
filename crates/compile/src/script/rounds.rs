//! The way through a loop's body that a round takes if the loop goes on, and whether several such
//! rounds would gain from being one stage.

use partita_base::{BinaryFn, DType, Func, UnaryFn};
use partita_ir::{Control, Graph, Node, Op, ValueId, along_rows};
use rustc_hash::{FxHashMap, FxHashSet};

/// The rounds in one stage, for a body of at most so many operations on arrays.
const ROUNDS: [(usize, u32); 3] = [(8, 8), (60, 4), (300, 2)];
/// A wrong try is lost, and so are the rounds that repeat it.
const MOST_TRIED: u32 = 4;
/// Each side of each is looked at with each side of the others.
const MOST_BRANCHES: usize = 4;
/// A value of so few elements costs nothing beside starting a stage.
const TINY: usize = 4096;

/// A loop with no other inside it.
pub(super) struct Loop<'a> {
    graph: &'a Graph,
    pub start: &'a Node,
    pub end: &'a Node,
    body: &'a [Node],
    /// Bit `n` says whether a round that goes on takes the first side of its branch number `n`.
    sides: u32,
}

/// One step of a round that takes the given sides.
pub(super) enum Step<'a> {
    Compute(&'a Node),
    /// A bool has this value, or else the round is not as assumed.
    Assume(ValueId, bool),
    /// The result of a branch is this value.
    Alias(ValueId, ValueId),
}

impl<'a> Loop<'a> {
    /// The loops that have one way through their body, each with the position of its `While`.
    pub(super) fn all(graph: &'a Graph) -> Vec<(usize, Loop<'a>)> {
        let (opening, closing) = (Op::Control(Control::While), Op::Control(Control::EndWhile));
        let marks = graph.nodes().iter().enumerate();
        let marks: Vec<_> = marks.filter(|(_, it)| it.op == opening || it.op == closing).collect();
        let found = marks.windows(2).filter_map(|pair| {
            let [(first, start), (last, end)] = *pair else { return None };
            (start.op == opening && end.op == closing).then_some(())?;
            let body = &graph.nodes()[first + 1..last];
            Some((first, Loop { graph, start, end, body, sides: 0 }.with_sides()?))
        });
        found.collect()
    }

    pub(super) fn is_counted(&self) -> bool {
        self.graph.dtype(self.start.args[0]) == DType::I64
    }

    /// With the sides on which it can go on, if there is just one such way and its marks nest.
    fn with_sides(self) -> Option<Loop<'a>> {
        let types = |node: &'a Node| node.args.iter().map(|&it| self.graph.ty(it));
        let branches = self.body.iter().filter(|it| it.op == Op::Control(Control::If)).count();
        let most = if self.is_counted() { 0 } else { MOST_BRANCHES };
        (branches <= most && types(self.start).eq(types(self.end))).then_some(())?;
        let mut ways =
            (0..1 << branches).map(|sides| Loop { sides, ..self }).filter(Loop::may_go_on);
        ways.next().filter(|_| ways.next().is_none())
    }

    /// `None` if the marks do not nest, or if a branch that is skipped does not have side zero.
    pub(super) fn steps(&self) -> Option<Vec<Step<'a>>> {
        // For each open branch: whether it is reached, its side, and the results of that side.
        let mut open: Vec<(bool, bool, &[ValueId])> = Vec::new();
        let (mut steps, mut runs, mut sides) = (Vec::new(), true, self.sides);
        for node in self.body {
            match node.op {
                Op::Control(Control::If) => {
                    let side = sides & 1 == 1;
                    (runs || !side).then_some(())?;
                    steps.extend(runs.then(|| Step::Assume(node.args[0], side)));
                    open.push((runs, side, &[]));
                    (runs, sides) = (runs && side, sides >> 1);
                }
                Op::Control(Control::Else) => {
                    let (is_reached, side, results) = open.last_mut()?;
                    (*results, runs) = (&node.args, *is_reached && !*side);
                }
                Op::Control(_) => {
                    let (is_reached, side, first) = open.pop()?;
                    let types = |all: &'a [ValueId]| all.iter().map(|&it| self.graph.ty(it));
                    types(first).eq(types(&node.args)).then_some(())?;
                    let results = node.results().zip(if side { first } else { &node.args });
                    steps.extend(
                        results.filter(|_| is_reached).map(|(to, &from)| Step::Alias(to, from)),
                    );
                    runs = is_reached;
                }
                Op::Check(_) if runs && !self.is_counted() => {
                    steps.push(Step::Assume(node.args[0], false))
                }
                _ => steps.extend(runs.then_some(Step::Compute(node))),
            }
        }
        // A value of one side must not be used outside it.
        let own: FxHashSet<_> = self.body.iter().flat_map(Node::results).collect();
        let mut made = FxHashSet::default();
        let mut is_made = |args: &[ValueId], results: &mut dyn Iterator<Item = ValueId>| {
            let are_there = args.iter().all(|it| made.contains(it) || !own.contains(it));
            made.extend(results);
            are_there
        };
        let is_sound = steps.iter().all(|step| match *step {
            Step::Compute(node) => is_made(&node.args, &mut node.results()),
            Step::Assume(value, _) => is_made(&[value], &mut None.into_iter()),
            Step::Alias(to, from) => is_made(&[from], &mut Some(to).into_iter()),
        });
        (open.is_empty() && is_sound && is_made(&self.end.args, &mut None.into_iter()))
            .then_some(steps)
    }

    /// Whether the test can hold after a round that takes these sides.
    fn may_go_on(&self) -> bool {
        let Some(steps) = self.steps() else { return false };
        let assumed = steps.iter().filter_map(|step| match *step {
            Step::Assume(value, holds) => Some((value, holds)),
            Step::Compute(_) | Step::Alias(..) => None,
        });
        let mut known = Truths { graph: self.graph, known: FxHashMap::default() };
        if !assumed.into_iter().all(|(value, holds)| known.assume(value, holds)) {
            return false;
        }
        for step in &steps {
            let (to, found) = match *step {
                Step::Compute(node) if node.results().len() == 1 => {
                    (node.result(), known.computed(node))
                }
                Step::Alias(to, from) => (to, known.of(from)),
                Step::Compute(_) | Step::Assume(..) => continue,
            };
            if found.is_some_and(|holds| !known.assume(to, holds)) {
                return false;
            }
        }
        self.is_counted() || known.of(self.end.args[0]) != Some(false)
    }

    /// How many to fuse. A large array must not wait for a reduction, or no block could go on to the
    /// next round.
    pub(super) fn rounds(&self) -> Option<u32> {
        let (graph, steps) = (self.graph, self.steps()?);
        let is_large = |value: ValueId| graph.ty(value).elements() > TINY;
        let (mut waits, mut operations) = (FxHashSet::default(), 0);
        // The second round sees what the first has reduced.
        for step in steps.iter().map(Some).chain([None]).chain(steps.iter().map(Some)) {
            let node = match step {
                Some(&Step::Compute(node)) => node,
                Some(&Step::Alias(to, from)) if waits.contains(&from) => {
                    waits.insert(to);
                    continue;
                }
                Some(Step::Alias(..) | Step::Assume(..)) => continue,
                None => {
                    let state = self.start.results().zip(&self.end.args[1..]);
                    let late: Vec<_> =
                        state.filter(|it| waits.contains(it.1)).map(|it| it.0).collect();
                    waits.extend(late);
                    operations = 0;
                    continue;
                }
            };
            // Only a file is an output from inside a loop.
            node.results().all(|it| !graph.outputs.contains(&it)).then_some(())?;
            let reads_large = node.args.iter().any(|&it| is_large(it));
            let (reduces, is_work) = match node.op {
                Op::Scalar(_) | Op::Constant { .. } | Op::Iota(_) | Op::View(_) | Op::Check(_) => {
                    (false, false)
                }
                Op::Map(_) | Op::Update(_) | Op::Concat { .. } | Op::Reshape(_) => (false, true),
                Op::Reduce { .. } | Op::ArgReduce { .. } => (reads_large, true),
                Op::Pcg64(_) => (false, true),
                // A try must not fail.
                Op::Gather | Op::Scatter { .. } if self.is_counted() => (false, true),
                Op::Linalg(_) if self.is_counted() && !reads_large => (false, true),
                Op::MatMul | along_rows!() if !reads_large && !is_large(node.result()) => {
                    (false, true)
                }
                Op::MatMul
                | along_rows!()
                | Op::Gather
                | Op::Sparse(_)
                | Op::Scatter { .. }
                | Op::Linalg(_)
                | Op::Input { .. }
                | Op::Host(_)
                | Op::Start(_)
                | Op::Wait(_)
                | Op::Control(_) => return None,
            };
            if reduces || node.args.iter().any(|it| waits.contains(it)) {
                node.results().all(|it| !is_large(it)).then_some(())?;
                waits.extend(node.results());
            }
            operations +=
                usize::from(is_work && node.args.iter().any(|&it| !graph.shape(it).is_empty()));
        }
        let rounds = ROUNDS.iter().find(|it| operations <= it.0 && steps.len() <= 10 * it.0)?.1;
        match graph.producer(self.start.args[0]).op {
            Op::Scalar(count) if self.is_counted() && count.to_int() < 2 * i128::from(rounds) => {
                None
            }
            _ => Some(if self.is_counted() { rounds } else { rounds.min(MOST_TRIED) }),
        }
    }
}

/// The bools whose values follow from what is assumed.
struct Truths<'a> {
    graph: &'a Graph,
    known: FxHashMap<ValueId, bool>,
}

impl Truths<'_> {
    fn of(&self, value: ValueId) -> Option<bool> {
        match self.graph.producer(value).op {
            Op::Scalar(scalar) if scalar.dtype() == DType::Bool => Some(scalar.is_true()),
            _ => self.known.get(&value).copied(),
        }
    }

    /// Gives false if the opposite is known.
    fn assume(&mut self, mut value: ValueId, mut holds: bool) -> bool {
        while self.of(value).is_none() {
            self.known.insert(value, holds);
            let Node { op: Op::Map(Func::Unary(UnaryFn::Not)), args, .. } =
                self.graph.producer(value)
            else {
                break;
            };
            (value, holds) = (args[0], !holds);
        }
        self.of(value) == Some(holds)
    }

    fn computed(&self, node: &Node) -> Option<bool> {
        let (Op::Map(func), DType::Bool) = (&node.op, self.graph.dtype(node.result())) else {
            return None;
        };
        let known: Vec<_> = node.args.iter().map(|&it| self.of(it)).collect();
        let decided_by = |by: bool| match () {
            () if known.contains(&Some(by)) => Some(by),
            () => (!known.contains(&None)).then_some(!by),
        };
        match (func, &known[..]) {
            (Func::Unary(UnaryFn::Not), &[operand]) => operand.map(|it| !it),
            (Func::Binary(BinaryFn::And), _) => decided_by(false),
            (Func::Binary(BinaryFn::Or), _) => decided_by(true),
            (Func::Select, &[test, yes, no]) => {
                if test? {
                    yes
                } else {
                    no
                }
            }
            _ => None,
        }
    }
}
