//! Problems to test with, and a search of all their schedules.

use fastrand::Rng;
use partita_sched::{Builder, Machine, Network, Problem, Slot};

/// Tasks that count from 1 on three machines, where an edge's size is its transfer time.
fn from_paper(costs: &[[u8; 3]], edges: &[(usize, usize, u8)]) -> Problem {
    let mut builder = Builder::new(Machine::distinct(["p1", "p2", "p3"]));
    let network = builder.network(Network::uniform(3, 0.0, 1.0));
    for (index, row) in costs.iter().enumerate() {
        builder.task(format!("n{}", index + 1), |machine| row[machine].into());
    }
    for &(from, to, size) in edges {
        builder.edge(from - 1, to - 1, size.into(), network);
    }
    builder.build().unwrap()
}

/// The worked example of Topcuoglu, Hariri and Wu (2002).
#[rustfmt::skip]
pub fn heft_paper() -> Problem {
    from_paper(
        &[[14, 16, 9], [13, 19, 18], [11, 13, 19], [13, 8, 17], [12, 13, 10],
          [13, 16, 9], [7, 15, 11], [5, 11, 14], [18, 12, 20], [21, 7, 16]],
        &[(1, 2, 18), (1, 3, 12), (1, 4, 9), (1, 5, 11), (1, 6, 14), (2, 8, 19), (2, 9, 16),
          (3, 7, 23), (4, 8, 27), (4, 9, 23), (5, 9, 13), (6, 8, 15), (7, 10, 17), (8, 10, 11),
          (9, 10, 13)],
    )
}

/// The worked example of Arabnejad and Barbosa (2014).
#[rustfmt::skip]
pub fn peft_paper() -> Problem {
    from_paper(
        &[[22, 21, 36], [22, 18, 18], [32, 27, 43], [7, 10, 4], [29, 27, 35],
          [26, 17, 24], [14, 25, 30], [29, 23, 36], [15, 21, 8], [13, 16, 33]],
        &[(1, 2, 17), (1, 3, 31), (1, 4, 29), (1, 5, 13), (1, 6, 7), (2, 8, 3), (2, 9, 30),
          (3, 7, 16), (4, 8, 11), (4, 9, 7), (5, 9, 57), (6, 8, 5), (7, 10, 9), (8, 10, 42),
          (9, 10, 7)],
    )
}

/// A problem with every feature: shared kinds and sites, forbidden machines, tasks that take no
/// time, release times and unequal links. Even seeds give whole numbers.
pub fn random(seed: u64, tasks: usize, machines: usize) -> Problem {
    let rng = &mut Rng::with_seed(seed);
    let number = |rng: &mut Rng, most: f64| match seed % 2 {
        0 => (rng.f64() * most).round(),
        _ => rng.f64() * most,
    };
    let (kinds, sites) = (rng.usize(1..=machines), rng.usize(1..=machines).max(machines - 1));
    let machine = |i| Machine { name: format!("m{i}"), kind: i % kinds, site: i % sites };
    let mut builder = Builder::new((0..machines).map(machine).collect());
    let network = match rng.bool() {
        true => Network::uniform(sites, number(rng, 2.0), 1.0),
        false => Network::from_fn(sites, |_, _| (number(rng, 3.0), [0.5, 1.0][rng.usize(..2)])),
    };
    let network = builder.network(network);
    let (heaviest, density) = ([1.0, 8.0, 30.0][rng.usize(..3)], rng.usize(1..4));
    for task in 0..tasks {
        let (home, instant) = (rng.usize(..kinds), rng.u8(..8) == 0);
        builder.task(format!("t{task}"), |kind| match kind != home && rng.u8(..6) == 0 {
            true => f64::INFINITY,
            false if instant => 0.0,
            false => 1.0 + number(rng, 12.0),
        });
        if rng.u8(..6) == 0 {
            builder.release(task, number(rng, 20.0));
        }
        for _ in 0..rng.usize(..=density.min(task)) {
            let from = rng.usize(task.saturating_sub(20)..task);
            builder.edge(from, task, number(rng, heaviest), network);
        }
    }
    builder.build().unwrap()
}

/// The least makespan over every order of the tasks and every choice of machines.
pub fn brute_force(problem: &Problem) -> f64 {
    fn extend(problem: &Problem, slots: &mut [Option<Slot>], last_start: f64, best: &mut f64) {
        let placed = || slots.iter().flatten();
        let makespan = placed().map(|slot| slot.end).fold(0.0, f64::max);
        if makespan >= *best {
            return;
        }
        if placed().count() == slots.len() {
            *best = makespan;
        }
        for task in 0..slots.len() {
            let inputs = problem.inputs(task);
            if slots[task].is_some() || inputs.iter().any(|edge| slots[edge.task()].is_none()) {
                continue;
            }
            for machine in 0..problem.machines().len() {
                let arrivals = inputs.iter().map(|edge| {
                    let source = slots[edge.task()].unwrap();
                    source.end + problem.transfer(edge, source.machine, machine)
                });
                let busy = slots.iter().flatten().filter(|slot| slot.machine == machine);
                let waits = arrivals.chain(busy.map(|slot| slot.end));
                let start = waits.fold(problem.release(task), f64::max);
                // Every schedule can be built in the order of its starts.
                if start >= last_start {
                    let end = start + problem.cost(task, machine);
                    slots[task] = Some(Slot { machine, start, end });
                    extend(problem, slots, start, best);
                    slots[task] = None;
                }
            }
        }
    }
    let mut best = f64::INFINITY;
    extend(problem, &mut vec![None; problem.task_count()], 0.0, &mut best);
    best
}
