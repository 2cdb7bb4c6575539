//! Values whose arithmetic adds instructions to a listing.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use partita_dense::Simd;

use super::listing::{Listing, MASK, Op, Value};
use super::opcodes::{self as x86, Family, Opcode, Width};
use crate::map::maths::{Format, Real, scale_in_two_steps};

/// A handle on the listing that is being written.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a>(pub &'a RefCell<Listing>);

/// A vector of floats or integers. Narrow lanes beside wide ones fill half a register.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a> {
    pub writer: Writer<'a>,
    pub width: Width,
    value: Value,
    /// A negation that is still to be done, since a fused multiply-add does it for free.
    negated: bool,
}

/// A vector of bools: a mask register, or under AVX2 lanes of all ones or all zeros.
#[derive(Clone, Copy)]
pub(super) struct Flags<'a> {
    writer: Writer<'a>,
    pub width: Width,
    value: Value,
    /// An inversion that is still to be done, since most uses do it for free.
    inverted: bool,
}

/// The predicates of a float comparison. Each is false on NaN.
#[derive(Clone, Copy)]
pub(super) enum Predicate {
    Equal = 0x00,
    Less = 0x11,
    AtMost = 0x12,
}

impl<'a> Writer<'a> {
    pub(super) fn has_masks(self) -> bool {
        self.0.borrow().simd == Simd::Avx512
    }

    pub(super) fn lanes(self) -> usize {
        self.0.borrow().lanes
    }

    pub(super) fn bytes(self, width: Width) -> u8 {
        self.lanes() as u8 * width as u8
    }

    /// The width of the lanes that fill a register.
    pub(super) fn widest(self) -> Width {
        if self.lanes() * 4 == self.0.borrow().simd.bytes() { Width::Four } else { Width::Eight }
    }

    pub(super) fn push(self, op: Op, args: &[Value], bytes: u8) -> Value {
        self.0.borrow_mut().push(op, args, bytes)
    }

    pub(super) fn lane(self, value: Value, width: Width) -> Lane<'a> {
        Lane { writer: self, width, value, negated: false }
    }

    /// A constant with the low bytes of `bits(lane)` in each lane.
    pub(super) fn table(self, width: Width, bits: impl Fn(usize) -> u64) -> Lane<'a> {
        let (size, bytes) = (width as usize, self.bytes(width));
        let vector = std::array::from_fn(|at| bits(at / size).to_le_bytes()[at % size]);
        self.lane(self.0.borrow_mut().constant(vector, bytes), width)
    }

    pub(super) fn splat(self, width: Width, bits: u64) -> Lane<'a> {
        self.table(width, |_| bits)
    }

    pub(super) fn truth(self) -> Flags<'a> {
        let zero = self.splat(self.widest(), 0);
        zero.test(x86::INT_EQUAL, zero, None)
    }

    /// A constant of whole bytes, for the packed bools at the start of a vector.
    fn byte_table(self, bytes: u8, byte: impl Fn(usize) -> u8) -> Value {
        self.0.borrow_mut().constant(std::array::from_fn(byte), bytes)
    }
}

fn plain(opcode: Opcode, bytes: u8, immediate: Option<u8>) -> Op {
    Op::Plain { opcode, bytes, immediate, in_memory: true }
}

/// For instructions that would read more from memory than their argument holds, or cannot read.
fn on_registers(opcode: Opcode, bytes: u8) -> Op {
    Op::Plain { opcode, bytes, immediate: None, in_memory: false }
}

impl<'a> Lane<'a> {
    pub(super) fn value(self) -> Value {
        match self.negated {
            true => Lane { negated: false, ..self }.xor_bits(self.constant(-0.0)).value,
            false => self.value,
        }
    }

    pub(super) fn bytes(self) -> u8 {
        self.writer.bytes(self.width)
    }

