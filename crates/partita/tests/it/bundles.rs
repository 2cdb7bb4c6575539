//! Plans in folders.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use partita::bundle::Venue;
use partita::ndarray::Array2;
use partita::report::Coverage;
use partita::{
    Argument, Array, ArrayType, Bundle, Cluster, DType, ErrorKind, Options, Over, Plan, compile,
    load_plan,
};
use partita_base::Kernel;
use partita_plan::{Operand, check};
use partita_runtime::{NewFile, StoredArray, Values, as_bytes};
use partita_session::with_inputs;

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

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Replaces a file of a bundle, and its checksum.
fn forge(folder: &Path, name: &str, bytes: &[u8]) {
    let (manifest, file) = (folder.join("manifest.txt"), folder.join(name));
    let line = |bytes: &[u8]| format!("{:032x}  {name}", xxhash_rust::xxh3::xxh3_128(bytes));
    let listed = fs::read_to_string(&manifest).unwrap();
    fs::write(manifest, listed.replace(&line(&fs::read(&file).unwrap()), &line(bytes))).unwrap();
    fs::write(file, bytes).unwrap();
}

const OTHER_BUILD: &[u8] = b"0.0.0+other\n";

#[test]
fn the_bundle_of_format_1_runs_and_is_saved_as_it_was() {
    let stored = in_repository("crates/partita/tests/bundle");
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

/// Whatever is accepted is explained, called and drawn. Gives the reason for any refusal.
fn try_out(folder: &Path, arguments: &[&dyn Argument]) -> Option<partita::Error> {
    let bundle = match Bundle::open(folder, Venue::Threads) {
        Ok(bundle) => bundle,
        Err(error) => return Some(error),
    };
    // A loop may have no end.
    let polls = AtomicUsize::new(0);
    let give_up = || polls.fetch_add(1, Ordering::Relaxed) > 20;
    let is_small = bundle.forecast().peak_memory.iter().all(|&bytes| bytes < 1 << 24);
    if is_small && bundle.inputs().map(|it| it.ty.clone()).eq(arguments.iter().map(|it| it.spec()))
    {
        let files: [&Path; 0] = [];
        drop(with_inputs(arguments, |given| bundle.run(given, &files, &files, Some(&give_up))));
    }
    let report = bundle.to_report(Coverage::ThisProcess).unwrap();
    drop((bundle.explain(), report.html(), report.dot()));
    None
}

#[test]
fn altered_plans_with_right_checksums_are_refused_or_run_safely() {
    let (folder, [a, b, _]) = (Scratch::new("altered"), system());
    let old = load_plan(in_repository("crates/partita/tests/bundle"), None).unwrap();
    for format in [1, 2] {
        if format == 1 { old.save(&folder.0) } else { plan().save(&folder.0) }.unwrap();
        let bytes = fs::read(folder.0.join("plan.bin")).unwrap();
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..400 {
            let mut altered = bytes.clone();
            altered[rng.usize(..bytes.len())] ^= 1 << rng.u8(..4);
            forge(&folder.0, "plan.bin", &altered);
            let error = try_out(&folder.0, &[&a, &b]);
            refused += usize::from(error.is_some_and(|it| *it.kind() == ErrorKind::Format));
        }
        assert!(refused > 100, "{refused}");
    }
}

fn doubling() -> Plan {
    let double = |[x]: [Array; 1]| x.tracer().repeat(3_i64, |[y]| Ok([(&y + &y)?]), [(&x + 1.0)?]);
    let options = Options::default().with_cluster(Cluster::local(Some(1)).ok());
    compile(double, [ArrayType::new(DType::F64, &[8, 6])], &options).unwrap()
}

#[test]
fn altered_loops_with_right_checksums_are_refused_or_run_safely() {
    let (folder, x) = (Scratch::new("loops"), Array2::<f64>::ones((8, 6)));
    let old = load_plan(in_repository("tests/fixtures/7a3ca23/loops"), None).unwrap();
    let mut faults = BTreeSet::new();
    for format in [1, 2] {
        if format == 1 { old.save(&folder.0) } else { doubling().save(&folder.0) }.unwrap();
        let bytes = fs::read(folder.0.join("plan.bin")).unwrap();
        // The script comes before the plans.
        for (position, bit) in (0..250).flat_map(|position| [(position, 1), (position, 2)]) {
            let mut altered = bytes.clone();
            altered[position] ^= bit;
            forge(&folder.0, "plan.bin", &altered);
            faults.extend(try_out(&folder.0, &[&x]).map(|error| error.to_string()));
        }
    }
    for fault in ["does not suit its plan", "an array that it lacks", "another kind of place"] {
        assert!(faults.iter().any(|it| it.contains(fault)), "{fault} is not in {faults:#?}");
    }
}

#[test]
fn altered_programs_with_right_checksums_are_refused_or_planned_safely() {
    let (folder, [a, b, _], x) = (Scratch::new("programs"), system(), Array2::<f64>::ones((8, 6)));
    let cases: [(Plan, &[&dyn Argument]); 2] = [(plan(), &[&a, &b]), (doubling(), &[&x])];
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for ((plan, arguments), is_ours) in cases.iter().flat_map(|it| [(it, true), (it, false)]) {
        plan.save(&folder.0).unwrap();
        if !is_ours {
            forge(&folder.0, "plan.bin", OTHER_BUILD);
        }
        let text = fs::read_to_string(folder.0.join("program.json")).unwrap();
        let begins_number = |&at: &usize| {
            text[at..].starts_with(|c: char| c.is_ascii_digit())
                && text[..at].ends_with([':', '[', ','])
        };
        for at in (0..text.len()).filter(begins_number) {
            let end = at + text[at..].find([',', ']', '}']).unwrap();
            for number in [rng.u64(..4), u64::MAX >> rng.u8(..40)] {
                let altered = format!("{}{number}{}", &text[..at], &text[end..]);
                forge(&folder.0, "program.json", altered.as_bytes());
                let Some(error) = try_out(&folder.0, arguments) else { continue };
                assert_eq!(*error.kind(), ErrorKind::Format, "{error}: {altered}");
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn a_program_that_asks_for_endless_tasks_is_refused() {
    let folder = Scratch::new("endless");
    doubling().save(&folder.0).unwrap();
    let text = fs::read_to_string(folder.0.join("program.json")).unwrap();
    let huge = text.replace("[8,6]", "[80000000,60000000]");
    forge(&folder.0, "plan.bin", OTHER_BUILD);
    for altered in [huge.replace(r#""tile":null"#, r#""tile":1"#), huge] {
        forge(&folder.0, "program.json", altered.as_bytes());
        let error = load_plan(&folder.0, None).unwrap_err();
        assert!(error.message().contains("cannot be planned again"), "{error}");
    }
}

#[test]
fn another_build_plans_again_for_the_same_cluster_and_budget() {
    let stored = in_repository("crates/partita/tests/stored/cluster.toml");
    let mut topology = partita::site::read(&stored).unwrap();
    assert!(topology.has_devices() && topology.groups.links().count() > 0);
    (topology.ranks[1].cores, topology.ranks[1].speed.map_ops) = (1, 1e10 / 3.0);
    topology.local_link.bandwidth = f64::INFINITY;
    let cluster = Cluster::described(topology.clone()).unwrap();
    let gram = |[x]: [Array; 1]| Ok([(x.t().matmul(&x.exp()?)?).sum(&Over::axis(0))?]);
    let planned = |memory| {
        let options = Options::default().with_cluster(cluster.clone()).with_memory(memory);
        compile(gram, [ArrayType::new(DType::F64, &[4000, 300])], &options).unwrap()
    };
    let roomy = *planned(None).forecast().peak_memory.iter().max().unwrap();
    let (folder, plan) = (Scratch::new("again"), planned(Some(roomy * 3 / 4)));
    plan.save(&folder.0).unwrap();
    assert!(!load_plan(&folder.0, None).unwrap().is_planned_again());

    forge(&folder.0, "plan.bin", OTHER_BUILD);
    let bundle = load_plan(&folder.0, None).unwrap();
    assert!(bundle.is_planned_again());
    assert_eq!(*bundle.cluster().topology(), topology);
    assert_eq!(bundle.explain(), plan.explain());
    assert!(bundle.forecast().peak_memory.iter().all(|&bytes| bytes <= roomy * 3 / 4));
}

#[test]
fn a_product_that_writes_its_own_operand_is_refused() {
    let options = Options::default().with_cluster(Cluster::local(Some(1)).ok());
    let square = ArrayType::new(DType::F64, &[40, 40]);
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
    let error = check(plan).unwrap_err();
    assert!(error.to_string().contains("overlaps another operand"), "{error}");
}
