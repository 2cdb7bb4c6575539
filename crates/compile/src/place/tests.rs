use std::cell::RefCell;

use partita_base::{ArrayType, DType, Region, Span};
use partita_ir::{Source, SourceId};
use partita_plan::{
    Access, ArrayId, ArrayInfo, Boundary, Dependencies, Dependency, Link, Location, Mode, Owner,
    Role, Task, TaskGraph, TaskId, Topology, Work,
};

use crate::{CompileError, Compiled, Options, Scheduler, compile_tasks};

const WAKE: f64 = 50e-6;

fn lasting(seconds: f64) -> Work {
    Work { fixed_seconds: seconds, ..Work::default() }
}

fn access(array: usize, mode: Mode, start: usize, end: usize) -> Access {
    let region = [Span::new(start, end)].into_iter().collect();
    Access { array: ArrayId::new(array), region, mode }
}

fn task(accesses: Vec<Access>, work: Work, owner: Owner) -> Task {
    Task {
        accesses,
        body: Vec::new(),
        scratch_bytes: 0,
        work,
        operations: ["smooth".to_owned()].into(),
        source: SourceId(0),
        owner,
        ranks: None,
        width: 1,
        message: None,
        exchange: None,
        on_device: None,
    }
}

/// `steps` sweeps over a vector of f64 in `tiles` tiles, each reading `halo` beyond its own.
fn sweeps(len: usize, tiles: usize, steps: usize, halo: usize, work: Work) -> TaskGraph {
    let role = |array| match array {
        0 => Role::Input(0),
        _ if array == steps => Role::Output(0),
        _ => Role::Temporary,
    };
    let ty = ArrayType::new(DType::F64, &[len]);
    let array = |array| ArrayInfo { ty: ty.clone(), role: role(array), source: SourceId(0) };
    let tile = |step: usize, tile: usize| {
        let (start, end) = (len * tile / tiles, len * (tile + 1) / tiles);
        let read = access(step, Mode::Read, start.saturating_sub(halo), len.min(end + halo));
        let write = access(step + 1, Mode::Write, start, end);
        task(vec![read, write], work, Owner { part: tile, parts: tiles })
    };
    TaskGraph {
        arrays: (0..=steps).map(array).collect(),
        kernels: Vec::new(),
        exchanges: Vec::new(),
        tasks: (0..steps * tiles).map(|i| tile(i / tiles, i % tiles)).collect(),
        sources: vec![Source { file: "model.py".into(), line: 7 }],
        inputs: vec![ArrayId(0)],
        outputs: vec![ArrayId::new(steps)],
    }
}

/// A cluster on which tasks cost nothing to start.
fn cluster(ranks: usize, cores: usize) -> Topology {
    let mut topology = Topology::uniform(ranks, cores);
    for rank in &mut topology.ranks {
        (rank.speed.task_seconds, rank.speed.wake_seconds) = (0.0, WAKE);
    }
    topology.local_link = Link { latency: 1e-3, bandwidth: 8e6 };
    topology
}

fn boundary(replicated: bool, outputs: Location) -> Boundary {
    Boundary::new(vec![if replicated { Location::All } else { Location::Rank(0) }], vec![outputs])
}

fn plan_with(graph: &TaskGraph, topology: &Topology, scheduler: Scheduler) -> Compiled {
    let options = Options { scheduler, ..Options::default() };
    compile_tasks(graph, topology, &boundary(true, Location::Rank(0)), &options).unwrap()
}

fn plan(graph: &TaskGraph, topology: &Topology) -> Compiled {
    plan_with(graph, topology, Scheduler::Auto)
}

fn ranks_of(compiled: &Compiled) -> Vec<usize> {
    compiled.placement().slots.iter().map(|slot| slot.machine.rank).collect()
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-6 * expected, "{actual} is not {expected}");
}

#[test]
fn cores_share_independent_tasks() {
    let compiled = plan(&sweeps(800, 8, 1, 0, lasting(1.0)), &cluster(1, 4));
    assert_close(compiled.makespan(), 2.0 + WAKE);
    assert_close(compiled.lower_bound(), 2.0);
    assert_eq!(
        compiled.explain().lines().filter(|line| !line.starts_with("Memory")).collect::<Vec<_>>(),
        [
            "Time        2.00 s predicted; the lower bound for these tasks is 2.00 s",
            "Machines    8 tasks on 4 of 4 cores, placed in program order",
            "Traffic     no messages",
            "Bottleneck  arithmetic, 100% of the time",
            "Remedy      more or faster cores",
            "Costliest   100% model.py:7 (smooth)",
        ]
    );
}

