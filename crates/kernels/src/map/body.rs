//! A map's program as a tile runs it: each value knows how often it changes.

use partita_base::{DType, Func, MapProgram, PerOperand, ReduceOp, Scalar, ScalarOp};
use smallvec::SmallVec;

use super::nest::Nest;

/// How often a value changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Stage {
    Tile,
    Row,
    Element,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// The current element of the operand at this position.
    Load(usize),
    /// The constant at this position among the program's.
    Constant(usize),
    Apply(Func),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub op: Op,
    args: [u32; 3],
    arity: u8,
    pub dtype: DType,
    pub stage: Stage,
    /// How many live nodes and outputs read it. A node with none is dead.
    pub uses: u32,
}

impl Node {
    pub(super) fn args(&self) -> impl Iterator<Item = usize> + use<> {
        self.args.into_iter().take(self.arity.into()).map(|arg| arg as usize)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Output {
    pub operand: usize,
    pub value: usize,
    /// `None` stores each element. An operation folds a whole row into one element.
    pub reduce: Option<ReduceOp>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Body {
    /// Each node reads only earlier ones.
    pub nodes: SmallVec<[Node; 12]>,
    pub outputs: SmallVec<[Output; 2]>,
    /// The bytes from one element of a row to the next: 0, or the element's size.
    pub element_steps: PerOperand<u8>,
}

/// Whether the program only stores its one input.
pub(super) fn is_copy(program: &MapProgram) -> bool {
    matches!((&program.inputs[..], &program.outputs[..]), ([_], [output])
        if output.fold.is_none() && program.ops[output.value.index()] == ScalarOp::Load(0))
}

/// The program's constants. They are kept apart, so that bodies which differ only in them are equal.
pub(super) fn constants(program: &MapProgram) -> SmallVec<[Scalar; 4]> {
    let constant =
        |op: &ScalarOp| if let ScalarOp::Constant(value) = op { Some(*value) } else { None };
    program.ops.iter().filter_map(constant).collect()
}

impl Body {
    pub(super) fn new(program: &MapProgram, types: &[DType], nest: &Nest) -> Body {
        let steps = nest.operands.iter().map(|o| if o.is_single() { 0 } else { o.dtype.size() });
        let element_steps = steps.map(|step| step as u8).collect();
        let nodes = SmallVec::with_capacity(program.ops.len());
        let mut body = Body { nodes, outputs: SmallVec::new(), element_steps };
        let mut constants = 0;
        for (op, &dtype) in program.ops.iter().zip(types) {
            match op {
                ScalarOp::Load(input) => body.load(*input as usize, nest),
                ScalarOp::Constant(_) => {
                    constants += 1;
                    body.push(Op::Constant(constants - 1), &[], dtype)
                }
                ScalarOp::Apply(func, args) => {
                    let args: SmallVec<[usize; 3]> = args.iter().map(|arg| arg.index()).collect();
                    body.push(Op::Apply(*func), &args, dtype)
                }
            };
        }
        for (operand, output) in (program.inputs.len()..).zip(&program.outputs) {
            let (mut value, mut reduce) = (output.value.index(), output.fold);
            if let Some(op) = reduce.take_if(|_| !nest.operands[operand].is_single()) {
                let (held, combine) = (body.load(operand, nest), Func::Binary(op.combine()));
                value = body.push(Op::Apply(combine), &[held, value], types[value]);
            }
            body.outputs.push(Output { operand, value, reduce });
        }
        body.count_uses();
        body
    }

    /// The live nodes, with their positions.
    pub(super) fn live(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.uses > 0)
    }

    fn push(&mut self, op: Op, args: &[usize], dtype: DType) -> usize {
        let stage = args.iter().map(|&arg| self.nodes[arg].stage).max().unwrap_or(Stage::Tile);
        let arity = args.len() as u8;
        let args = std::array::from_fn(|at| args.get(at).map_or(0, |&arg| arg as u32));
        self.nodes.push(Node { op, args, arity, dtype, stage, uses: 0 });
        self.nodes.len() - 1
    }

    fn load(&mut self, operand: usize, nest: &Nest) -> usize {
        let at = self.push(Op::Load(operand), &[], nest.operands[operand].dtype);
        self.nodes[at].stage = match (self.element_steps[operand], nest.tile_steps[operand]) {
            (0, 0) => Stage::Tile,
            (0, _) => Stage::Row,
            _ => Stage::Element,
        };
        at
    }

    fn count_uses(&mut self) {
        let nodes = &mut self.nodes[..];
        for output in &self.outputs {
            nodes[output.value].uses += 1;
        }
        for at in (0..nodes.len()).rev() {
            if nodes[at].uses > 0 {
                nodes[at].args().for_each(|arg| nodes[arg].uses += 1);
            }
        }
    }
}
