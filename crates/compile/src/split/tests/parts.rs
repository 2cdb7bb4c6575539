//! Scripts that are cut into a part for each rank.

use fastrand::Rng;
use partita_plan::{Action, CheckedScript, Plan, Script, Variable, check, check_script};

use super::random::random_crowded_plan;

fn script_of(plan: Plan) -> CheckedScript {
    let Plan { graph, boundary, .. } = &plan;
    let arrays = graph.inputs.iter().chain(&graph.outputs).zip(boundary.locations());
    let mut variables: Vec<_> = arrays
        .map(|(it, at)| Variable { ty: graph.arrays[it.index()].ty.clone(), location: at.clone() })
        .collect();
    let outputs = variables.split_off(graph.inputs.len());
    check_script(Script::of_plan(variables, outputs), vec![check(plan).unwrap().into()]).unwrap()
}

#[test]
fn a_part_has_the_program_and_the_tasks_of_its_rank_and_no_others() {
    for seed in 0..40 {
        let whole = script_of(random_crowded_plan(&mut Rng::with_seed(seed)));
        let (all, mut tasks) = (whole.plans()[0].plan(), 0);
        for rank in 0..whole.ranks() {
            let bytes = postcard::to_stdvec(&whole.own_part(rank)).unwrap();
            let part =
                whole.common_part().join(postcard::from_bytes(&bytes).unwrap(), rank).unwrap();
            let checked = &part.plans()[0];
            assert!((0..whole.ranks()).all(|other| checked.covers(other) == (other == rank)));
            assert_eq!(part.peak_memory()[rank], whole.peak_memory()[rank]);
            let (mut program, graph) =
                (checked.plan().programs[rank].clone(), &checked.plan().graph);
            for instruction in &mut program.instructions {
                if let Action::Compute { task, .. } = &mut instruction.action {
                    let own = &graph.tasks[task.index()];
                    *task = checked.number(*task);
                    assert_eq!(own.body, all.graph.tasks[task.index()].body);
                }
            }
            assert_eq!(program, all.programs[rank]);
            tasks += graph.tasks.len();
        }
        assert_eq!(tasks, all.graph.tasks.len());
    }
}

#[test]
fn a_part_that_is_damaged_on_its_way_never_makes_the_checker_panic() {
    let (rng, mut refused) = (&mut Rng::with_seed(1), 0);
    let whole = script_of(random_crowded_plan(rng));
    for _ in 0..2000 {
        let rank = rng.usize(..whole.ranks());
        let mut bytes = postcard::to_stdvec(&whole.own_part(rank)).unwrap();
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..12);
        let Ok(own) = postcard::from_bytes(&bytes) else { continue };
        refused += usize::from(whole.common_part().join(own, rank).is_err());
    }
    assert!(refused > 100, "{refused} refused");
}
