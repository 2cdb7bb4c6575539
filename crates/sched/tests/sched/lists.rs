//! The list schedulers, the validator and the lower bound.

use partita_sched::{
    Builder, Machine, Network, Schedule, cpop, heft, list_schedule, lower_bound, peft,
};

use crate::samples::{brute_force, heft_paper, peft_paper, random};

#[test]
fn the_heuristics_match_their_papers() {
    assert_eq!(cpop(&heft_paper()).unwrap().makespan(), 86.0);
    assert_eq!(peft(&peft_paper()).unwrap().makespan(), 122.0);
    assert_eq!(heft(&peft_paper()).unwrap().makespan(), 133.0);
    assert_eq!(heft(&heft_paper()).unwrap().makespan(), 80.0);
}

#[test]
fn list_schedules_are_valid_and_above_the_bound() {
    for seed in 0..200 {
        let problem = random(seed, seed as usize * 3, 1 + seed as usize % 7);
        let listed = list_schedule(&problem, &vec![0.0; problem.task_count()]);
        for schedule in [heft(&problem), cpop(&problem), peft(&problem), listed].map(Result::unwrap)
        {
            assert_eq!(schedule.validate(&problem), Ok(()), "seed {seed}");
            assert!(lower_bound(&problem) <= schedule.makespan() * (1.0 + 1e-12), "seed {seed}");
        }
    }
}

#[test]
fn no_bound_exceeds_the_optimum() {
    for seed in 0..400 {
        let problem = random(seed, 1 + seed as usize % 7, 1 + seed as usize % 3);
        assert!(lower_bound(&problem) <= brute_force(&problem) * (1.0 + 1e-12), "seed {seed}");
    }
}

#[test]
fn the_bound_sees_unequal_speeds() {
    let mut builder = Builder::new(Machine::distinct(["fast", "slow"]));
    for _ in 0..40 {
        builder.task("", |machine| [1.0, 3.0][machine]);
    }
    assert!((lower_bound(&builder.build().unwrap()) - 30.0).abs() < 1e-9);
}

#[test]
fn heft_fills_the_time_before_a_release() {
    let mut builder = Builder::new(Machine::distinct(["only"]));
    let late = builder.task("late", |_| 10.0);
    builder.release(late, 5.0);
    let short = builder.task("short", |_| 5.0);
    assert_eq!(heft(&builder.build().unwrap()).unwrap().slots[short].start, 0.0);
}

#[test]
fn machines_at_one_site_share_values_for_free() {
    let machine = |site| Machine { name: String::new(), kind: 0, site };
    let mut builder = Builder::new(vec![machine(0), machine(0), machine(1)]);
    let network = builder.network(Network::uniform(2, 100.0, 1.0));
    let root = builder.task("root", |_| 1.0);
    for _ in 0..4 {
        let leaf = builder.task("leaf", |_| 1.0);
        builder.edge(root, leaf, 1.0, network);
    }
    assert_eq!(heft(&builder.build().unwrap()).unwrap().makespan(), 3.0);
}

#[test]
fn heft_handles_a_large_graph() {
    let problem = random(2, 100_000, 8);
    assert_eq!(heft(&problem).unwrap().validate(&problem), Ok(()));
}

#[test]
fn the_validator_names_each_kind_of_fault() {
    let problem = heft_paper();
    let fault = |corrupt: &dyn Fn(&mut Schedule)| {
        let mut schedule = heft(&problem).unwrap();
        corrupt(&mut schedule);
        schedule.validate(&problem).unwrap_err().to_string()
    };
    let shift = |schedule: &mut Schedule, task: usize, by: f64| {
        schedule.slots[task].start += by;
        schedule.slots[task].end += by;
    };
    assert!(fault(&|s| s.slots.truncate(3)).contains("3 slots for 10 tasks"));
    assert!(fault(&|s| s.slots[0].machine = 3).contains("cannot run"));
    assert!(fault(&|s| s.slots[9].end += 1.0).contains("but takes"));
    assert!(fault(&|s| s.slots[9].start = f64::NAN).contains("but takes"));
    assert!(fault(&|s| shift(s, 0, -1.0)).contains("before its release"));
    assert!(fault(&|s| shift(s, 9, -1.0)).contains("reaches it at"));
    assert!(fault(&|s| shift(s, 4, -1.0)).contains("overlaps"));
}
