//! Turns a body into instructions, and gives each value a slot.

use partita_base::{DType, Func, Scalar};
use partita_dense::Simd;
use smallvec::SmallVec;

use super::loops::Loop;
use super::{Constant, Errors, Instruction, Interpreter, Meaning, Store, table};
use crate::map::CACHE_LINE;
use crate::map::body::{Body, Node, Op, Stage};

/// Long enough to hide an instruction's dispatch; short enough that a dozen stay in cache.
const BLOCK_BYTES: usize = 2048;

/// Where a node's value is.
#[derive(Clone, Copy, Default)]
struct Home {
    slot: u32,
    /// For a value that is the same along a row: a block of copies, once something needs it.
    spread: Option<u32>,
    /// Whether the slot is scratch that can be reused after the last read.
    temporary: bool,
    /// Whether the slot is an output's.
    stored: bool,
    reads: u32,
}

struct Assembler<'a> {
    body: &'a Body,
    simd: Simd,
    homes: SmallVec<[Home; 16]>,
    /// The instructions of each stage.
    stages: [SmallVec<[Instruction; 6]>; 3],
    slots: u32,
    free: SmallVec<[u32; 8]>,
}

impl Interpreter {
    /// An interpreter for rows of at most `longest` elements.
    pub(crate) fn new(
        body: &Body,
        constants: &[Scalar],
        longest: usize,
        simd: Simd,
    ) -> Interpreter {
        let operands = body.element_steps.len();
        let inputs = operands - body.outputs.len();
        let mut homes = SmallVec::<[Home; 16]>::from_elem(Home::default(), body.nodes.len());
        let mut widest = 1;
        for (at, node) in body.live() {
            widest = widest.max(node.dtype.size());
            match node.op {
                Op::Load(operand) => homes[at].slot = operand as u32,
                Op::Constant(constant) => homes[at].slot = (operands + constant) as u32,
                Op::Apply(_) => {}
            }
        }
        let first_block = operands + constants.len();
        let (slots, stages, free) = (first_block as u32, Default::default(), SmallVec::new());
        let mut assembler = Assembler { body, simd, homes, stages, slots, free };
        let stores = assembler.claim_stores();
        for (at, node) in body.live() {
            assembler.compute(at, node);
        }
        assembler.finish_outputs(&stores);

        let [per_tile, per_row, per_block] = assembler.stages;
        let (row_start, block_start) = (per_tile.len(), per_tile.len() + per_row.len());
        let block_len = longest.min(BLOCK_BYTES / widest);
        Interpreter {
            instructions: per_tile.into_iter().chain(per_row).chain(per_block).collect(),
            row_start,
            block_start,
            stores,
            constants: constants.iter().map(Constant::new).collect(),
            blocks: assembler.slots as usize - first_block,
            block_len,
            // An odd number of lines keeps blocks from sharing cache sets.
            block_bytes: ((block_len * widest).div_ceil(CACHE_LINE) | 1) * CACHE_LINE,
            inputs,
            element_steps: body.element_steps.clone(),
        }
    }
}

impl Assembler<'_> {
    fn fresh_slot(&mut self) -> u32 {
        self.slots += 1;
        self.slots - 1
    }

    /// Gives each stored output a slot, and has its value computed there if it can be.
    fn claim_stores(&mut self) -> Box<[Store]> {
        let body = self.body;
        let stored = body.outputs.iter().filter(|output| output.reduce.is_none());
        stored
            .map(|output| {
                let (slot, node) = (self.fresh_slot(), &body.nodes[output.value]);
                let home = &mut self.homes[output.value];
                if node.stage == Stage::Element && node.args().next().is_some() && !home.stored {
                    (home.slot, home.stored) = (slot, true);
                }
                let read = body.live().any(|(_, node)| node.op == Op::Load(output.operand));
                Store { operand: output.operand as u32, slot, read }
            })
            .collect()
    }

    fn compute(&mut self, at: usize, node: &Node) {
        let (Op::Apply(func), Some(last)) = (node.op, node.args().last()) else { return };
        let dtype = self.body.nodes[last].dtype;
        let (run, errors) =
            (table::apply(func, dtype, self.simd), table::errors(func, dtype, self.simd));
        let single = node.stage != Stage::Element;
        let mut args = [0; 3];
        // A loop may read arguments that it ignores, so those repeat the last.
        for (slot, arg) in args.iter_mut().zip(node.args().chain(std::iter::repeat(last))) {
            *slot = if single { self.homes[arg].slot } else { self.block_of(arg) };
        }
        if !self.homes[at].stored {
            let reused = if single { None } else { self.free.pop() };
            self.homes[at].slot = reused.unwrap_or_else(|| self.fresh_slot());
            self.homes[at].temporary = !single;
        }
        let (meaning, result) = (Meaning { func, dtype }, self.homes[at].slot);
        self.stages[node.stage as usize].push(Instruction {
            run,
            errors,
            meaning,
            single,
            result,
            args,
        });
        for arg in node.args() {
            let home = &mut self.homes[arg];
            home.reads += 1;
            if home.temporary && home.reads == self.body.nodes[arg].uses {
                self.free.push(home.slot);
            }
        }
    }

    /// A slot that holds a whole block of the value.
    fn block_of(&mut self, at: usize) -> u32 {
        let (Node { stage, dtype, .. }, home) = (self.body.nodes[at].clone(), self.homes[at]);
        if stage == Stage::Element {
            return home.slot;
        }
        home.spread.unwrap_or_else(|| {
            let block = self.fresh_slot();
            let spread = table::spread(dtype, self.simd);
            self.stages[stage as usize].push(transfer(spread, dtype, block, home.slot));
            *self.homes[at].spread.insert(block)
        })
    }

    /// Adds the reductions, and fills the stores whose values lie elsewhere.
    fn finish_outputs(&mut self, stores: &[Store]) {
        let mut slots = stores.iter().map(|store| store.slot);
        for output in &self.body.outputs {
            let Node { stage, dtype, .. } = self.body.nodes[output.value];
            let home = self.homes[output.value].slot;
            let instruction = if let Some(op) = output.reduce {
                let (run, block) =
                    (table::reduce(op, dtype, self.simd), self.block_of(output.value));
                let meaning = Meaning { func: Func::Binary(op.combine()), dtype };
                let errors = table::errors(meaning.func, dtype, self.simd);
                Instruction {
                    meaning,
                    errors,
                    ..transfer(run, dtype, output.operand as u32, block)
                }
            } else {
                match slots.next().filter(|&slot| slot != home) {
                    Some(slot) if stage == Stage::Element => {
                        transfer(table::COPY, dtype, slot, home)
                    }
                    Some(slot) => transfer(table::spread(dtype, self.simd), dtype, slot, home),
                    None => continue,
                }
            };
            self.stages[Stage::Element as usize].push(instruction);
        }
    }
}

/// An instruction that moves values of one type from `source` to `result`.
fn transfer(run: Loop, dtype: DType, result: u32, source: u32) -> Instruction {
    let meaning = Meaning { func: Func::Cast(dtype), dtype };
    Instruction { run, errors: Errors::Raised, meaning, single: false, result, args: [source; 3] }
}
