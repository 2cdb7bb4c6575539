//! Hand-placed messages and ordering rules.

use partita::ndarray::{Array1, array};
use partita::order::{Kind, Listing, Rule};
use partita::{Argument, Array, Cluster, ErrorKind, Options, Over, Plan, Rewrites};
use partita_plan::{Action, CheckError, Message, check};

type Traced = partita::array::Result<Vec<Array>>;

fn input() -> Array1<f64> {
    array![1.0, 2.0, 3.0]
}

fn plan(cluster: Cluster, function: impl FnOnce(Array) -> Traced) -> Plan {
    let options = Options::default().with_cluster(cluster);
    partita::spmd(|[x]| function(x), [input().spec()], &options).unwrap()
}

fn ask(x: Array) -> Traced {
    (&x + 1.0)?.send(1, 11)?;
    Ok(vec![x.tracer().recv(input().spec(), 1, 12)?])
}

fn answer(x: Array, tag: u32) -> Traced {
    (x.tracer().recv(input().spec(), 0, tag)? * 2.0)?.send(0, 12)?;
    Ok(Vec::new())
}

fn there_and_back(tag: u32) -> Vec<partita::Result<partita::Results>> {
    let body = |end: Cluster| {
        let rank = end.rank();
        plan(end, |x| if rank == 0 { ask(x) } else { answer(x, tag) }).call(&[&input()])
    };
    Cluster::simulated(2, 1).unwrap().run(body).unwrap()
}

#[test]
fn a_value_goes_there_and_back() {
    let results = there_and_back(11).remove(0).unwrap();
    assert_eq!(results.view::<f64>(0).unwrap(), array![4.0, 6.0, 8.0].into_dyn());
}

#[test]
fn every_rank_is_told_both_lines_of_a_mismatch() {
    for result in there_and_back(10) {
        let error = result.unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Message);
        assert!(
            ["spmd.rs:20", "spmd.rs:25"].iter().all(|line| error.message().contains(line)),
            "{error}"
        );
    }
}

#[test]
fn rules_order_a_shared_plan() {
    let order = vec![Rule::comparator(|a, b| a.text.cmp(&b.text))];
    let options = crate::spread(Cluster::shuffled(3, 2, 7).unwrap()).with_order(order);
    let [a, b, _] = crate::system();
    let plan = partita::compile(crate::solve, [a.spec(), b.spec()], &options).unwrap();
    crate::assert_solved(&plan.call(&[&a, &b]).unwrap());
    for listing in (0..3).map(|rank| Listing::of(plan.compiled().plan(), rank)) {
        assert!(listing.instructions.iter().any(|step| step.kind == Kind::Wait));
        for pair in listing.instructions.windows(2) {
            assert!(
                pair[0].text <= pair[1].text || listing.depends(pair[1].position, pair[0].position)
            );
        }
    }
}

/// Sums eight shifted copies of a long array. The rules would make them all before any is summed.
fn sums_within(memory: Option<usize>, order: &[Rule], cluster: &Cluster) -> Plan {
    let sums = |[x]: [Array; 1]| {
        let mut total = x.sum(&Over::all())?;
        for shift in 1..=8 {
            total = (&total + &(&x + f64::from(shift))?.sum(&Over::all())?)?;
        }
        Ok([total])
    };
    let (cluster, order, x) = (Some(cluster.clone()), order.to_vec(), Array1::<f64>::ones(10_000));
    let options = Options::default()
        .with_cluster(cluster)
        .with_order(order)
        .with_memory(memory)
        .with_rewrites(Rewrites::None);
    let plan = partita::compile(sums, [x.spec()], &options).unwrap();
    assert_eq!(plan.call(&[&x]).unwrap().view::<f64>(0).unwrap().sum(), 450_000.0);
    plan
}

#[test]
fn rules_give_way_to_the_budget_only_as_far_as_they_must() {
    let sums_last = [Rule::key(|step| step.operations.iter().any(|name| name == "sum"))];
    let peak = |plan: &Plan| plan.peak_memory().into_iter().max().unwrap();
    let tasks = |plan: &Plan| plan.compiled().plan().graph.tasks.len();
    let one_core = Cluster::local(Some(1)).unwrap();
    let [lean, wanted] =
        [&[][..], &sums_last].map(|order| peak(&sums_within(None, order, &one_core)));
    assert!(wanted > 7 * lean);
    assert_eq!(peak(&sums_within(Some(wanted), &sums_last, &one_core)), wanted);
    assert!(peak(&sums_within(Some(wanted - 1), &sums_last, &one_core)) > 2 * lean);

    for cluster in [one_core, Cluster::shuffled(2, 2, 1).unwrap()] {
        for budget in [wanted / 2, lean, lean / 8] {
            let [usual, ordered] =
                [&[][..], &sums_last].map(|order| sums_within(Some(budget), order, &cluster));
            assert!(peak(&ordered) <= budget);
            assert_eq!(tasks(&ordered), tasks(&usual), "the rules changed the tiles");
        }
    }
}

