//! The search, the exact solver, and what `solve` claims of them.

use std::num::NonZero;
use std::time::Duration;

use partita_sched::{
    Algorithm, Builder, Machine, Network, Options, Problem, Solution, SolveError, TooSlow, heft,
    peft, solve, solve_watched,
};

use crate::samples::{brute_force, heft_paper, peft_paper, random};

fn with(algorithm: Algorithm, steps: Option<u64>) -> Options {
    Options::default().with_algorithm(algorithm).with_steps(steps).with_threads(NonZero::new(1))
}

fn solved(problem: &Problem, options: &Options) -> Solution {
    let solution = solve(problem, options).unwrap();
    assert_eq!(solution.schedule.validate(problem), Ok(()));
    assert_eq!(solution.makespan, solution.schedule.makespan());
    assert!(solution.lower_bound <= solution.makespan);
    solution
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-10 * b
}

fn independent(costs: &[f64]) -> Problem {
    let mut builder = Builder::new(Machine::distinct(["a", "b"]));
    for &cost in costs {
        builder.task("", |_| cost);
    }
    builder.build().unwrap()
}

#[test]
fn the_papers_optima_are_proven() {
    for (problem, optimum) in [(heft_paper(), 73.0), (peft_paper(), 113.0)] {
        for algorithm in [Algorithm::Auto, Algorithm::Exact] {
            let solution = solved(&problem, &with(algorithm, None));
            assert_eq!((solution.makespan, solution.optimal, solution.gap()), (optimum, true, 0.0));
        }
    }
}

#[test]
fn the_exact_solver_equals_brute_force_and_no_claim_is_false() {
    for seed in 0..300 {
        let problem = random(seed, 2 + seed as usize % 7, 2 + seed as usize / 7 % 2);
        let optimum = brute_force(&problem);
        let exact = solved(&problem, &with(Algorithm::Exact, None));
        assert!(exact.optimal && is_close(exact.makespan, optimum), "seed {seed}");
        for &algorithm in Algorithm::ALL {
            let hasty = solved(&problem, &with(algorithm, Some(seed * 4)));
            assert!(hasty.lower_bound <= optimum * (1.0 + 1e-10), "seed {seed}");
            assert!(!hasty.optimal || is_close(hasty.makespan, optimum), "seed {seed}");
        }
    }
}

#[test]
fn optimal_holds_for_differences_that_rounding_hides() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let costs = [3.0, 3.0, 2.0, 2.0, 2.0, 1.0, 1.0, 0.0].map(|cost| cost + rng.f64() * 1e-7);
        let problem = independent(&costs);
        let solution = solved(&problem, &with(Algorithm::Exact, None));
        assert!(solution.optimal && is_close(solution.makespan, brute_force(&problem)));
    }
}

#[test]
fn the_search_improves_on_the_heuristics() {
    let mut ratios = 0.0;
    for seed in 0..12 {
        let problem = random(seed, 120, [3, 5, 11, 19][seed as usize % 4]);
        let listed = heft(&problem).unwrap().makespan().min(peft(&problem).unwrap().makespan());
        let ratio = solved(&problem, &with(Algorithm::Auto, Some(60_000))).makespan / listed;
        assert!(ratio <= 1.0, "seed {seed}");
        ratios += ratio / 12.0;
    }
    assert!(ratios < 0.97, "{ratios}");
}

#[test]
fn steps_give_one_result_on_any_number_of_threads() {
    let problem = random(5, 80, 4);
    let on = |threads| with(Algorithm::Auto, Some(50_000)).with_threads(NonZero::new(threads));
    assert_eq!(solved(&problem, &on(1)), solved(&problem, &on(3)));
}

#[test]
fn auto_is_no_worse_than_one_machine_even_with_no_time() {
    let mut builder = Builder::new(Machine::distinct(["a", "b"]));
    let network = builder.network(Network::uniform(2, 100.0, 1.0));
    let last = builder.task("", |_| 1.0);
    for _ in 0..50 {
        let task = builder.task("", |_| 1.0);
        builder.edge(task, last, 0.0, network);
    }
    let options = Options::default().with_time_limit(Duration::ZERO);
    assert_eq!(solved(&builder.build().unwrap(), &options).makespan, 51.0);
}

#[test]
fn a_watcher_stops_the_work_and_keeps_the_best() {
    let problem = random(5, 300, 6);
    let endless = with(Algorithm::Auto, Some(u64::MAX));
    let solution = solve_watched(&problem, &endless, &mut |_| false).unwrap();
    assert!(solution.makespan <= heft(&problem).unwrap().makespan());
}

#[test]
fn a_missed_limit_says_whether_that_is_proven() {
    let within = |algorithm, limit: f64| {
        let options = with(algorithm, None).with_max_makespan(limit);
        solve(&heft_paper(), &options).map(|solution| solution.makespan)
    };
    let proven =
        |outcome| matches!(outcome, Err(SolveError::TooSlow(TooSlow { proven: true, .. })));
    assert_eq!(within(Algorithm::Auto, 73.0), Ok(73.0));
    assert!(proven(within(Algorithm::Auto, 72.9)));
    assert!(proven(within(Algorithm::Heft, 0.0)));
    assert!(matches!(
        within(Algorithm::Heft, 75.0),
        Err(SolveError::TooSlow(TooSlow { limit: 75.0, best: 80.0, proven: false, .. }))
    ));
    assert!(matches!(within(Algorithm::Auto, f64::NAN), Err(SolveError::Option(_))));
}

#[test]
fn missing_links_are_avoided_or_proven_fatal() {
    let mut fatal = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut builder = Builder::new(Machine::distinct(["a", "b", "c"]));
        let time =
            |rng: &mut fastrand::Rng| [1.0, 2.0, 4.0, f64::INFINITY, f64::INFINITY][rng.usize(..5)];
        for task in 0..6 {
            builder.task("", |machine| if machine == task % 3 { 3.0 } else { time(&mut rng) });
            for _ in 0..task.min(2) {
                builder.edge_with(rng.usize(..task), task, |_, _| time(&mut rng));
            }
        }
        let problem = builder.build().unwrap();
        let optimum = brute_force(&problem);
        if optimum.is_finite() {
            assert_eq!(solved(&problem, &with(Algorithm::Exact, None)).makespan, optimum);
            solved(&problem, &with(Algorithm::Cpop, None));
            solved(&problem, &with(Algorithm::Peft, None));
        } else {
            assert!(heft(&problem).unwrap_err().proven, "seed {seed}");
            fatal += 1;
        }
    }
    assert!((10..190).contains(&fatal), "{fatal}");
}

#[test]
fn empty_and_extreme_problems_are_solved() {
    for costs in [&[][..], &[0.0, 0.0], &[1e-90, 3e-90, 2.5e-90], &[1e90, 1e90, 1e90, 1e-90]] {
        let problem = independent(costs);
        let solution = solved(&problem, &Options::default());
        assert!(solution.optimal && is_close(solution.makespan, brute_force(&problem)));
    }
}