#[test]
fn a_small_program_stays_on_one_core_and_says_why() {
    let compiled = plan(&sweeps(800, 8, 1, 0, lasting(1e-6)), &cluster(16, 4));
    assert_close(compiled.makespan(), 8e-6);
    assert_eq!((compiled.plan().programs[0].cores, compiled.bytes_sent()), (1, 0));
    assert!(
        compiled.explain().contains("stays on one core: the best plan on more would take 52.0 µs")
    );
}

#[test]
fn cores_share_the_memory_bandwidth() {
    let mut topology = cluster(1, 4);
    topology.ranks[0].speed.memory_bandwidth = 1e9;
    topology.ranks[0].memory_bandwidth = 2e9;
    let time = |memory_bytes, fixed_seconds| {
        let work = Work { memory_bytes, fixed_seconds, ..Work::default() };
        plan(&sweeps(400, 4, 1, 0, work), &topology)
    };
    assert_close(time(1e9, 0.0).makespan(), 2.0 + WAKE);
    assert_close(time(1e9, 0.0).lower_bound(), 2.0);
    assert!(time(1e9, 0.0).explain().contains("memory bandwidth, 100%"));
    assert_close(time(1e9, 0.5).makespan(), 2.0 + WAKE);
    assert_close(time(1e9, 3.0).makespan(), 4.0 + WAKE);
}

#[test]
fn messages_into_one_rank_queue_on_its_link() {
    let graph = sweeps(4_000_000, 4, 1, 0, lasting(1.0));
    let compiled = plan_with(&graph, &cluster(4, 1), Scheduler::RoundRobin);
    assert_eq!(ranks_of(&compiled), [0, 1, 2, 3]);
    assert_eq!(compiled.bytes_sent(), 24_000_000);
    assert_close(compiled.makespan(), 1.0 + 3.0 + 1e-3);
    assert!(compiled.explain().contains("messages between ranks, 75%"));
}

#[test]
fn ranks_of_one_host_share_its_network_link() {
    let mut topology = cluster(4, 1);
    topology.network_link = Link { latency: 0.0, bandwidth: 8e6 };
    topology.local_link = Link { latency: 0.0, bandwidth: f64::INFINITY };
    topology.ranks[2..].iter_mut().for_each(|rank| rank.host = "other".into());
    let graph = sweeps(4_000_000, 4, 1, 0, lasting(1.0));
    assert_close(plan_with(&graph, &topology, Scheduler::RoundRobin).makespan(), 3.0);
}

#[test]
fn the_boundary_decides_whether_a_second_rank_pays() {
    // Half the vector takes 1 s to compute and 0.75 s to send.
    let graph = sweeps(1_500_000, 2, 1, 0, lasting(1.0));
    let plan = |replicated| {
        let boundary = boundary(replicated, Location::Rank(0));
        compile_tasks(&graph, &cluster(2, 1), &boundary, &Options::default()).unwrap()
    };
    assert_close(plan(true).makespan(), 1.751);
    assert_close(plan(false).makespan(), 2.0);
    assert_eq!(ranks_of(&plan(false)), [0, 0]);
}

#[test]
fn a_stencil_gets_one_block_for_each_rank() {
    let compiled = plan(&sweeps(1200, 12, 20, 1, lasting(1e-2)), &cluster(3, 1));
    let blocks: Vec<_> = (0..240).map(|task| task % 12 / 4).collect();
    assert_eq!(ranks_of(&compiled), blocks);
    assert!(compiled.makespan() < 1.02 * compiled.lower_bound());
}

#[test]
fn the_critical_path_goes_first_when_that_is_faster() {
    let mut graph = sweeps(300, 3, 1, 0, lasting(1.0));
    graph.tasks[2].work = lasting(2.0);
    assert_close(plan(&graph, &cluster(1, 2)).makespan(), 2.0 + WAKE);
}

