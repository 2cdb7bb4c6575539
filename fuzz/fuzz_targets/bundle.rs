//! Bundles whose checksums are right whatever their plan holds. What is accepted is run.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use partita::bundle::{Bundle, Venue};
use partita::{ArrayType, Values};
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
    for plan in samples::plans() {
        plan.save(&folder).unwrap();
        seeds.push(fs::read(folder.join("plan.bin")).unwrap());
    }
    let manifest = fs::read_to_string(folder.join("manifest.txt")).unwrap();
    ORIGINAL.set((folder, manifest.clone(), seeds[seeds.len() - 1].clone())).unwrap();
    // Otherwise the target could be testing nothing but refusals.
    assert!(seeds.iter().all(|plan| open(plan).is_ok_and(|bundle| is_small(&bundle))));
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
    let plan = bundle.compiled().plan();
    let size = |operand: &Operand| match operand {
        Operand::Array { view: partita_base::IndexMap { shape, .. }, .. }
        | Operand::Scratch { shape, .. } => shape.iter().map(|&len| len.max(1) as f64).product(),
        Operand::Counter { .. } => 1.0,
    };
    let loops = plan.graph.tasks.iter().flat_map(|task| &task.body).map(|run| {
        let operands = run.steps.iter().flat_map(|step| &step.operands);
        run.count as f64 * (1.0 + operands.map(|operand| 100.0 + size(operand)).sum::<f64>())
    });
    loops.sum::<f64>() < 3e5
        && plan.programs.iter().map(|program| program.cores).sum::<usize>() <= 8
        && bundle.compiled().checked().peak_memory().iter().all(|&peak| peak < GUARDED_BYTES)
        // A bundle names the files that it saves, and its loops may never end.
        && bundle.loads().chain(bundle.saves()).next().is_none()
        && !bundle.explain().starts_with("Stage")
        && bundle.inputs().all(|(_, ty, _)| ty.bytes() < GUARDED_BYTES)
}

fn input(ty: &ArrayType, rng: &mut fastrand::Rng) -> Values {
    let diagonal = ty.shape.last().map_or(1, |len| len + 1);
    let mut values = Values::new(ty).unwrap();
    for (at, bytes) in values.bytes_mut().chunks_mut(ty.dtype.size()).enumerate() {
        bytes.copy_from_slice(samples::element(ty.dtype, at % diagonal == 0, rng).as_bytes());
    }
    values
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    let mut rng = fastrand::Rng::with_seed(xxh3_128(bytes) as u64);
    guard::watch_end(rng.bool());
    let Ok(bundle) = open(bytes) else { return };
    bundle.explain();
    let kernels = &bundle.compiled().plan().graph.kernels;
    if is_small(&bundle) {
        let inputs: Vec<_> = bundle.inputs().map(|(_, ty, _)| input(ty, &mut rng)).collect();
        let given = inputs.iter().map(|values| (values.ty().clone(), Some(values.bytes())));
        _ = bundle.run(&given.collect::<Vec<_>>(), None);
    } else if !kernels.iter().any(|kernel| matches!(kernel, Kernel::Fft { .. })) {
        // Only a transform's preparation grows with its operands.
        _ = bundle.check_kernels();
    }
});
