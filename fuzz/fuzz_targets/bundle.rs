//! Bundles whose checksums are right whatever their plan holds. What is accepted is run.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use partita::bundle::{Bundle, Venue};
use partita::report::Coverage;
use partita::{ArrayType, Compiled, Values};
use partita_base::Kernel;
use partita_fuzz::{file, guard, samples, scratch, seed};
use partita_plan::Operand;
use xxhash_rust::xxh3::xxh3_128;

#[global_allocator]
static ALLOCATOR: guard::Allocator = guard::Allocator;

/// The runtime maps larger blocks itself, without guards.
const GUARDED_BYTES: usize = 128 << 10;

/// A saved bundle, with its manifest and its plan.
static ORIGINAL: OnceLock<(PathBuf, String, Vec<u8>)> = OnceLock::new();

fn prepare() {
    let folder = scratch("bundle");
    let mut seeds = Vec::new();
    for plan in samples::plans().into_iter().chain(samples::with_files_and_loops()) {
        plan.save(&folder).unwrap();
        seeds.push(fs::read(folder.join("plan.bin")).unwrap());
    }
    let manifest = fs::read_to_string(folder.join("manifest.txt")).unwrap();
    ORIGINAL.set((folder, manifest.clone(), seeds[seeds.len() - 1].clone())).unwrap();
    // Otherwise the target could be testing nothing but refusals.
    assert!(seeds.iter().all(|plan| is_small(&open(plan).unwrap())));
    seed("bundle", seeds.into_iter().chain([manifest.into_bytes()]));
}

/// `bytes` are the manifest if they look like one, and otherwise the plan.
fn open(bytes: &[u8]) -> partita::Result<Bundle> {
    let (folder, manifest, plan) = ORIGINAL.get().unwrap();
    let sum = |bytes| format!("{:032x}", xxh3_128(bytes));
    let matching = manifest.replace(&sum(plan), &sum(bytes));
    let is_manifest = bytes.starts_with(b"partita");
    file("bundle/manifest.txt", if is_manifest { bytes } else { matching.as_bytes() });
    file("bundle/plan.bin", if is_manifest { plan } else { bytes });
    Bundle::open(folder, Venue::Threads)
}

/// Whether a run is quick and guarded. A bundle may rightly ask for any time and memory.
fn is_small(bundle: &Bundle) -> bool {
    let files = bundle.loads().chain(bundle.saves()).map(|file| file.ty.bytes());
    let mut arrays = bundle.inputs().map(|(_, ty, _)| ty.bytes()).chain(files);
    arrays.all(|bytes| bytes < GUARDED_BYTES) && bundle.stages().all(is_small_stage)
}

fn is_small_stage(stage: &Compiled) -> bool {
    let plan = stage.plan();
    let size = |operand: &Operand| match operand {
        Operand::Array { view: partita_base::IndexMap { shape, .. }, .. }
        | Operand::Scratch { shape, .. } => shape.iter().map(|&len| len.max(1) as f64).product(),
        Operand::Counter { .. } => 1.0,
    };
    let loops = plan.graph.tasks.iter().flat_map(|task| &task.body).map(|run| {
        let operands = run.steps.iter().flat_map(|step| &step.operands);
        run.count as f64 * (1.0 + operands.map(|operand| 100.0 + size(operand)).sum::<f64>())
    });
    let mut peaks = stage.checked().peak_memory().iter().enumerate();
    loops.sum::<f64>() < 3e5
        && plan.programs.iter().map(|program| program.cores).sum::<usize>() <= 8
        && peaks.all(|(rank, &peak)| {
            peak < 8 << 20 && peak - plan.workspace(rank).bytes < GUARDED_BYTES
        })
}

/// Every file is one of ours, whatever path the bundle gives it.
fn run(bundle: &Bundle, rng: &mut fastrand::Rng) {
    let inputs: Vec<_> = bundle.inputs().map(|(_, ty, _)| samples::values(ty, rng)).collect();
    let given = |values| (ArrayType::clone(Values::ty(values)), Some(Values::bytes(values)));
    let given: Vec<_> = inputs.iter().map(given).collect();
    let loads = bundle.loads().enumerate();
    let loads: Vec<_> =
        loads.map(|(at, it)| samples::stored(&format!("load{at}"), &it.ty)).collect();
    let saves: Vec<_> =
        (0..bundle.saves().count()).map(|at| scratch(&format!("save{at}"))).collect();
    // A loop may have no end.
    let began = std::time::Instant::now();
    _ = bundle.run(&given, &loads, &saves, Some(&|| began.elapsed().as_secs() >= 2));
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    let mut rng = fastrand::Rng::with_seed(xxh3_128(bytes) as u64);
    guard::watch_end(rng.bool());
    let Ok(bundle) = open(bytes) else { return };
    bundle.explain();
    let transforms = |stage: &Compiled| {
        stage.plan().graph.kernels.iter().any(|kernel| matches!(kernel, Kernel::Fft { .. }))
    };
    if is_small(&bundle) {
        run(&bundle, &mut rng);
    } else if !bundle.stages().any(transforms) {
        // Only a transform's preparation grows with its operands.
        _ = bundle.check_kernels();
    }
    // Drawing takes longer than all the rest.
    if rng.u8(..8) == 0 {
        let report = bundle.report(Coverage::ThisProcess, None).unwrap();
        drop((report.html(), report.perfetto(), report.dot()));
    }
});

// A plan is mostly variable-length numbers, and most blind changes leave it undecodable.
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, room: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if len == 0 || len + 10 > room || rng.u8(..8) == 0 {
        return libfuzzer_sys::fuzzer_mutate(bytes, len, room);
    }
    let at = rng.usize(..len);
    let number = match rng.u8(..4) {
        0 => (u64::MAX >> rng.u8(..64)) ^ rng.u64(..4),
        1 => rng.u64(..20),
        _ => u64::from(bytes[at]).saturating_add_signed(rng.i64(-2..=2)),
    };
    let encoded = postcard::to_stdvec(&number).unwrap();
    bytes.copy_within(at + 1..len, at + encoded.len());
    bytes[at..][..encoded.len()].copy_from_slice(&encoded);
    len - 1 + encoded.len()
});
