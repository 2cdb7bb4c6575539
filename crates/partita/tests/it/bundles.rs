//! Plans in folders.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use partita::report::Coverage;
use partita::{Argument, Array, Cluster, ErrorKind, Plan, compile, load_plan};
use partita_base::Kernel;
use partita_plan::{Operand, check};
use partita_runtime::{NewFile, StoredArray, Values, as_bytes};

use crate::{assert_solved, solve, spread, system};

/// A folder that is removed when the test ends.
struct Scratch(PathBuf);

impl Scratch {
    fn new(name: &str) -> Scratch {
        let name = format!("partita-{name}-{}", std::process::id());
        Scratch(std::env::temp_dir().join(name))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

fn plan() -> Plan {
    let [a, b, _] = system();
    compile(solve, [a.spec(), b.spec()], &spread(Cluster::simulated(2, 1).unwrap())).unwrap()
}

fn assert_solves(folder: &Path) {
    let [a, b, _] = system();
    assert_solved(&load_plan(folder, None).unwrap().call(&[&a, &b]).unwrap());
}

/// Once a format is released, its bundle stays and must still run: raise `bundle::FORMAT` and store
/// another. Until then, `PARTITA_STORE_BUNDLE=1 cargo test -p partita --test it the_stored_bundle`.
#[test]
fn the_stored_bundle_runs_and_is_encoded_as_it_was() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bundle");
    if std::env::var_os("PARTITA_STORE_BUNDLE").is_some() {
        plan().save(&stored).unwrap();
    }
    assert_solves(&stored);
    let again = Scratch::new("stored");
    load_plan(&stored, None).unwrap().save(&again.0).unwrap();
    assert!(
        fs::read(stored.join("plan.bin")).unwrap() == fs::read(again.0.join("plan.bin")).unwrap()
    );
}

#[test]
fn ranks_that_load_one_bundle_run_it_together_and_notice_different_values() {
    let (folder, [a, b, _]) = (Scratch::new("together"), system());
    plan().save(&folder.0).unwrap();
    let rank = |end: Cluster| {
        let bundle = load_plan(&folder.0, Some(&end)).unwrap();
        let error = bundle.call(&[&a, &(&b + end.rank() as f64)]).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Disagreement);
        let error = bundle.call(&[if end.rank() == 0 { &a } else { &b }, &b]).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Argument);
        assert_solved(&bundle.call(&[&a, &b]).unwrap());
    };
    Cluster::simulated(2, 1).unwrap().run(rank).unwrap();
    let error = load_plan(&folder.0, Some(&Cluster::simulated(3, 1).unwrap())).err().unwrap();
    assert!(error.message().contains("for 2 ranks"), "{error}");
}

#[test]
fn the_binary_runs_a_bundle_on_files() {
    let (folder, [a, b, expected]) = (Scratch::new("binary"), system());
    plan().save(folder.0.join("plan")).unwrap();
    for (name, array) in [("a.npy", a), ("b.npy", b)] {
        let bytes = as_bytes(array.as_slice().unwrap());
        let file = NewFile::new(folder.0.join(name));
        file.write_all(&Values::from_bytes(&array.spec(), bytes).unwrap()).unwrap();
        file.publish().unwrap();
    }
    let words = "run plan --input input0=a.npy --input input1=b.npy --output out".split(' ');
    let mut command = Command::new(env!("CARGO_BIN_EXE_partita"));
    let done = command.args(words).current_dir(&folder.0).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    let found = StoredArray::open(folder.0.join("out/output0.npy")).unwrap().read_all().unwrap();
    assert_eq!(found.ty(), &expected.spec());
    assert!(
        found.as_slice::<f64>().unwrap().iter().zip(&expected).all(|(x, y)| (x - y).abs() < 1e-12)
    );

    let bundle = load_plan(folder.0.join("plan"), None).unwrap();
    let read = || bundle.report_of_run(folder.0.join("out"));
    assert!(read().unwrap().perfetto().contains("Measured"));
    let timings = fs::File::options().write(true).open(folder.0.join("out/run.timings"));
    timings.unwrap().set_len(64 << 20).unwrap();
    let error = read().err().unwrap();
    assert_eq!(*error.kind(), ErrorKind::Format);
    assert!(error.message().contains("run.timings is larger than this plan's limit"), "{error}");
}

