//! Holds the encoder against a disassembler, so that code for either instruction set is checked on
//! any processor.

use std::collections::BTreeSet;

use iced_x86::{CpuidFeature, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use partita_base::{
    BinaryFn, DType, Func, Layout, MapOutput, MapProgram, ReduceOp, Reg, ScalarOp, UnaryFn,
};
use partita_dense::Simd;

use super::encode::{Encoder, Place, Vector};
use super::{assemble, opcodes};
use crate::map::body::Body;
use crate::map::native::listing::{Family, Function, Width};
use crate::map::native::{lower, streaming};
use crate::map::nest::Nest;

const TYPES: [DType; 5] = [DType::Bool, DType::I32, DType::I64, DType::F32, DType::F64];

fn decode(bytes: &[u8], from: usize) -> Vec<Instruction> {
    Decoder::with_ip(64, &bytes[from..], from as u64, DecoderOptions::NONE).into_iter().collect()
}

fn round_trip(vector: Vector, evex: bool) -> Instruction {
    let mut code = Encoder { bytes: Vec::new(), evex };
    code.vector(vector);
    let decoded = decode(&code.bytes, 0);
    assert_eq!(decoded.len(), 1, "{:02x?}", code.bytes);
    decoded[0]
}

#[test]
fn opcodes_are_the_instructions_that_they_are_named_for() {
    use Mnemonic::*;
    use opcodes::*;
    let shared = [
        (LOAD, Vmovups, Vmovupd),
        (STORE, Vmovups, Vmovupd),
        (STREAM, Vmovntps, Vmovntpd),
        (SQRT, Vsqrtps, Vsqrtpd),
        (AND, Vandps, Vandpd),
        (AND_NOT, Vandnps, Vandnpd),
        (OR, Vorps, Vorpd),
        (XOR, Vxorps, Vxorpd),
        (ADD, Vaddps, Vaddpd),
        (MULTIPLY, Vmulps, Vmulpd),
        (SUBTRACT, Vsubps, Vsubpd),
        (DIVIDE, Vdivps, Vdivpd),
        (MUL_ADD, Vfmadd132ps, Vfmadd132pd),
        (INT_ADD, Vpaddd, Vpaddq),
        (INT_SUBTRACT, Vpsubd, Vpsubq),
        (INT_EQUAL, Vpcmpeqd, Vpcmpeqq),
        (INT_GREATER, Vpcmpgtd, Vpcmpgtq),
        (WIDEN_BYTES, Vpmovzxbd, Vpmovzxbq),
    ];
    let avx2 = [
        (AVX2_BROADCAST, Vbroadcastss, Vbroadcastsd),
        (AVX2_MASKED_LOAD, Vmaskmovps, Vmaskmovpd),
        (AVX2_MASKED_STORE, Vmaskmovps, Vmaskmovpd),
    ];
    let avx512 = [
        (INT_MULTIPLY, Vpmulld, Vpmullq),
        (AVX512_BROADCAST, Vbroadcastss, Vbroadcastsd),
        (AVX512_BLEND, Vblendmps, Vblendmpd),
        (AVX512_SCALE, Vscalefps, Vscalefpd),
        (Family(AVX512_I64_TO_F32, AVX512_I64_TO_F64), Vcvtqq2ps, Vcvtqq2pd),
        (Family(F64_TO_I32, AVX512_F64_TO_I64), Vcvttpd2dq, Vcvttpd2qq),
    ];
    for (evex, bytes, own) in [(false, 32, &avx2[..]), (true, 64, &avx512)] {
        for &(family, four, eight) in shared.iter().chain(own) {
            for (opcode, expected) in [(family.0, four), (family.1, eight)] {
                let vector = Vector::new(opcode, bytes, 1, Place::frame(64));
                assert_eq!(round_trip(vector, evex).mnemonic(), expected, "on {bytes} bytes");
            }
        }
    }
}

#[test]
fn every_register_mask_and_address_comes_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let evex = random.bool();
        let [reg, extra, last] = [(); 3].map(|()| random.u8(..16 << u8::from(evex)));
        let (bytes, mask) =
            (16 << random.u8(..2 + u8::from(evex)), random.u8(..8) * u8::from(evex));
        let (base, scale) = (random.u8(..16), random.choice([0, 1, 4, 8]).unwrap());
        let offset = random.choice([0, 64, 127, 128, -128, -129, 70_000]).unwrap();
        let places =
            [Place::Register(last), Place::Memory { base, scale, offset }, Place::Code(192)];
        let (place, zeroing) = (random.choice(places).unwrap(), mask > 0 && random.bool());
        let plain = Vector::new(opcodes::ADD.of(Width::Eight), bytes, reg, place);
        let found = round_trip(Vector { extra, mask, zeroing, ..plain }, evex);

        let register =
            |at| (found.op_register(at).number() as u8, found.op_register(at).size() as u8);
        assert_eq!([register(0), register(1)], [(reg, bytes), (extra, bytes)]);
        assert_eq!((found.op_mask().number() as u8, found.zeroing_masking()), (mask, zeroing));
        match place {
            Place::Register(_) => assert_eq!(register(2), (last, bytes)),
            Place::Code(offset) => assert_eq!(found.ip_rel_memory_address(), offset as u64),
            Place::Memory { .. } => {
                let index = if scale > 0 { iced_x86::Register::RCX } else { Default::default() };
                assert_eq!(
                    (found.memory_base().number() as u8, found.memory_index()),
                    (base, index)
                );
                assert_eq!(found.memory_index_scale(), u32::from(scale.max(1)));
                assert_eq!(found.memory_displacement64() as i64, i64::from(offset));
            }
        }
    }
}

