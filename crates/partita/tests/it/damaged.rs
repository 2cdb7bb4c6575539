//! Plans that no compiler makes, but a damaged bundle might hold.

use partita::{ArrayType, DType, Files, NewFile, Options, Values, compile_with_files};
use partita_plan::check;

#[test]
fn a_file_cannot_be_read_into_scratch_for_smaller_elements() {
    let path = std::env::temp_dir().join(format!("partita-bytes-{}.npy", std::process::id()));
    let file = NewFile::new(&path);
    file.write_all(&Values::from_bytes(&ArrayType::new(DType::U8, &[64]), &[1; 64]).unwrap())
        .unwrap();
    file.publish().unwrap();
    let double = |files: &mut Files, []: [_; 0]| Ok([(files.load(&path)? * 2)?]);
    let plan = compile_with_files(double, [], &Options::default());
    std::fs::remove_file(&path).unwrap();

    let mut plan = plan.unwrap().compiled().plan().clone();
    let input = plan.graph.inputs[0];
    plan.graph.arrays[input.index()].ty.dtype = DType::C128;
    let error = check(plan).unwrap_err().to_string();
    assert!(error.contains("differs in type from its input"), "{error}");
}