#[test]
fn the_built_in_rules_give_way_to_the_budget() {
    // They put what the sends need first, so each copy would live until the maxima are taken.
    let function = |[x]: [Array; 1]| {
        let mut results = Vec::new();
        for tag in 0..8 {
            let shifted = (&x + f64::from(tag))?;
            let sum = shifted.sum(&Over::all())?;
            sum.send(0, tag)?;
            results.extend([
                shifted.max(&Over::all())?,
                x.tracer().recv(partita::ndarray::arr0(0.0).spec(), 0, tag)?,
            ]);
        }
        Ok(results)
    };
    let peak = |memory| {
        let (cluster, x) = (Some(Cluster::local(Some(1)).unwrap()), Array1::<f64>::ones(10_000));
        let options = Options::default()
            .with_cluster(cluster)
            .with_memory(memory)
            .with_rewrites(Rewrites::None);
        let plan = partita::spmd(function, [x.spec()], &options).unwrap();
        let results = plan.call(&[&x]).unwrap();
        assert_eq!([14, 15].map(|i| results.view::<f64>(i).unwrap().sum()), [8.0, 80_000.0]);
        plan.peak_memory()[0]
    };
    let usual = peak(None);
    assert!(usual > 8 * 80_000 && peak(Some(usual / 2)) <= usual / 2);
}

#[test]
fn the_checker_refuses_a_corrupted_message() {
    let twice = |x: Array| {
        let y = (&x + 1.0)?;
        y.send(0, 1)?;
        y.send(0, 1)?;
        Ok(Vec::new())
    };
    let sound = plan(Cluster::local(Some(1)).unwrap(), twice).compiled().plan().clone();
    let steps = &sound.programs[0].instructions;
    let starts: Vec<_> =
        (0..steps.len()).filter(|&i| steps[i].action.placed_message().is_some()).collect();
    let corrupt = |change: &dyn Fn(&mut Message, usize)| {
        let mut plan = sound.clone();
        for (nth, &start) in starts.iter().enumerate() {
            let Action::StartSend(message) = &mut plan.programs[0].instructions[start].action
            else {
                panic!("both messages are sends");
            };
            change(message, nth);
        }
        check(plan).unwrap_err().to_string()
    };
    let task = |nth: usize| steps[starts[nth]].action.placed_message();
    assert!(corrupt(&|message, _| message.tag = 2).contains("another direction, peer or tag"));
    assert!(corrupt(&|message, _| message.region[0].end = 2).contains("does not move"));
    assert!(corrupt(&|message, nth| message.task = task(1 - nth)).contains("overtakes"));
    assert!(corrupt(&|message, _| message.task = task(0)).contains("run the same task"));

    let mut early = sound.clone();
    early.programs[0].instructions[starts[0]].after.clear();
    assert!(matches!(check(early), Err(CheckError::Race { .. })));
}

#[test]
fn a_loop_of_messages_tells_only_its_partners_and_outlasts_a_refused_call() {
    const RANKS: usize = 64;
    let body = |end: Cluster| {
        let (right, left) = ((end.rank() + 1) % RANKS, (end.rank() + RANKS - 1) % RANKS);
        let pass_on = |[x]: [Array; 1]| {
            x.send(right, 0)?;
            Ok([x.tracer().recv(input().spec(), left, 0)?])
        };
        let ring = plan(end.clone(), |x| Ok(x.tracer().clone().repeat(2, pass_on, [x])?.into()));
        let sent_by_call = || {
            let before = end.communicator().unwrap().messages_sent();
            let results = ring.call(&[&(input() * end.rank() as f64)]).unwrap();
            assert_eq!(results.view::<f64>(0).unwrap()[0], ((left + RANKS - 1) % RANKS) as f64);
            end.communicator().unwrap().messages_sent() - before
        };
        sent_by_call();
        let refused = if end.rank() == 5 { ring.call(&[]) } else { ring.call(&[&input()]) };
        assert_eq!(*refused.unwrap_err().kind(), ErrorKind::Argument);
        // Three agreements, two values, and three decisions for each of two partners.
        assert!(sent_by_call() <= 3 * u64::from(RANKS.ilog2()) + 2 + 3 * 2);
    };
    Cluster::simulated(RANKS, 1).unwrap().run(body).unwrap();
}