#[test]
fn more_ranks_are_never_predicted_slower() {
    for seconds in [1e-5, 1e-3, 1e-2] {
        let graph = sweeps(16_000, 16, 4, 200, lasting(seconds));
        let times = [1, 2, 4, 8, 11].map(|ranks| plan(&graph, &cluster(ranks, 2)).makespan());
        assert!(times.is_sorted_by(|fewer, more| more <= fewer), "{times:?}");
    }
}

#[test]
fn every_scheduler_keeps_a_task_to_its_ranks() {
    let mut graph = sweeps(800, 8, 2, 1, lasting(1e-6));
    graph.tasks[3].ranks = Some(vec![4]);
    for scheduler in ["auto", "heft", "peft", "cpop", "exact", "round-robin", "random:3"]
        .map(|name| name.parse().unwrap())
    {
        assert_eq!(ranks_of(&plan_with(&graph, &cluster(5, 2), scheduler))[3], 4);
    }
    let ends = boundary(true, Location::All);
    let error = compile_tasks(&graph, &cluster(4, 2), &ends, &Options::default()).unwrap_err();
    assert_eq!(error.to_string(), "no rank of the cluster can run smooth at model.py:7");
}

#[test]
fn scopes_that_cannot_win_are_not_tiled() {
    let asked = RefCell::new(Vec::new());
    let tile = |tiling: &crate::tile::Tiling| {
        asked.borrow_mut().push(tiling.machines);
        Ok(sweeps(64, 64, 1, 0, lasting(1.0)))
    };
    super::plan(
        &tile,
        &cluster(8, 4),
        &boundary(true, Location::Rank(0)),
        &Options::default(),
        false,
    )
    .unwrap();
    assert_eq!(*asked.borrow(), [32, 16]);
}

#[test]
fn a_graph_without_tasks_takes_no_time() {
    let ends = Boundary::default();
    let compiled = compile_tasks(&TaskGraph::default(), &cluster(2, 2), &ends, &Options::default());
    assert_eq!(compiled.as_ref().unwrap().makespan(), 0.0);
    assert!(!compiled.unwrap().explain().contains("NaN"));
}

