//! Bundles whose checksums are right whatever their plan holds. What is accepted is run.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use partita::bundle::{Bundle, Venue};
use partita::report::{Coverage, Report};
use partita::{ArrayType, Compiled, Plan, Values};
use partita_base::Kernel;
use partita_fuzz::{file, guard, samples, scratch, seed};
use partita_plan::{Operand, Task};
use xxhash_rust::xxh3::xxh3_128;

#[global_allocator]
static ALLOCATOR: guard::Allocator = guard::Allocator;

/// The runtime maps larger blocks itself, without guards.
const GUARDED_BYTES: usize = 128 << 10;

/// A saved bundle, with its manifest and its plan.
static ORIGINAL: OnceLock<(PathBuf, String, Vec<u8>)> = OnceLock::new();

/// The kernels of the samples that use a device. Any other would take the driver a second to build.
static BUILT: OnceLock<Vec<Kernel>> = OnceLock::new();

/// Opens an input that stands for the times of a run of the original.
const TIMINGS: &[u8] = b"timings";

fn prepare() {
    let folder = scratch("bundle");
    let mut seeds = Vec::new();
    let mut save = |plans: Vec<Plan>| {
        for plan in plans {
            plan.save(&folder).unwrap();
            seeds.push(fs::read(folder.join("plan.bin")).unwrap());
        }
        seeds.len()
    };
    let on_devices = save(samples::on_devices());
    save(samples::plans());
    save(samples::with_files_and_loops());
    let manifest = fs::read_to_string(folder.join("manifest.txt")).unwrap();
    ORIGINAL.set((folder, manifest.clone(), seeds[seeds.len() - 1].clone())).unwrap();
    let bundles: Vec<_> = seeds.iter().map(|plan| open(plan).unwrap()).collect();
    let stages = bundles[..on_devices].iter().flat_map(Bundle::stages);
    BUILT.set(stages.flat_map(|stage| stage.plan().graph.kernels.clone()).collect()).unwrap();

    // Otherwise the target could be testing nothing but refusals.
    assert!(bundles.iter().all(is_small));
    let ran = |bundle| {
        run(bundle, &mut fastrand::Rng::with_seed(0), 600).unwrap();
        bundle.last_run().unwrap()
    };
    assert!(bundles[..on_devices].iter().all(|bundle| ran(bundle).devices.tasks > 0));
    let last = ran(&bundles[bundles.len() - 1]);
    let timings = postcard::to_stdvec(&Some((last.seconds, &last.stages))).unwrap();
    report_of_run(&timings).unwrap();
    seed("bundle", seeds.into_iter().chain([manifest.into_bytes(), [TIMINGS, &timings].concat()]));
    reset_signals();
}

/// A driver's compiler takes these over. libFuzzer would leave them to it, and not save a crash.
fn reset_signals() {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM, SIGUSR1};
    for signal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM, SIGUSR1] {
        // SAFETY: the default action is valid for any signal.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// `timings` are what follows the plan's hash in the file.
fn report_of_run(timings: &[u8]) -> partita::Result<Report> {
    let plan = &ORIGINAL.get().unwrap().2;
    let id = postcard::to_stdvec(&xxh3_128(plan)).unwrap();
    open(plan).unwrap().report_of_run(file("run.timings", &[&id, timings].concat()))
}

fn draw(report: Report) {
    drop((report.html(), report.perfetto(), report.dot()));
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
    let mut arrays = bundle.inputs().map(|input| input.ty.bytes()).chain(files);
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
    let suits_device = |(task, rank, _): (&Task, usize, usize)| {
        let mut steps = task.body.iter().flat_map(|run| &run.steps);
        task.scratch_bytes < GUARDED_BYTES
            && plan.programs[rank].device_arenas.iter().all(|&bytes| bytes < GUARDED_BYTES)
            && steps.all(|it| BUILT.get().unwrap().contains(&plan.graph.kernels[it.kernel.index()]))
    };
    loops.sum::<f64>() < 3e5
        && plan.launches().all(suits_device)
        && plan.programs.iter().map(|program| program.cores).sum::<usize>() <= 8
        && peaks.all(|(rank, &peak)| {
            peak < 8 << 20 && peak - plan.workspace(rank).bytes < GUARDED_BYTES
        })
}

/// Every file is one of ours, whatever path the bundle gives it.
fn run(bundle: &Bundle, rng: &mut fastrand::Rng, seconds: u64) -> partita::Result<()> {
    let inputs: Vec<_> = bundle.inputs().map(|input| samples::values(input.ty, rng)).collect();
    let given = |values| (ArrayType::clone(Values::ty(values)), Some(Values::bytes(values)));
    let given: Vec<_> = inputs.iter().map(given).collect();
    let loads = bundle.loads().enumerate();
    let loads: Vec<_> =
        loads.map(|(at, it)| samples::stored(&format!("load{at}"), &it.ty)).collect();
    let saves: Vec<_> =
        (0..bundle.saves().count()).map(|at| scratch(&format!("save{at}"))).collect();
    // A loop may have no end.
    let began = std::time::Instant::now();
    bundle.run(&given, &loads, &saves, Some(&|| began.elapsed().as_secs() >= seconds)).map(drop)
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    let mut rng = fastrand::Rng::with_seed(xxh3_128(bytes) as u64);
    guard::watch_end(rng.bool());
    if let Some(timings) = bytes.strip_prefix(TIMINGS) {
        return report_of_run(timings).map_or((), draw);
    }
    let Ok(bundle) = open(bytes) else { return };
    bundle.explain();
    _ = if is_small(&bundle) { run(&bundle, &mut rng, 2) } else { bundle.check_kernels() };
    // Drawing takes longer than all the rest.
    if rng.u8(..8) == 0 {
        draw(bundle.to_report(Coverage::ThisProcess).unwrap());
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