    pub(super) fn derive(self, op: Op, args: &[Value]) -> Lane<'a> {
        self.writer.lane(self.writer.push(op, args, self.bytes()), self.width)
    }

    pub(super) fn with(self, family: Family, other: Lane<'a>) -> Lane<'a> {
        self.derive(
            plain(family.of(self.width), self.bytes(), None),
            &[self.value(), other.value()],
        )
    }

    /// As [`Lane::with`] where the order is free: only the second can be read from memory.
    pub(super) fn commuted(self, family: Family, other: Lane<'a>) -> Lane<'a> {
        let is_load = |lane: Lane| {
            matches!(
                self.writer.0.borrow().instructions[lane.value].op,
                Op::Load(..) | Op::Constant(_)
            )
        };
        if is_load(self) && !is_load(other) {
            other.with(family, self)
        } else {
            self.with(family, other)
        }
    }

    pub(super) fn test(self, family: Family, other: Lane<'a>, immediate: Option<u8>) -> Flags<'a> {
        let Lane { writer, width, .. } = self;
        let (op, args) =
            (plain(family.of(width), self.bytes(), immediate), [self.value(), other.value()]);
        let value = writer.push(op, &args, if writer.has_masks() { MASK } else { self.bytes() });
        Flags { writer, width, value, inverted: false }
    }

    pub(super) fn compare(self, predicate: Predicate, other: Lane<'a>) -> Flags<'a> {
        self.test(x86::COMPARE, other, Some(predicate as u8))
    }

    pub(super) fn is_zero_bits(self) -> Flags<'a> {
        self.test(x86::INT_EQUAL, self.constant_bits(0), None)
    }

    pub(super) fn convert(self, opcode: Opcode, width: Width) -> Lane<'a> {
        let bytes = self.writer.bytes(width);
        let op = plain(opcode, bytes.max(self.bytes()), None);
        self.writer.lane(self.writer.push(op, &[self.value()], bytes), width)
    }

    /// Takes each four bytes of the result from the four at the position `source` gives.
    pub(super) fn permute(self, width: Width, source: impl Fn(usize) -> usize) -> Lane<'a> {
        let (writer, whole) = (self.writer, self.writer.bytes(self.writer.widest()));
        let order =
            writer.byte_table(whole, |at| if at % 4 == 0 { source(at / 4) as u8 } else { 0 });
        let op = on_registers(x86::PERMUTE, whole);
        writer.lane(writer.push(op, &[order, self.value()], writer.bytes(width)), width)
    }

    /// Converts integers by extending their signs, or by dropping their upper halves.
    pub(super) fn resize(self, width: Width) -> Lane<'a> {
        match width {
            _ if width == self.width => self,
            Width::Four => self.permute(width, |lane| 2 * lane),
            Width::Eight => self.convert(x86::I32_TO_I64, width),
        }
    }

    fn round(self, mode: u8) -> Lane<'a> {
        const QUIETLY: u8 = 8;
        self.derive(
            plain(x86::ROUND.of(self.width), self.bytes(), Some(QUIETLY | mode)),
            &[self.value()],
        )
    }

    fn shift(self, direction: u8, count: u32) -> Lane<'a> {
        let opcode = x86::SHIFT.of(self.width);
        self.derive(Op::Shift { opcode, direction, count: count as u8 }, &[self.value()])
    }
}

impl<'a> Flags<'a> {
    /// Whether each of the packed bytes is non-zero.
    pub(super) fn from_bytes(writer: Writer<'a>, packed: Value) -> Flags<'a> {
        let (width, bytes) = (writer.widest(), writer.bytes(writer.widest()));
        let wide = writer.push(on_registers(x86::WIDEN_BYTES.of(width), bytes), &[packed], bytes);
        !writer.lane(wide, width).is_zero_bits()
    }

    /// Packed bytes of 0 or 1.
    pub(super) fn to_bytes(self) -> Value {
        let writer = self.writer;
        if writer.has_masks() {
            let [no, yes] =
                [self.inverted, !self.inverted].map(|set| writer.byte_table(16, |_| set.into()));
            return writer.push(Op::Blend(x86::AVX512_BLEND_BYTES), &[self.value, no, yes], 16);
        }
        // Bytes move only within each half of the register, so the halves are joined afterwards.
        const ZERO: u8 = 0x80;
        let (width, per_half) = (writer.widest(), writer.lanes() / 2);
        let order = writer.byte_table(32, |at| match (at % 16).wrapping_sub(at / 16 * per_half) {
            lane if lane < per_half => lane as u8 * width as u8,
            _ => ZERO,
        });
        let ones = Lane::select(self, writer.splat(width, 1), writer.splat(width, 0));
        let halves = ones.derive(plain(x86::SHUFFLE_BYTES, 32, None), &[ones.value, order]);
        halves.with(x86::OR, halves.permute(width, |word| word ^ 4)).value
    }

    fn resize(self, width: Width) -> Flags<'a> {
        if self.writer.has_masks() {
            return self;
        }
        Flags { width, value: self.writer.lane(self.value, self.width).resize(width).value, ..self }
    }

