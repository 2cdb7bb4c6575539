//! Runs a body one operation at a time, over blocks that stay in the first-level cache.
//!
//! Instructions name *slots*. A slot points at an operand, a constant or a block of scratch.

mod assemble;
mod element;
mod loops;
mod table;

use partita_base::{DType, FloatFlags, Func, PerOperand, Scalar};

use self::loops::Loop;
use super::Scratch;
use super::tiles::Tile;
use crate::flags;

#[derive(Default)]
pub(super) struct Workspace {
    blocks: Scratch,
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot(*mut u8);

// SAFETY: slots are set at the start of each run, and mean nothing between runs.
unsafe impl Send for Slot {}

/// A function and the type of its arguments.
#[derive(Clone, Copy)]
struct Meaning {
    func: Func,
    dtype: DType,
}

/// How a loop's floating-point errors are found.
#[derive(Clone, Copy)]
enum Errors {
    /// It is plain arithmetic, for which the processor raises them.
    Raised,
    /// It has none, but the compiler's comparisons raise a flag on NaN.
    None,
    /// This loop finds them from the two arguments and the result, and gives their bits as a byte.
    Judged(Loop),
}

struct Instruction {
    run: Loop,
    errors: Errors,
    meaning: Meaning,
    /// Whether it makes one element, not a block.
    single: bool,
    result: u32,
    args: [u32; 3],
}

/// An output whose elements are computed in a slot of their own.
struct Store {
    operand: u32,
    slot: u32,
    /// Whether the body also reads the output, so that it cannot be written straight away.
    read: bool,
}

#[repr(align(16))]
struct Constant([u8; 16]);

impl Constant {
    fn new(value: &Scalar) -> Constant {
        let mut bytes = [0; 16];
        bytes[..value.dtype().size()].copy_from_slice(value.as_bytes());
        Constant(bytes)
    }
}

pub(super) struct Interpreter {
    /// Those run once per tile, then once per row, then once per block.
    instructions: Box<[Instruction]>,
    row_start: usize,
    block_start: usize,
    stores: Box<[Store]>,
    /// The slots are the operands, then these, then the blocks.
    constants: Box<[Constant]>,
    blocks: usize,
    block_len: usize,
    block_bytes: usize,
    inputs: usize,
    element_steps: PerOperand<u8>,
}

impl Interpreter {
    /// # Safety
    /// The tile comes from the nest that the body was made for, and its elements are valid.
    pub(super) unsafe fn run(&self, tile: Tile, workspace: &mut Workspace) {
        let (operands, steps) = (tile.pointers.len(), &self.element_steps[..]);
        let first_block = operands + self.constants.len();
        let memory = workspace.blocks.reserve(self.blocks * self.block_bytes);
        let block = |slot: usize| memory.wrapping_add((slot - first_block) * self.block_bytes);
        let slots = &mut workspace.slots;
        slots.clear();
        slots.extend(tile.pointers.iter().map(|&pointer| Slot(pointer)));
        slots.extend(self.constants.iter().map(|value| Slot(value.0.as_ptr().cast_mut())));
        slots.extend((first_block..first_block + self.blocks).map(|slot| Slot(block(slot))));
        let slots = &mut slots[..];

        // A loop's result must not overlap its arguments, nor an input that is still to be read.
        let (inputs, outputs) = tile.pointers.split_at(self.inputs);
        let in_place = outputs.iter().any(|output| inputs.iter().any(|input| input == output));
        let is_direct = |store: &Store| !in_place && !store.read;
        let point_at = |slots: &mut [Slot], row: usize, start: usize| {
            for (((slot, first), row_step), &step) in
                slots.iter_mut().zip(tile.pointers).zip(tile.steps).zip(steps)
            {
                let offset = row as isize * row_step + (start * usize::from(step)) as isize;
                slot.0 = first.wrapping_offset(offset);
            }
        };

        let (per_tile, rest) = self.instructions.split_at(self.row_start);
        let (per_row, per_block) = rest.split_at(self.block_start - self.row_start);
        let longest = self.block_len.min(tile.len);
        // SAFETY: every slot points at as many elements as its instructions use, and assembly
        // gives no instruction the same slot as result and argument.
        unsafe {
            execute(per_tile, slots, longest);
            for row in 0..tile.rows {
                if row > 0 {
                    point_at(slots, row, 0);
                }
                execute(per_row, slots, longest);
                let mut start = 0;
                loop {
                    let len = longest.min(tile.len - start);
                    for store in self.stores.iter().filter(|store| is_direct(store)) {
                        slots[store.slot as usize] = slots[store.operand as usize];
                    }
                    execute(per_block, slots, len);
                    for store in self.stores.iter().filter(|store| !is_direct(store)) {
                        let bytes = len * usize::from(steps[store.operand as usize]);
                        let values = slots[store.slot as usize].0;
                        slots[store.operand as usize].0.copy_from_nonoverlapping(values, bytes);
                    }
                    start += len;
                    if start == tile.len {
                        break;
                    }
                    point_at(slots, row, start);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn execute(instructions: &[Instruction], slots: &[Slot], len: usize) {
    for instruction in instructions {
        // SAFETY: assembly names only slots that exist, and the caller vouches for what they hold.
        unsafe {
            let slot = |slot: u32| slots.get_unchecked(slot as usize).0;
            let [a, b, c] = instruction.args.map(slot);
            let len = if instruction.single { 1 } else { len };
            let (meaning, result) = (&instruction.meaning, slot(instruction.result));
            let run = || (instruction.run)(meaning, len, result, a, b, c);
            match instruction.errors {
                Errors::Raised => run(),
                Errors::None => flags::muted(run),
                Errors::Judged(judge) => flags::judged(|| {
                    run();
                    let mut bits = 0;
                    judge(meaning, len, &raw mut bits, a, b, result);
                    FloatFlags::from_bits(bits)
                }),
            }
        }
    }
}
