use partita_base::{DType, Func, Kernel, MapProgram, Reg, ScalarOp};
use partita_device::{Capabilities, DeviceInfo, DeviceKind, Selection};

const FULL: Capabilities = Capabilities { double: true, products: true, memory: 1 };

#[test]
fn gpu_never_selects_a_cpus_driver() {
    let device = |name: &str, kind| DeviceInfo {
        index: 0,
        name: name.into(),
        vendor: String::new(),
        driver: String::new(),
        identity: Vec::new(),
        kind,
        units: 1,
        megahertz: 1,
        capabilities: FULL,
    };
    let devices = [device("Some GPU-like CPU", DeviceKind::Cpu), device("Radeon", DeviceKind::Gpu)];
    for (text, expected) in
        [("gpu", [false, true]), ("all", [true, true]), ("RADE", [false, true]), ("x", [false; 2])]
    {
        let selection: Selection = text.parse().unwrap();
        assert_eq!(devices.each_ref().map(|device| selection.includes(device)), expected, "{text}");
    }
}

#[test]
fn what_a_device_lacks_is_named() {
    let mut program = MapProgram::copy(DType::F32, None);
    program.ops.push(ScalarOp::Apply(Func::Cast(DType::F64), [Reg(0)].into_iter().collect()));
    let (widening, singles) = (Kernel::Map(program), [DType::F32; 3]);
    let product = Kernel::MatMul { negate: false, accumulate: false, lower_only: false };
    let bare = Capabilities { double: false, products: false, ..FULL };
    assert_eq!(FULL.lacks(&widening, &singles[..2]), None);
    assert_eq!(FULL.lacks(&product, &singles), None);
    assert!(bare.lacks(&widening, &singles[..2]).unwrap().contains("float64"));
    assert!(bare.lacks(&product, &singles).unwrap().contains("CLBlast"));
    assert!(FULL.lacks(&product, &[DType::I32; 3]).unwrap().contains("int32"));
    assert!(FULL.lacks(&Kernel::Cholesky, &singles[..1]).unwrap().contains("Cholesky"));
}