    /// The mask for an instruction on lanes of `width`.
    pub(super) fn value(self, width: Width) -> Value {
        let upright = if self.inverted { self & self.writer.truth() } else { self };
        upright.resize(width).value
    }

    /// Combines the two as they are held, leaving their inversions to the caller.
    fn combine(self, other: Flags<'a>, on_masks: Opcode, on_lanes: Family, inverted: bool) -> Self {
        let (writer, args) = (self.writer, [self.value, other.resize(self.width).value]);
        let bytes = writer.bytes(self.width);
        let value = match writer.has_masks() {
            true => writer.push(on_registers(on_masks, 32), &args, MASK),
            false => writer.push(plain(on_lanes.of(self.width), bytes, None), &args, bytes),
        };
        Flags { value, inverted, ..self }
    }
}

impl Not for Flags<'_> {
    type Output = Self;

    fn not(self) -> Self {
        Flags { inverted: !self.inverted, ..self }
    }
}

impl BitAnd for Flags<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        match (self.inverted, other.inverted) {
            (false, false) => self.combine(other, x86::MASK_AND, x86::AND, false),
            (true, false) => self.combine(other, x86::MASK_AND_NOT, x86::AND_NOT, false),
            (false, true) => other.combine(self, x86::MASK_AND_NOT, x86::AND_NOT, false),
            (true, true) => self.combine(other, x86::MASK_OR, x86::OR, true),
        }
    }
}

impl BitOr for Flags<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        !(!self & !other)
    }
}

impl BitXor for Flags<'_> {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        self.combine(other, x86::MASK_XOR, x86::XOR, self.inverted != other.inverted)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $apply:ident $family:ident)*) => {$(
        impl $operator for Lane<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.$apply(x86::$family, other)
            }
        }
    )*};
}

operators!(Add add commuted ADD  Sub sub with SUBTRACT  Mul mul commuted MULTIPLY  Div div with DIVIDE);

impl Neg for Lane<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Lane { negated: !self.negated, ..self }
    }
}

impl<'a> Real for Lane<'a> {
    type Mask = Flags<'a>;

    fn format(self) -> Format {
        if self.width == Width::Four { Format::Single } else { Format::Double }
    }

    fn constant_bits(self, bits: u64) -> Self {
        self.writer.splat(self.width, bits)
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        let mut opcode = x86::MUL_ADD.of(self.width);
        opcode.code += 2 * u8::from(addend.negated) + 4 * u8::from(self.negated != factor.negated);
        self.derive(Op::MulAdd(opcode), &[self.value, factor.value, addend.value])
    }

    fn sqrt(self) -> Self {
        self.convert(x86::SQRT.of(self.width), self.width)
    }

    fn rint(self) -> Self {
        self.round(0)
    }

    fn floor(self) -> Self {
        self.round(1)
    }

    fn ceil(self) -> Self {
        self.round(2)
    }

    fn trunc(self) -> Self {
        self.round(3)
    }

    fn less(self, other: Self) -> Flags<'a> {
        self.compare(Predicate::Less, other)
    }

    fn equals(self, other: Self) -> Flags<'a> {
        self.compare(Predicate::Equal, other)
    }

    fn select(mask: Flags<'a>, yes: Self, no: Self) -> Self {
        let (yes, no) = if mask.inverted { (no, yes) } else { (yes, no) };
        let family = if mask.writer.has_masks() { x86::AVX512_BLEND } else { x86::AVX2_BLEND };
        let args = [mask.resize(yes.width).value, no.value(), yes.value()];
        yes.derive(Op::Blend(family.of(yes.width)), &args)
    }

    fn and_bits(self, other: Self) -> Self {
        self.commuted(x86::AND, other)
    }

    fn xor_bits(self, other: Self) -> Self {
        self.commuted(x86::XOR, other)
    }

    fn add_bits(self, other: Self) -> Self {
        self.commuted(x86::INT_ADD, other)
    }

    fn shift_left(self, count: u32) -> Self {
        self.shift(x86::SHIFT_LEFT, count)
    }

    fn shift_right(self, count: u32) -> Self {
        self.shift(x86::SHIFT_RIGHT, count)
    }

    fn has_sign_bit(self) -> Flags<'a> {
        self.constant_bits(0).test(x86::INT_GREATER, self, None)
    }

    fn scale(self, k: Self) -> Self {
        match self.writer.has_masks() {
            true => self.with(x86::AVX512_SCALE, k),
            false => scale_in_two_steps(self, k),
        }
    }
}
