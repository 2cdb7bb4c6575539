//! Boxes that many ranks need.

use fastrand::Rng;
use partita_plan::{Action, Gather, Location, ModelCosts, Plan, Team, check, simulate};

use super::random::{damage, random_crowded_plan};
use super::{Builder, machine, read, write};

fn gathers(plan: &mut Plan) -> impl Iterator<Item = &mut Gather> {
    let instructions = plan.programs.iter_mut().flat_map(|program| &mut program.instructions);
    instructions.filter_map(|instruction| match &mut instruction.action {
        Action::StartGather(gather) => Some(&mut **gather),
        _ => None,
    })
}

/// Each rank writes a part of a result that all get.
fn for_all(hosts: usize, each: usize) -> Plan {
    let mut builder = Builder::new(hosts * each, 1);
    let out = builder.output(&[hosts * each * 100], Location::All);
    for rank in 0..hosts * each {
        builder.topology.ranks[rank].host = format!("n{}", rank / each);
        builder.task((rank, 0), 0, vec![write(out, &[(100 * rank, 100 * rank + 100)])]);
    }
    builder.plan()
}

/// The elements that go from host to host.
fn between_hosts(plan: &Plan) -> usize {
    let sent_by = |(rank, program): (usize, &partita_plan::Program)| -> usize {
        let host = |rank: usize| &plan.topology.ranks[rank].host;
        let sent = |action: &Action| match action {
            Action::StartSend(it) if host(it.peer) != host(rank) => it.region.elements(),
            _ => 0,
        };
        program.spelled_out(&plan.graph, rank).instructions.iter().map(|it| sent(&it.action)).sum()
    };
    plan.programs.iter().enumerate().map(sent_by).sum()
}

#[test]
fn a_result_for_all_takes_few_messages_and_comes_to_each_host_once() {
    let plan = check(for_all(128, 8)).unwrap().plan().clone();
    assert!(plan.programs.iter().all(|program| program.instructions.len() <= 9));
    let (graph, topology) = (&plan.graph, &plan.topology);
    let costs = ModelCosts { graph, topology };
    let run = simulate(graph, topology, &plan.boundary, &plan.programs, &costs).unwrap();
    assert!(run.messages <= 1024 * 2 * 10, "{} messages", run.messages);
    assert!(between_hosts(&plan) <= 128 * 1024 * 100);
}

#[test]
fn a_box_with_gaps_comes_to_each_host_once_too() {
    let mut builder = Builder::new(12, 1);
    let given = builder.input(&[4, 4], false);
    for rank in 0..12 {
        builder.topology.ranks[rank].host = format!("n{}", rank % 3);
        builder.task((rank, 0), 0, vec![read(given, &[(0, 4), (1, 3)])]);
    }
    assert_eq!(between_hosts(builder.checked().plan()), 2 * 8);
}

#[test]
fn a_gather_whose_members_differ_is_refused() {
    type Change = fn(&mut Gather);
    let changes: [(Change, &str); 6] = [
        (|it| it.givers -= 1, "gathers something else"),
        (|it| it.region[0].end -= 1, "gathers something else"),
        (|it| it.tag -= 2, "a member leaves out"),
        (|it| it.givers = 9, "more than members"),
        (|it| it.team = Team::of(1..8), "no team of this rank"),
        (|it| it.team = Team::of(0..9), "no team of this rank"),
    ];
    for (change, words) in changes {
        let mut plan = for_all(8, 1);
        change(gathers(&mut plan).next().unwrap());
        let error = check(plan).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_gather_of_bands_that_its_givers_lack_is_refused() {
    let mut plan = for_all(8, 1);
    gathers(&mut plan).for_each(|it| it.givers = 7);
    assert!(check(plan).unwrap_err().to_string().contains("does not end with the final values"));
}

#[test]
fn random_plans_with_gathers_pass_the_checker_and_run_right() {
    let mut count = 0;
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let mut plan = random_crowded_plan(rng);
        check(plan.clone()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        if gathers(&mut plan).next().is_some() {
            count += 1;
            (count % 4 == 0).then(|| machine::run(&plan, rng));
        }
    }
    assert!(count > 200, "only {count} had gathers");
}

#[test]
fn damaged_gathers_are_refused_or_run_right() {
    let mut builder = Builder::new(8, 1);
    let out = builder.output(&[8], Location::All);
    for rank in 0..8 {
        builder.topology.ranks[rank].host = format!("n{}", rank / 2);
        builder.task((rank, 0), 0, vec![write(out, &[(rank, rank + 1)])]);
    }
    let (plan, rng, mut refused) = (builder.plan(), &mut Rng::with_seed(0), 0);
    for _ in 0..7000 {
        match damage(&plan, rng).map(check) {
            Some(Ok(it)) if it.plan().programs != plan.programs => machine::run(it.plan(), rng),
            other => refused += usize::from(other.is_some_and(|it| it.is_err())),
        }
    }
    assert!(refused > 1000, "{refused} refused");
}