/// Each function on each type, stored and summed.
fn programs() -> Vec<MapProgram> {
    let unary = UnaryFn::ALL.iter().map(|&func| Func::Unary(func)).chain(TYPES.map(Func::Cast));
    let mut programs = Vec::new();
    for dtype in TYPES {
        let calls = (unary.clone().map(|func| (func, vec![dtype])))
            .chain(BinaryFn::ALL.iter().map(|&func| (Func::Binary(func), vec![dtype; 2])))
            .chain([(Func::Select, vec![DType::Bool, dtype, dtype])]);
        for (func, inputs) in calls {
            let count = inputs.len() as u32;
            let apply = ScalarOp::Apply(func, (0..count).map(Reg).collect());
            let ops: Vec<_> = (0..count).map(ScalarOp::Load).chain([apply]).collect();
            programs.extend([None, Some(ReduceOp::Sum), Some(ReduceOp::Max)].map(|fold| {
                let outputs = vec![MapOutput { value: Reg(count), fold }];
                MapProgram { inputs: inputs.clone(), ops: ops.clone(), outputs, reserved: false }
            }));
        }
    }
    programs
}

/// With streaming stores, where the program has any that could be.
fn machine_code(program: &MapProgram, simd: Simd) -> Option<Function> {
    let (types, output) = (program.types()?, &program.outputs[0]);
    let row = |dtype, step| Layout { dtype, shape: [999][..].into(), strides: [step][..].into() };
    let result = row(types[output.value.index()], output.fold.is_none().into());
    let layouts: Vec<_> = program.inputs.iter().map(|&it| row(it, 1)).chain([result]).collect();
    let body = Body::new(program, &types, &Nest::new(program, &layouts, simd));
    let mut listing = lower::lower(&body, simd, 4)?;
    listing.streamed = streaming::aligned_outputs(&body);
    Some(assemble(&body, &listing, &listing.meanings))
}

#[test]
fn whole_functions_hold_only_instructions_of_their_set_and_jump_only_to_those() {
    use CpuidFeature::*;
    let avx2 = [INTEL8086, INTEL386, X64, SSE, AVX, AVX2, FMA];
    let avx512 = [&avx2[..], &[AVX512F, AVX512DQ, AVX512BW, AVX512VL]].concat();
    for (simd, allowed) in [(Simd::Avx2, &avx2[..]), (Simd::Avx512, &avx512)] {
        let mut compiled = 0;
        for program in programs() {
            let Some(Function { bytes, entry, .. }) = machine_code(&program, simd) else {
                continue;
            };
            let instructions = decode(&bytes, entry);
            let starts: BTreeSet<_> = instructions.iter().map(Instruction::ip).collect();
            for it in &instructions {
                let is_known = it.cpuid_features().iter().all(|set| allowed.contains(set));
                let jumps = it.op0_kind() == OpKind::NearBranch64;
                let end = it.ip_rel_memory_address() as usize + it.memory_size().size();
                assert!(
                    !it.is_invalid()
                        && is_known
                        && (!jumps || starts.contains(&it.near_branch_target()))
                        && (!it.is_ip_rel_memory_operand() || end <= entry),
                    "{:?} at {} of {program:?} for {simd:?}",
                    it.code(),
                    it.ip()
                );
            }
            compiled += 1;
        }
        assert!(compiled > 300, "only {compiled} programs have code for {simd:?}");
    }
}
