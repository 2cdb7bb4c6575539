//! Small plans that together call every kernel that a bundle can hold.

use std::sync::Arc;

use partita::array::{Index, Result, Scaling};
use partita::pricing::Pricing;
use partita::{Array, ArrayType, Cluster, DType, Options, Over, Plan, Scheduler};
use partita::{DeviceSelection, Files, NewFile, Values, at, compile, compile_with_files};
use partita_base::{ReduceOp, Triangle};

type Program = fn(Array) -> Result<Vec<Array>>;

const PROGRAMS: [Program; 17] = [
    |a| Ok(vec![(&a * 2.0 + &a.t())?.exp()?]),
    |a| Ok(vec![(a.get(at![1.., ..])? - a.get(at![..-1, ..])?)?, a.sum(&Over::axis(0))?]),
    // These two have enough work to be compiled to machine code.
    |a| Ok(vec![differences(&a)?.sin()?.sum(&Over::axis(1))?]),
    |a| Ok(vec![differences(&a)?.abs()?.maximum(1)?.max(&Over::axis(0))?]),
    |a| Ok(vec![(a.eq(a.t())? * &a)?.cast(DType::U8)?]),
    |a| Ok(vec![a.matmul(&a.t())?]),
    |a| Ok(vec![a.broadcast_to(&[2, 5, 5])?.matmul(&a)?, a.matmul(&a.get(at![0])?)?]),
    |a| Ok(vec![a.argmax(&Over::axis(1))?, (a.tracer().arange(5)? + &a)?]),
    |a| Ok(vec![a.sort(0)?, a.accumulate(ReduceOp::Sum, Some(1), None)?]),
    |a| Ok(vec![a.get(&[Index::Array(a.argsort(1)?)])?]),
    |a| {
        let (target, rows) = (a.copy()?, a.argmin(&Over::axis(0))?);
        target.scatter(&[Index::Array(rows)], &a.into(), Some(ReduceOp::Sum))?;
        Ok(vec![target])
    },
    |a| Ok(vec![a.fft(None, 0, Scaling::Backward)?]),
    |a| Ok(vec![a.solve(&a.t())?]),
    |a| Ok(vec![a.cholesky()?]),
    |a| Ok(a.get(at![.., ..3])?.qr(false)?.into()),
    |a| Ok(a.eigh(Triangle::Lower)?.into()),
    |a| a.get(at![..3, ..])?.svd(true).map(|svd| vec![svd.u, svd.s, svd.vh]),
];

fn differences(a: &Array) -> Result<Array> {
    let row = a.broadcast_to(&[6, 5, 5])?.reshape(&[-1])?;
    row.expand_dims(&[1])? - &row
}

fn multiply_twice([a]: [Array; 1]) -> Result<[Array; 1]> {
    a.tracer().repeat(2_i64, |[b]| Ok([b.matmul(&a)?]), [a.t()])
}

/// Each program on one core; in blocks on two; and in tiles that two ranks exchange.
pub fn plans() -> Vec<Plan> {
    let on = |cluster: partita::Result<_>| Options::default().with_cluster(cluster.ok());
    let whole = on(Cluster::local(Some(1)));
    let blocked = on(Cluster::simulated(1, 2)).with_block(2);
    let spread = on(Cluster::simulated(2, 1)).with_scheduler(Scheduler::RoundRobin).with_tile(3);
    let typed = [DType::F64, DType::F32, DType::C128, DType::I32].map(|dtype| (dtype, &whole));
    let mut plans = Vec::new();
    for (index, program) in PROGRAMS.into_iter().enumerate() {
        let cut = [(DType::F64, &blocked), (DType::F64, &spread)].into_iter();
        // Tiles of 3 would make thousands of tasks of the long programs.
        for (dtype, options) in typed.into_iter().chain(cut.filter(|_| !matches!(index, 2 | 3))) {
            plans.push(
                compile(|[a]| program(a), [ArrayType::new(dtype, &[5, 5])], options).unwrap(),
            );
        }
    }
    plans
}

/// Plans of the kinds that have more than arrays in memory, or more than one stage.
pub fn with_files_and_loops() -> Vec<Plan> {
    let square = ArrayType::new(DType::F32, &[5, 5]);
    let source = stored("source", &square);
    let centre = |files: &mut Files, []: [_; 0]| {
        let a = files.load(&source)?;
        let means = a.mean(&Over::axis(0))?;
        files.save(crate::scratch("target"), &(&a.t() - &means)?)?;
        Ok([means])
    };
    let mut plans = Vec::new();
    for (ranks, block) in [(1, None), (1, Some(2)), (2, None)] {
        let (cluster, tile) = (Cluster::simulated(ranks, 1).ok(), (ranks > 1).then_some(3));
        let scheduler = Scheduler::RoundRobin;
        let options = Options::default()
            .with_cluster(cluster)
            .with_scheduler(scheduler)
            .with_tile(tile)
            .with_block(block);
        plans.push(compile_with_files(centre, [], &options).unwrap());
        plans.push(compile(multiply_twice, [square.clone()], &options).unwrap());
    }
    plans
}

/// Plans that leave the cores only what this host's first device cannot run.
pub fn on_devices() -> Vec<Plan> {
    let on_ranks = |ranks, tile| {
        let cluster = Cluster::simulated(ranks, 1).unwrap();
        let cluster = cluster.with_devices(Some(&DeviceSelection::All)).unwrap();
        let mut pricing = Pricing::default();
        pricing.comptime = Some(Arc::new(|task, machine| {
            Ok(if machine.kind == "cpu" && task.fits_device { f64::INFINITY } else { 1e-3 })
        }));
        Options::default().with_cluster(cluster).with_tile(tile).with_pricing(pricing)
    };
    let (whole, tiled, spread) = (on_ranks(1, None), on_ranks(1, Some(3)), on_ranks(2, None));
    let square = |side| [ArrayType::new(DType::F32, &[side, side])];
    let plan =
        |index: usize, side, options| compile(|[a]| PROGRAMS[index](a), square(side), options);
    let plans = [
        plan(0, 5, &spread),
        // Boxes with gaps cross the bus.
        plan(1, 5, &tiled),
        plan(6, 5, &whole),
        plan(7, 5, &whole),
        plan(12, 5, &whole),
        // The least that the library of products is given.
        plan(5, 33, &whole),
        // Arrays stay on the device between rounds.
        compile(multiply_twice, square(5), &whole),
    ];
    plans.map(|plan| plan.unwrap()).into()
}

/// A scratch file that holds an array of this type.
pub fn stored(name: &str, ty: &ArrayType) -> std::path::PathBuf {
    let file = NewFile::new(crate::scratch(name));
    file.create(ty).unwrap();
    file.publish().unwrap();
    file.path().into()
}

pub fn values(ty: &ArrayType, rng: &mut fastrand::Rng) -> Values {
    let diagonal = ty.shape.last().map_or(1, |len| len + 1);
    let mut values = Values::new(ty).unwrap();
    for (at, bytes) in values.bytes_mut().chunks_mut(ty.dtype.size()).enumerate() {
        bytes.copy_from_slice(element(ty.dtype, at % diagonal == 0, rng).as_bytes());
    }
    values
}

/// The bytes of a plausible element: large if it `dominates`, so that factorisations get far, and
/// otherwise small, so that most indices are in range.
pub fn element(dtype: DType, dominates: bool, rng: &mut fastrand::Rng) -> partita_base::Scalar {
    let value = if dominates && dtype.is_inexact() { 1e3 } else { 2.0 * rng.f64() };
    partita_base::Scalar::from_f64(dtype, value)
}
