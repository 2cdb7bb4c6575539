//! The vector opcodes in use. AVX2 and AVX-512 share them, except where a name says otherwise.

/// The size of one lane, in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Width {
    Four = 4,
    Eight = 8,
}

/// The legacy prefix that the encoding stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Opcode {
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
pub struct Family(Opcode, Opcode);

impl Family {
    pub fn of(self, width: Width) -> Opcode {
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

pub const LOAD: Family = float(0x10);
pub const STORE: Family = float(0x11);
pub const STREAM: Family = float(0x2B);
pub const MOVE: Family = float(0x28);
pub const STORE_ONE: Family =
    Family(opcode(Prefix::XF3, 1, 0x11, false), opcode(Prefix::XF2, 1, 0x11, true));
pub const LOAD_LOW: Family =
    Family(opcode(Prefix::X66, 1, 0x6E, false), opcode(Prefix::XF3, 1, 0x7E, true));
pub const STORE_LOW: Family = pair(1, 0x7E, 0xD6);
pub const BROADCAST_BYTE: Opcode = opcode(Prefix::X66, 2, 0x78, false);

pub const SQRT: Family = float(0x51);
pub const AND: Family = float(0x54);
pub const AND_NOT: Family = float(0x55);
pub const OR: Family = float(0x56);
pub const XOR: Family = float(0x57);
pub const ADD: Family = float(0x58);
pub const MULTIPLY: Family = float(0x59);
pub const SUBTRACT: Family = float(0x5C);
pub const LESSER: Family = float(0x5D);
pub const DIVIDE: Family = float(0x5E);
pub const GREATER: Family = float(0x5F);
pub const COMPARE: Family = float(0xC2);
pub const ROUND: Family = pair(3, 0x08, 0x09);
/// `vfmadd132`. Adding 2 negates the addend, 4 the product; `0x10` gives 213, and `0x20` 231.
pub const MUL_ADD: Family = pair(2, 0x98, 0x98);

pub const INT_ADD: Family = pair(1, 0xFE, 0xD4);
pub const INT_SUBTRACT: Family = pair(1, 0xFA, 0xFB);
/// On lanes of eight bytes it needs AVX-512.
pub const INT_MULTIPLY: Family = pair(2, 0x40, 0x40);
pub const INT_EQUAL: Family =
    Family(opcode(Prefix::X66, 1, 0x76, false), opcode(Prefix::X66, 2, 0x29, true));
pub const INT_GREATER: Family =
    Family(opcode(Prefix::X66, 1, 0x66, false), opcode(Prefix::X66, 2, 0x37, true));
pub const SHIFT: Family = pair(1, 0x72, 0x73);
pub const SHIFT_RIGHT: u8 = 2;
pub const SHIFT_LEFT: u8 = 6;

pub const PERMUTE: Opcode = opcode(Prefix::X66, 2, 0x16, false);
pub const SHUFFLE_BYTES: Opcode = opcode(Prefix::X66, 2, 0x00, false);
pub const WIDEN_BYTES: Family = avx2_pair(2, 0x31, 0x32);
pub const I32_TO_I64: Opcode = opcode(Prefix::X66, 2, 0x25, false);
pub const I32_TO_F32: Opcode = opcode(Prefix::None, 1, 0x5B, false);
pub const I32_TO_F64: Opcode = opcode(Prefix::XF3, 1, 0xE6, false);
pub const F32_TO_I32: Opcode = opcode(Prefix::XF3, 1, 0x5B, false);
pub const F32_TO_F64: Opcode = opcode(Prefix::None, 1, 0x5A, false);
pub const F64_TO_I32: Opcode = opcode(Prefix::X66, 1, 0xE6, true);
pub const F64_TO_F32: Opcode = opcode(Prefix::X66, 1, 0x5A, true);

pub const AVX2_BROADCAST: Family = avx2_pair(2, 0x18, 0x19);
pub const AVX2_BLEND: Family = avx2_pair(3, 0x4A, 0x4B);
pub const AVX2_MASKED_LOAD: Family = avx2_pair(2, 0x2C, 0x2D);
pub const AVX2_MASKED_STORE: Family = avx2_pair(2, 0x2E, 0x2F);
pub const AVX2_MASK_BITS: Family = float(0x50);
pub const AVX2_INSERT_BYTE: Opcode = opcode(Prefix::X66, 3, 0x20, false);
pub const AVX2_EXTRACT_BYTE: Opcode = opcode(Prefix::X66, 3, 0x14, false);

pub const AVX512_BROADCAST: Family = pair(2, 0x18, 0x19);
pub const AVX512_BLEND: Family = pair(2, 0x65, 0x65);
pub const AVX512_BLEND_BYTES: Opcode = opcode(Prefix::X66, 2, 0x66, false);
pub const AVX512_LOAD_BYTES: Opcode = opcode(Prefix::XF2, 1, 0x6F, false);
pub const AVX512_STORE_BYTES: Opcode = opcode(Prefix::XF2, 1, 0x7F, false);
pub const AVX512_SCALE: Family = pair(2, 0x2C, 0x2C);
pub const AVX512_I64_TO_F32: Opcode = opcode(Prefix::None, 1, 0x5B, true);
pub const AVX512_I64_TO_F64: Opcode = opcode(Prefix::XF3, 1, 0xE6, true);
pub const AVX512_F64_TO_I64: Opcode = opcode(Prefix::X66, 1, 0x7A, true);

pub const MASK_AND: Opcode = on_masks(0x41);
pub const MASK_AND_NOT: Opcode = on_masks(0x42);
pub const MASK_OR: Opcode = on_masks(0x45);
pub const MASK_XOR: Opcode = on_masks(0x47);
pub const MASK_LOAD: Opcode = on_masks(0x90);
pub const MASK_STORE: Opcode = on_masks(0x91);
pub const MASK_BITS: Opcode = on_masks(0x93);