#[test]
fn altered_plans_with_right_checksums_are_refused_or_run_safely() {
    let (folder, [a, b, _]) = (Scratch::new("altered"), system());
    plan().save(&folder.0).unwrap();
    let (manifest, file) = (folder.0.join("manifest.txt"), folder.0.join("plan.bin"));
    let (listed, bytes) = (fs::read_to_string(&manifest).unwrap(), fs::read(&file).unwrap());
    let sum = |bytes: &[u8]| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes));
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..400 {
        let mut altered = bytes.clone();
        altered[rng.usize(..bytes.len())] ^= 1 << rng.u8(..4);
        fs::write(&manifest, listed.replace(&sum(&bytes), &sum(&altered))).unwrap();
        fs::write(&file, altered).unwrap();
        match load_plan(&folder.0, None) {
            Ok(bundle) => {
                drop((bundle.explain(), bundle.call(&[&a, &b])));
                let report = bundle.to_report(Coverage::ThisProcess).unwrap();
                drop((report.html(), report.dot()));
            }
            Err(error) => refused += usize::from(*error.kind() == ErrorKind::Format),
        }
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn altered_loops_with_right_checksums_are_refused_or_run_safely() {
    let (folder, x) = (Scratch::new("loops"), partita::ndarray::array![1.0, 2.0]);
    let double = |[x]: [Array; 1]| x.tracer().repeat(3_i64, |[y]| Ok([(&y + &y)?]), [(&x + 1.0)?]);
    let options = partita::Options::default().with_cluster(Cluster::local(Some(1)).ok());
    compile(double, [x.spec()], &options).unwrap().save(&folder.0).unwrap();
    let results = load_plan(&folder.0, None).unwrap().call(&[&x]).unwrap();
    assert_eq!(results.view::<f64>(0).unwrap().as_slice().unwrap(), [16.0, 24.0]);
    let (manifest, file) = (folder.0.join("manifest.txt"), folder.0.join("plan.bin"));
    let (listed, bytes) = (fs::read_to_string(&manifest).unwrap(), fs::read(&file).unwrap());
    let sum = |bytes: &[u8]| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes));
    let mut faults = std::collections::BTreeSet::new();
    // The script comes before the plans.
    for (position, bit) in (0..150).flat_map(|position| [(position, 1), (position, 2)]) {
        let mut altered = bytes.clone();
        altered[position] ^= bit;
        fs::write(&manifest, listed.replace(&sum(&bytes), &sum(&altered))).unwrap();
        fs::write(&file, altered).unwrap();
        match load_plan(&folder.0, None) {
            Ok(bundle) => drop(bundle.call(&[&x])),
            Err(error) => drop(faults.insert(error.to_string())),
        }
    }
    for fault in ["does not suit its plan", "an array that it lacks", "another kind of place"] {
        assert!(faults.iter().any(|it| it.contains(fault)), "{fault} is not in {faults:#?}");
    }
}

#[test]
fn a_product_that_writes_its_own_operand_is_refused() {
    let options = partita::Options::default().with_cluster(Cluster::local(Some(1)).ok());
    let square = partita::ArrayType::new(partita::DType::F64, &[40, 40]);
    let plan = compile(|[a]| Ok([a.matmul(&a)?]), [square], &options).unwrap();
    let mut plan = plan.compiled().plan().clone();
    let graph = &mut plan.graph;
    let steps =
        graph.tasks.iter_mut().flat_map(|task| &mut task.body).flat_map(|run| &mut run.steps);
    for step in
        steps.filter(|step| matches!(graph.kernels[step.kernel.index()], Kernel::MatMul { .. }))
    {
        assert!(matches!(step.operands[2], Operand::Array { .. }));
        step.operands[0] = step.operands[2].clone();
    }
    let error = check(plan).and_then(|checked| checked.check_aliasing()).unwrap_err();
    assert!(error.to_string().contains("overlaps another operand"), "{error}");
}
