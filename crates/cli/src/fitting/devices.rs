//! The speeds of a device's kernels, and of its bus in each direction.

use partita_base::{
    ArrayType, BinaryFn, DType, Func, Kernel, MapOutput, MapProgram, Reg, ScalarOp,
};
use partita_error::Result;
use partita_plan::{Device, Link, Speed};
use partita_runtime::device::{Stopwatch, open};

/// A probe grows until it takes this long, or fills its share of the device's memory.
const ENOUGH_SECONDS: f64 = 0.02;
const MOST_BYTES: usize = 256 << 20;
const LAUNCHES: usize = 64;
const CHAIN: u32 = 128;

/// `device` with measured speeds. Those of one without `float64` are half of what `float32` gets,
/// which is how plans price the two.
pub(super) fn fit(device: &Device) -> Result<Device> {
    let watch = &mut Stopwatch::new(open(device)?)?;
    let (dtype, weight) =
        if device.abilities.double { (DType::F64, 1.0) } else { (DType::F32, 0.5) };
    let most_bytes = MOST_BYTES.min(device.memory / 4).max(1 << 16);
    let most = most_bytes / dtype.size();
    let arrays = |count: usize, shape: &[usize]| vec![ArrayType::new(dtype, shape); count];

    let copy = Kernel::Map(MapProgram::copy(dtype, None));
    let one = watch.task(&copy, &arrays(2, &[1]), 1)?;
    let step_seconds = watch.task(&copy, &arrays(2, &[1]), LAUNCHES)? / LAUNCHES as f64;
    let net = |seconds: f64| (seconds - one).max(seconds / 2.0);

    let streamed = net(watch.task(&copy, &arrays(2, &[most]), 1)?);
    let chain = Kernel::Map(chain(dtype));
    let (len, chained) =
        grown(1 << 12, most, |len| Ok(watch.task(&chain, &arrays(2, &[len]), 1)?))?;
    let mut speed = Speed {
        map_ops: weight * f64::from(CHAIN) * len as f64 / net(chained),
        memory_bandwidth: 2.0 * most_bytes as f64 / streamed,
        step_seconds,
        task_seconds: (one - step_seconds).max(0.0),
        ..device.speed
    };
    if device.abilities.products {
        let product = Kernel::MatMul { negate: false, accumulate: true, lower_only: false };
        let time = |side| Ok(watch.task(&product, &arrays(3, &[side, side]), 1)?);
        let (side, seconds) = grown(64, most.isqrt(), time)?;
        speed.dense_flops = weight * 2.0 * (side as f64).powi(3) / net(seconds);
    }

    let bytes = most_bytes.min(64 << 20);
    let (small, large) = (watch.transfers(8)?, watch.transfers(bytes)?);
    let [upload, download] = [0, 1].map(|way| Link {
        latency: small[way],
        bandwidth: bytes as f64 / (large[way] - small[way]).max(large[way] / 2.0),
    });
    Ok(Device { speed, upload, download, ..device.clone() })
}

/// The first of the doubling sizes that takes long enough, and its time.
fn grown(
    mut size: usize,
    most: usize,
    mut time: impl FnMut(usize) -> Result<f64>,
) -> Result<(usize, f64)> {
    loop {
        let seconds = time(size)?;
        if seconds >= ENOUGH_SECONDS || 2 * size > most {
            return Ok((size, seconds));
        }
        size *= 2;
    }
}

/// Multiplications and additions by turns, so many that memory is no limit.
fn chain(dtype: DType) -> MapProgram {
    let step = |last: u32| {
        let func = [BinaryFn::Mul, BinaryFn::Add][last as usize % 2];
        ScalarOp::Apply(Func::Binary(func), [Reg(last), Reg(0)].into_iter().collect())
    };
    let ops = [ScalarOp::Load(0)].into_iter().chain((0..CHAIN).map(step)).collect();
    let outputs = vec![MapOutput { value: Reg(CHAIN), fold: None }];
    MapProgram { inputs: vec![dtype], ops, outputs, reserved: false }
}
