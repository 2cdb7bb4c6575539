//! Task graphs over small integer matrices, and ranks to run them on.

use std::sync::Arc;

use partita_base::{ArrayType, DType, IndexMap, Kernel, MapProgram, Region};
use partita_comm::Communicator;
use partita_compile::{Options, Scheduler, compile_tasks};
use partita_ir::{Source, SourceId};
use partita_plan::{
    Access, ArrayId, ArrayInfo, Boundary, KernelId, Location, Loop, Mode, Operand, Role, Step,
    Task, TaskGraph, Topology, Work,
};
use partita_runtime::{Call, Executable, Executor, Finished, RunError};

pub const SHAPE: [usize; 2] = [6, 8];
pub const INPUT: ArrayId = ArrayId(0);
pub const OUTPUT: ArrayId = ArrayId(1);

pub fn input() -> Vec<i64> {
    (0..48).map(|i| i * i - 100).collect()
}

/// An input, an output and some temporaries, with no task yet.
pub fn graph(temporaries: usize) -> TaskGraph {
    let roles =
        [Role::Input(0), Role::Output(0)].into_iter().chain(vec![Role::Temporary; temporaries]);
    let array =
        |role| ArrayInfo { ty: ArrayType::new(DType::I64, &SHAPE), role, source: SourceId(0) };
    TaskGraph {
        arrays: roles.map(array).collect(),
        sources: vec![Source { file: "model.py".into(), line: 7 }],
        inputs: vec![INPUT],
        outputs: vec![OUTPUT],
        ..TaskGraph::default()
    }
}

pub fn step(graph: &mut TaskGraph, kernel: Kernel, operands: Vec<Operand>) -> Step {
    graph.kernels.push(kernel);
    Step { kernel: KernelId::new(graph.kernels.len() - 1), operands, source: SourceId(0) }
}

pub fn push_task(graph: &mut TaskGraph, accesses: Vec<Access>, body: Loop) {
    graph.tasks.push(Task {
        accesses,
        body: vec![body],
        scratch_bytes: 64,
        work: Work { fixed_seconds: 1e-3, ..Work::default() },
        operations: ["test".to_owned()].into(),
        source: SourceId(0),
        owner: Default::default(),
        ranks: None,
        width: 1,
        message: None,
        exchange: None,
        on_device: None,
    });
}

/// A task that gives `kernel` one box of `from` to read and the same box of `to` to write.
pub fn push_unary(
    graph: &mut TaskGraph,
    kernel: Kernel,
    from: ArrayId,
    to: ArrayId,
    region: &Region,
) {
    let access = |array, mode| Access { array, region: region.clone(), mode };
    let operand = |access| Operand::Array {
        access,
        view: IndexMap::window(region),
        advance: Default::default(),
    };
    let steps = vec![step(graph, kernel, vec![operand(0), operand(1)])];
    push_task(
        graph,
        vec![access(from, Mode::Read), access(to, Mode::Write)],
        Loop { count: 1, steps },
    );
}

pub fn push_copy(graph: &mut TaskGraph, from: ArrayId, to: ArrayId) {
    let copy = Kernel::Map(MapProgram::copy(DType::I64, None));
    push_unary(graph, copy, from, to, &Region::whole(&SHAPE));
}

/// A graph placed at random, with an executor for each rank.
pub struct Job {
    pub executables: Vec<Arc<Executable>>,
    pub executors: Vec<Executor>,
    pub communicators: Vec<Communicator>,
    pub planned_bytes: usize,
}

impl Job {
    pub fn new(graph: &TaskGraph, ranks: usize, cores: usize, seed: u64) -> Job {
        let boundary = Boundary::new(
            vec![if seed.is_multiple_of(2) { Location::All } else { Location::Rank(0) }],
            vec![Location::All],
        );
        let options = Options { scheduler: Scheduler::Random(seed), ..Options::default() };
        let topology = Topology::uniform(ranks, cores);
        let compiled = compile_tasks(graph, &topology, &boundary, &options).unwrap();
        let bind = |rank| Arc::new(Executable::new(compiled.checked(), rank).unwrap());
        Job {
            executables: (0..ranks).map(bind).collect(),
            executors: (0..ranks).map(|_| Executor::default()).collect(),
            communicators: Communicator::shuffled_threads(ranks, seed).unwrap(),
            planned_bytes: compiled.bytes_sent(),
        }
    }

    /// Runs every rank on [`input`].
    pub fn run(&mut self, call: Call) -> Vec<Result<Finished, RunError>> {
        let input = input();
        let inputs = &[Some(partita_runtime::as_bytes(&input))];
        let ranks = self.executors.iter_mut().zip(&self.executables).zip(&self.communicators);
        std::thread::scope(|scope| {
            let threads = ranks.map(|((executor, executable), communicator)| {
                let call = Call { inputs, communicator: Some(communicator), ..call };
                scope.spawn(move || executor.reserve(executable, call)?.run())
            });
            threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
}

pub fn output(finished: &Result<Finished, RunError>) -> &[i64] {
    finished.as_ref().unwrap().outputs[0].as_ref().unwrap().as_slice().unwrap()
}
