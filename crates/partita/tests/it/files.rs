//! Files and memory budgets.

use std::path::PathBuf;
use std::sync::Arc;

use partita::{Arguments, Cluster, DType, ErrorKind, Files, Function, Input, Options};
use partita::{NewFile, Over, Roles, Scheduler, StoredArray, compile_with_files};
use partita_ir::{Tensor, interpret};

use crate::generator::Generator;
use crate::random_graphs::{agrees, rewrites, seeds};

/// An empty folder that goes when the test ends.
struct Folder(PathBuf);

impl Folder {
    fn new(name: &str) -> Folder {
        let path = std::env::temp_dir().join(format!("partita-{name}-{}", std::process::id()));
        std::fs::create_dir(&path).unwrap();
        Folder(path)
    }

    fn store(&self, name: &str, tensor: &Tensor) -> StoredArray {
        let (path, file) = (self.0.join(name), NewFile::new(self.0.join(name)));
        file.create(&tensor.ty).unwrap();
        file.publish().unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        bytes.splice(bytes.len() - tensor.bytes.len().., tensor.bytes.iter().copied());
        std::fs::write(&path, bytes).unwrap();
        StoredArray::open(path).unwrap()
    }

    fn fetch(&self, name: &str) -> Tensor {
        let ty = StoredArray::open(self.0.join(name)).unwrap().ty().clone();
        let mut bytes = std::fs::read(self.0.join(name)).unwrap();
        Tensor { bytes: bytes.split_off(bytes.len() - ty.bytes()), ty }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).unwrap();
    }
}

/// Loads every input and saves some outputs. Gives the plan's peak, unless it was refused.
fn equals_interpreter(
    folder: &Folder,
    seed: u64,
    longest: usize,
    options: &Options,
) -> Option<usize> {
    let (graph, inputs) = Generator::generate(seed, longest);
    let expected = interpret(&graph, &inputs).unwrap();
    let context = format!("seed {seed}, {options:?}\n{graph}");
    let saved = expected.len() - usize::from(seed.is_multiple_of(3));
    let roles = Roles { saved, ..Roles::default() };
    let function = Function::new(Arc::new(graph), options, roles).unwrap();
    let stored: Vec<_> = inputs
        .iter()
        .enumerate()
        .map(|(i, input)| folder.store(&format!("in{i}"), input))
        .collect();
    let loads: Vec<_> = stored.iter().map(Input::File).collect();
    let saves: Vec<_> = (0..saved).map(|i| folder.0.join(i.to_string()).into()).collect();
    let results =
        match function.call(&Arguments { inputs: &loads, saves: &saves, ..Arguments::default() }) {
            Err(error) if *error.kind() == ErrorKind::Infeasible => return None,
            results => results.unwrap_or_else(|error| panic!("{error}\n{context}")),
        };
    let returned = results.into_iter().flatten().filter_map(partita::Output::into_values);
    let returned = returned.map(|v| Tensor { ty: v.ty().clone(), bytes: v.bytes().to_vec() });
    let found: Vec<_> = returned.chain((0..saved).map(|i| folder.fetch(&i.to_string()))).collect();
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert!(agrees(found, expected), "output {index} differs: {context}");
    }
    function.last_run().unwrap().1.peak_memory.iter().copied().max()
}

#[test]
fn random_graphs_on_files_equal_the_interpreter() {
    let folder = Folder::new("random");
    for seed in seeds(0..240) {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let cluster = Some(Cluster::shuffled(rng.usize(1..=3), rng.usize(1..=2), seed).unwrap());
        let options = match seed % 4 {
            0 => Options::default().with_cluster(cluster),
            _ => Options::default()
                .with_cluster(cluster)
                .with_scheduler(Scheduler::Random(seed))
                .with_tile(rng.usize(3..20))
                .with_block(rng.usize(1..9))
                .with_rewrites(rewrites(&mut rng)),
        };
        assert!(equals_interpreter(&folder, seed, 14, &options).is_some());
    }
}

#[test]
fn random_graphs_in_half_their_usual_memory_are_right_or_refused() {
    let (folder, mut fitted) = (Folder::new("tight"), 0);
    for seed in seeds(500..540) {
        let cluster = Some(Cluster::shuffled(1 + seed as usize % 2, 2, seed).unwrap());
        let mut options = Options::default().with_cluster(cluster);
        options.memory = Some(equals_interpreter(&folder, seed, 70, &options).unwrap() / 2);
        let peak = equals_interpreter(&folder, seed, 70, &options);
        assert!(peak <= options.memory, "seed {seed}");
        fitted += usize::from(peak.is_some());
    }
    assert!(fitted >= 10, "only {fitted} fit");
}

#[test]
fn one_plan_serves_other_files() {
    let folder = Folder::new("closure");
    let path = |name: &str| folder.0.join(name);
    let ramp = |name, rows: usize, step: f64| {
        let bytes = (0..2 * rows).flat_map(|i| (step * i as f64).to_ne_bytes()).collect();
        folder.store(name, &Tensor { ty: partita::ArrayType::new(DType::F64, &[rows, 2]), bytes });
    };
    ramp("a", 3, 1.0);
    ramp("b", 3, 2.0);
    ramp("longer", 4, 1.0);
    let centre = |files: &mut Files, []: [_; 0]| {
        let x = files.load(path("a"))?;
        let means = x.mean(&Over::axis(0))?;
        files.save(path("a"), &(&x - &means)?)?;
        Ok([means])
    };
    let cluster = Cluster::simulated(2, 1).unwrap();
    let plan = compile_with_files(centre, [], &crate::spread(cluster)).unwrap();
    let means = |results: partita::Results| results.view::<f64>(0).unwrap().flatten().to_vec();
    assert_eq!(means(plan.call(&[]).unwrap()), [2.0, 3.0]);
    assert_eq!(folder.fetch("a").to_f64(), [-2.0, -2.0, 0.0, 0.0, 2.0, 2.0]);
    assert_eq!(means(plan.call_with_files(&[], &[path("b")], &[path("c")]).unwrap()), [4.0, 6.0]);
    assert_eq!(folder.fetch("c").to_f64(), [-4.0, -4.0, 0.0, 0.0, 4.0, 4.0]);

    for (name, kind) in [("longer", ErrorKind::Argument), ("missing", ErrorKind::File(Some(2)))] {
        let error = plan.call_with_files(&[], &[path(name)], &[path("d")]).unwrap_err();
        assert!(*error.kind() == kind && error.message().contains(name), "{error}");
    }
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 4);
}

#[test]
fn a_load_after_a_save_never_sees_the_older_file() {
    let folder = Folder::new("order");
    let path = |name: &str| folder.0.join(name);
    let ty = partita::ArrayType::new(DType::F64, &[]);
    for name in ["a", "b"] {
        folder.store(name, &Tensor { ty: ty.clone(), bytes: 3_f64.to_ne_bytes().into() });
    }
    std::os::unix::fs::symlink("b", path("link")).unwrap();
    let plan = |saved: &str| {
        let program = |files: &mut Files, []: [_; 0]| {
            let x = files.load(path("a"))?;
            files.save(path(saved), &(&x + &x)?)?;
            Ok([files.load(path("b"))?])
        };
        compile_with_files(program, [], &Options::default()).unwrap()
    };
    assert_eq!(plan("link").call(&[]).unwrap().view::<f64>(0).unwrap().sum(), 6.0);
    let error =
        plan("c").call_with_files(&[], &[path("a"), path("b")], &[path("link")]).unwrap_err();
    assert!(error.message().contains("loaded after it is saved"), "{error}");
}
