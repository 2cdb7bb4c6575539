//! The vector opcodes in use. AVX2 and AVX-512 share them, except where a name says otherwise.

/// The size of one lane, in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Width {
    Four = 4,
    Eight = 8,
}

/// The legacy prefix that the encoding stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Opcode {
    pub prefix: Prefix,
    /// 1 for `0F`, 2 for `0F 38`, 3 for `0F 3A`.
    pub map: u8,
    pub code: u8,
    pub w: bool,
    /// Whether it keeps the VEX encoding under AVX-512.
    pub vex: bool,
}

/// An opcode for each width of lane.
#[derive(Clone, Copy)]
pub(super) struct Family(Opcode, Opcode);

impl Family {
    pub(super) fn of(self, width: Width) -> Opcode {
        if width == Width::Four { self.0 } else { self.1 }
    }
}

const fn opcode(prefix: Prefix, map: u8, code: u8, w: bool) -> Opcode {
    Opcode { prefix, map, code, w, vex: false }
}

const fn float(code: u8) -> Family {
    Family(opcode(Prefix::None, 1, code, false), opcode(Prefix::X66, 1, code, true))
}

const fn pair(map: u8, four: u8, eight: u8) -> Family {
    Family(opcode(Prefix::X66, map, four, false), opcode(Prefix::X66, map, eight, true))
}

/// A pair that AVX2 wants without the W bit.
const fn avx2_pair(map: u8, four: u8, eight: u8) -> Family {
    Family(opcode(Prefix::X66, map, four, false), opcode(Prefix::X66, map, eight, false))
}

const fn on_masks(code: u8) -> Opcode {
    Opcode { vex: true, ..opcode(Prefix::None, 1, code, false) }
}

pub(super) const LOAD: Family = float(0x10);
pub(super) const STORE: Family = float(0x11);
pub(super) const STREAM: Family = float(0x2B);
pub(super) const MOVE: Family = float(0x28);
pub(super) const STORE_ONE: Family =
    Family(opcode(Prefix::XF3, 1, 0x11, false), opcode(Prefix::XF2, 1, 0x11, true));
pub(super) const LOAD_LOW: Family =
    Family(opcode(Prefix::X66, 1, 0x6E, false), opcode(Prefix::XF3, 1, 0x7E, true));
pub(super) const STORE_LOW: Family = pair(1, 0x7E, 0xD6);
pub(super) const BROADCAST_BYTE: Opcode = opcode(Prefix::X66, 2, 0x78, false);

pub(super) const SQRT: Family = float(0x51);
pub(super) const AND: Family = float(0x54);
pub(super) const AND_NOT: Family = float(0x55);
pub(super) const OR: Family = float(0x56);
pub(super) const XOR: Family = float(0x57);
pub(super) const ADD: Family = float(0x58);
pub(super) const MULTIPLY: Family = float(0x59);
pub(super) const SUBTRACT: Family = float(0x5C);
pub(super) const DIVIDE: Family = float(0x5E);
pub(super) const COMPARE: Family = float(0xC2);
pub(super) const ROUND: Family = pair(3, 0x08, 0x09);
/// `vfmadd132`. Adding 2 negates the addend, 4 the product; `0x10` gives 213, and `0x20` 231.
pub(super) const MUL_ADD: Family = pair(2, 0x98, 0x98);

pub(super) const INT_ADD: Family = pair(1, 0xFE, 0xD4);
pub(super) const INT_SUBTRACT: Family = pair(1, 0xFA, 0xFB);
/// On lanes of eight bytes it needs AVX-512.
pub(super) const INT_MULTIPLY: Family = pair(2, 0x40, 0x40);
pub(super) const INT_EQUAL: Family =
    Family(opcode(Prefix::X66, 1, 0x76, false), opcode(Prefix::X66, 2, 0x29, true));
pub(super) const INT_GREATER: Family =
    Family(opcode(Prefix::X66, 1, 0x66, false), opcode(Prefix::X66, 2, 0x37, true));
pub(super) const SHIFT: Family = pair(1, 0x72, 0x73);
pub(super) const SHIFT_RIGHT: u8 = 2;
pub(super) const SHIFT_LEFT: u8 = 6;

pub(super) const PERMUTE: Opcode = opcode(Prefix::X66, 2, 0x16, false);
pub(super) const SHUFFLE_BYTES: Opcode = opcode(Prefix::X66, 2, 0x00, false);
pub(super) const WIDEN_BYTES: Family = avx2_pair(2, 0x31, 0x32);
pub(super) const I32_TO_I64: Opcode = opcode(Prefix::X66, 2, 0x25, false);
pub(super) const I32_TO_F32: Opcode = opcode(Prefix::None, 1, 0x5B, false);
pub(super) const I32_TO_F64: Opcode = opcode(Prefix::XF3, 1, 0xE6, false);
pub(super) const F32_TO_I32: Opcode = opcode(Prefix::XF3, 1, 0x5B, false);
pub(super) const F32_TO_F64: Opcode = opcode(Prefix::None, 1, 0x5A, false);
pub(super) const F64_TO_I32: Opcode = opcode(Prefix::X66, 1, 0xE6, true);
pub(super) const F64_TO_F32: Opcode = opcode(Prefix::X66, 1, 0x5A, true);

pub(super) const AVX2_BROADCAST: Family = avx2_pair(2, 0x18, 0x19);
pub(super) const AVX2_BLEND: Family = avx2_pair(3, 0x4A, 0x4B);
pub(super) const AVX2_MASKED_LOAD: Family = avx2_pair(2, 0x2C, 0x2D);
pub(super) const AVX2_MASKED_STORE: Family = avx2_pair(2, 0x2E, 0x2F);
pub(super) const AVX2_MASK_BITS: Family = float(0x50);
pub(super) const AVX2_INSERT_BYTE: Opcode = opcode(Prefix::X66, 3, 0x20, false);
pub(super) const AVX2_EXTRACT_BYTE: Opcode = opcode(Prefix::X66, 3, 0x14, false);

pub(super) const AVX512_BROADCAST: Family = pair(2, 0x18, 0x19);
pub(super) const AVX512_BLEND: Family = pair(2, 0x65, 0x65);
pub(super) const AVX512_BLEND_BYTES: Opcode = opcode(Prefix::X66, 2, 0x66, false);
pub(super) const AVX512_LOAD_BYTES: Opcode = opcode(Prefix::XF2, 1, 0x6F, false);
pub(super) const AVX512_STORE_BYTES: Opcode = opcode(Prefix::XF2, 1, 0x7F, false);
pub(super) const AVX512_SCALE: Family = pair(2, 0x2C, 0x2C);
pub(super) const AVX512_I64_TO_F32: Opcode = opcode(Prefix::None, 1, 0x5B, true);
pub(super) const AVX512_I64_TO_F64: Opcode = opcode(Prefix::XF3, 1, 0xE6, true);
pub(super) const AVX512_F64_TO_I64: Opcode = opcode(Prefix::X66, 1, 0x7A, true);

pub(super) const MASK_AND: Opcode = on_masks(0x41);
pub(super) const MASK_AND_NOT: Opcode = on_masks(0x42);
pub(super) const MASK_OR: Opcode = on_masks(0x45);
pub(super) const MASK_XOR: Opcode = on_masks(0x47);
pub(super) const MASK_LOAD: Opcode = on_masks(0x90);
pub(super) const MASK_STORE: Opcode = on_masks(0x91);
pub(super) const MASK_BITS: Opcode = on_masks(0x93);