#[test]
fn bad_options_and_clusters_are_named() {
    let graph = sweeps(8, 2, 1, 0, lasting(1.0));
    let refusal = |topology: &Topology, tile| {
        let options = Options { tile, ..Options::default() };
        compile_tasks(&graph, topology, &boundary(true, Location::All), &options)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(refusal(&cluster(1, 1), Some(0)), "tile must be at least 1");
    assert_eq!(refusal(&cluster(0, 1), None), "a cluster needs at least one rank");
    assert_eq!(refusal(&cluster(1, 0), None), "rank 0: cores must be above zero, not 0");
    let error: CompileError = "fastest".parse::<Scheduler>().unwrap_err();
    assert!(error.to_string().starts_with("scheduler must be one of \"auto\", \"heft\""));
    assert_eq!("random:7".parse::<Scheduler>().unwrap(), Scheduler::Random(7));
}

/// A sweep, then tasks that read and change random stretches of its result.
fn tangle(seed: u64) -> TaskGraph {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut graph = sweeps(40, 5, 1, 1, lasting(1e-3));
    for _ in 0..25 {
        let accesses = (0..random.usize(1..4)).map(|_| {
            let start = random.usize(..40);
            let mode = [Mode::Read, Mode::Read, Mode::Write, Mode::Update][random.usize(..4)];
            access(1, mode, start, 40.min(start + random.usize(1..12)))
        });
        let accesses = accesses.collect();
        graph.tasks.push(task(
            accesses,
            lasting(random.f64() * 1e-2),
            Owner { part: random.usize(..1 << 20), parts: 1 << 20 },
        ));
    }
    graph
}

#[test]
fn dependencies_order_every_conflict_and_carry_each_element_once() {
    for seed in 0..50 {
        let graph = tangle(seed);
        let dependencies = Dependencies::new(&graph);
        let mut writers = [None; 40];
        let mut ancestors: Vec<u64> = Vec::new();
        for (index, task) in graph.tasks.iter().enumerate() {
            let own = dependencies.of(TaskId::new(index));
            let direct = own.iter().filter_map(Dependency::task).map(TaskId::index);
            ancestors.push(direct.fold(0, |all, other| all | 1 << other | ancestors[other]));
            for (earlier, other) in graph.tasks[..index].iter().enumerate() {
                let clash = |a: &Access, b: &Access| {
                    a.array == b.array
                        && a.region.overlaps(&b.region)
                        && (a.mode.writes() || b.mode.writes())
                };
                let conflict =
                    task.accesses.iter().any(|a| other.accesses.iter().any(|b| clash(a, b)));
                assert!(!conflict || ancestors[index] >> earlier & 1 == 1, "seed {seed}");
            }
            for (element, last_writer) in writers.iter_mut().enumerate() {
                let point: Region = [Span::new(element, element + 1)].into_iter().collect();
                let here =
                    || task.accesses.iter().filter(|a| a.array.0 == 1 && a.region.overlaps(&point));
                let carries =
                    |d: &&Dependency| d.data().is_some_and(|(a, r)| a.0 == 1 && r.overlaps(&point));
                let found: Vec<_> = own.iter().filter(carries).map(Dependency::task).collect();
                let reads = here().any(|access| access.mode.reads());
                assert_eq!(
                    found,
                    if reads { vec![*last_writer] } else { Vec::new() },
                    "seed {seed}"
                );
                if here().any(|access| access.mode.writes()) {
                    *last_writer = Some(TaskId::new(index));
                }
            }
        }
    }
}

#[test]
fn simulated_runs_respect_dependencies_cores_and_the_bound() {
    for seed in 0..60 {
        let graph = tangle(seed);
        let dependencies = Dependencies::new(&graph);
        let topology = cluster(1 + seed as usize % 5, 1 + seed as usize % 3);
        let ends = boundary(
            seed % 2 == 0,
            [Location::All, Location::Rank(0)][seed as usize / 2 % 2].clone(),
        );
        for scheduler in
            [Scheduler::Auto, Scheduler::Heft, Scheduler::RoundRobin, Scheduler::Random(seed)]
        {
            let options = Options { scheduler, ..Options::default() };
            let compiled = compile_tasks(&graph, &topology, &ends, &options).unwrap();
            let (slots, makespan) = (&compiled.placement().slots, compiled.makespan());
            for (index, slot) in slots.iter().enumerate() {
                assert_close(slot.end - slot.start, graph.tasks[index].work.fixed_seconds);
                for dependency in dependencies.of(TaskId::new(index)) {
                    if let Dependency::Data { writer, .. } = dependency {
                        assert!(slots[writer.index()].end <= slot.start);
                    }
                }
                let same_core = slots[..index].iter().filter(|other| other.machine == slot.machine);
                assert!(same_core.into_iter().all(|o| o.end <= slot.start || slot.end <= o.start));
            }
            let spent = compiled.forecast.critical;
            assert_close(
                spent.arithmetic + spent.memory + spent.messages + spent.overhead,
                makespan,
            );
        }
    }
}

#[test]
fn a_stored_plan_is_checked_again_when_read() {
    let graph = sweeps(800, 8, 2, 1, lasting(1.0));
    let compiled = plan(&graph, &cluster(2, 2));
    let read = |plan| {
        let bytes = postcard::to_stdvec(&(plan, &compiled.forecast)).unwrap();
        postcard::from_bytes::<Compiled>(&bytes)
    };
    assert_eq!(read(compiled.plan().clone()).unwrap().explain(), compiled.explain());
    let mut unordered = compiled.plan().clone();
    unordered.programs[0].instructions.iter_mut().for_each(|instruction| instruction.after.clear());
    assert!(read(unordered).is_err());
}

#[test]
fn search_beats_the_list_schedulers_when_the_run_is_long_enough_to_repay_it() {
    let mut graph = sweeps(500, 5, 1, 0, lasting(2.0));
    graph.tasks[..2].iter_mut().for_each(|task| task.work = lasting(3.0));
    let time = |scheduler| plan_with(&graph, &cluster(1, 2), scheduler).makespan() - WAKE;
    assert_close(time(Scheduler::Heft), 7.0);
    assert_close(time(Scheduler::Auto), 6.0);
    assert_close(time(Scheduler::Exact), 6.0);
}
