//! Bundles whose checksums are right whatever their program and their plan hold. What is accepted is run.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use partita::bundle::{Bundle, Venue};
use partita::report::{Coverage, Report};
use partita::{Compiled, Input, Plan};
use partita_base::Kernel;
use partita_fuzz::{file, guard, samples, scratch, seed};
use partita_plan::{Operand, Task};
use xxhash_rust::xxh3::xxh3_128;

#[global_allocator]
static ALLOCATOR: guard::Allocator = guard::Allocator;

/// The runtime maps larger blocks itself, without guards.
const GUARDED_BYTES: usize = 128 << 10;

/// A sound bundle, packed.
static ORIGINAL: OnceLock<Vec<u8>> = OnceLock::new();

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
            seeds.push(packed(&folder));
        }
        seeds.len()
    };
    let on_devices = save(samples::on_devices());
    save(samples::plans());
    save(samples::with_files_and_loops());
    let manifest = fs::read_to_string(folder.join("manifest.txt")).unwrap();
    ORIGINAL.set(seeds[seeds.len() - 1].clone()).unwrap();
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
    // Without their plans these are planned again.
    let programs = seeds.iter().step_by(3).map(|seed| {
        let rest = &seed[program_len(seed).unwrap()..];
        let (_, plan) = postcard::take_from_bytes::<&[u8]>(rest).unwrap();
        seed[..seed.len() - plan.len()].to_vec()
    });
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/7a3ca23");
    let released = ["plain", "loops", "files", "ranks"]
        .map(|name| fs::read(fixtures.join(name).join("plan.bin")).unwrap());
    let others: Vec<_> = programs.chain(released).collect();
    assert!(others.iter().all(|bytes| open(bytes).is_ok()));
    let texts = [manifest.into_bytes(), [TIMINGS, &timings].concat()];
    seed("bundle", seeds.into_iter().chain(others).chain(texts));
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

/// `timings` are what follows the script's hash in the file.
fn report_of_run(timings: &[u8]) -> partita::Result<Report> {
    let bundle = open(ORIGINAL.get().unwrap()).unwrap();
    let id = postcard::to_stdvec(&bundle.function().planned()?.id()?).unwrap();
    bundle.report_of_run(file("run.timings", &[&id, timings].concat()))
}

fn draw(report: Report) {
    drop((report.html(), report.perfetto(), report.dot()));
}

/// The program's one line, the constants after their length, and the plan.
fn packed(folder: &Path) -> Vec<u8> {
    let [program, constants, plan] =
        ["program.json", "constants.bin", "plan.bin"].map(|it| fs::read(folder.join(it)).unwrap());
    [program, postcard::to_stdvec(&constants).unwrap(), plan].concat()
}

fn program_len(bytes: &[u8]) -> Option<usize> {
    bytes.starts_with(b"{").then(|| bytes.iter().position(|&byte| byte == b'\n'))?.map(|at| at + 1)
}

/// `bytes` are a manifest or what `packed` gives if they look so, and otherwise a plan of format 1.
fn open(bytes: &[u8]) -> partita::Result<Bundle> {
    let is_manifest = bytes.starts_with(b"partita");
    let contents = if is_manifest { ORIGINAL.get().unwrap() } else { bytes };
    let (format, mut files) = match program_len(contents).map(|len| contents.split_at(len)) {
        None => (1, vec![("plan.bin", contents)]),
        Some((program, rest)) => {
            let (constants, plan) = postcard::take_from_bytes(rest).unwrap_or((&[][..], rest));
            let names = ["program.json", "constants.bin", "captured.bin", "plan.bin"];
            (2, names.into_iter().zip([program, constants, &[], plan]).collect())
        }
    };
    files.extend(["cluster.toml", "hostfile", "rankfile", "launch.sh"].map(|name| (name, &[][..])));
    let mut manifest = format!("partita bundle, format {format}\n");
    for (name, bytes) in files {
        file(&format!("bundle/{name}"), bytes);
        manifest += &format!("{:032x}  {name}\n", xxh3_128(bytes));
    }
    file("bundle/manifest.txt", if is_manifest { bytes } else { manifest.as_bytes() });
    Bundle::open(scratch("bundle"), Venue::Threads)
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
    let given: Vec<_> = inputs.iter().map(|values| Input::Bytes(values.bytes())).collect();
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

// A bundle is mostly numbers of varying length, and most blind changes leave it undecodable.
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
    let encoded = match program_len(&bytes[..len]).is_some_and(|end| at < end) {
        true => (number % 1_000_000_000).to_string().into_bytes(),
        false => postcard::to_stdvec(&number).unwrap(),
    };
    bytes.copy_within(at + 1..len, at + encoded.len());
    bytes[at..][..encoded.len()].copy_from_slice(&encoded);
    len - 1 + encoded.len()
});
