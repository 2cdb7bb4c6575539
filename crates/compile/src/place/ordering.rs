//! Follows the ordering rules as far as the memory budget allows.
//!
//! Where the order that they ask for does not fit, they apply only within stretches of the planned
//! order. The stretches shrink until it fits, and in the end the planned order stands.

use partita_plan::{Boundary, Placement, Plan, Program, TaskGraph, Topology, check};

use super::devices;
use crate::error::CompileError;
use crate::options::Options;
use crate::order::Rule;
use crate::split::split_in_order;

/// How much shorter each attempt's stretches are than the last one's.
const SHRINK: usize = 2;

/// Whether [`reorder`] could change the programs of `graph`.
pub(super) fn applies(graph: &TaskGraph, options: &Options) -> bool {
    !options.order.is_empty() || (options.memory.is_some() && has_messages(graph))
}

/// The built-in rules order such a graph even if the user gives none.
fn has_messages(graph: &TaskGraph) -> bool {
    graph.tasks.iter().any(|task| task.message.is_some())
}

/// Programs to replace `usual`, which follow none of the user's rules. If no order fits the budget,
/// they are those that came closest.
pub(super) fn reorder(
    graph: &TaskGraph,
    placement: &Placement,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
    usual: Vec<Program>,
) -> Result<Vec<Program>, CompileError> {
    let split = |rules: &[Rule]| -> Result<_, CompileError> {
        let programs = split_in_order(graph, placement, topology, boundary, rules);
        let programs = programs.map_err(CompileError::Rule)?;
        let fits = devices::check_room(graph, topology, &programs).is_ok();
        Ok(if fits { programs } else { usual.clone() })
    };
    let Some(budget) = options.memory else { return split(&options.order) };

    // An order changes only the arenas.
    let (topology, boundary) = (topology.clone(), boundary.clone());
    let settled = devices::settle(graph.clone(), &placement.slots);
    let checked = check(Plan { graph: settled, topology, boundary, programs: usual.clone() })?;
    let peaks = checked.peak_memory().iter().zip(&usual);
    let fixed: Vec<usize> = peaks.map(|(peak, program)| peak - program.arena_bytes).collect();
    drop(checked);
    let need = |programs: &[Program]| {
        let needs = fixed.iter().zip(programs).map(|(fixed, program)| fixed + program.arena_bytes);
        needs.max().unwrap_or(0)
    };

    let wanted = if options.order.is_empty() { usual.clone() } else { split(&options.order)? };
    if need(&wanted) <= budget {
        return Ok(wanted);
    }
    let mut others = vec![usual.clone(), wanted];
    if has_messages(graph) && need(&others[0]) > budget {
        others.push(split(&[Rule::planned()])?);
    }
    let leanest = others.into_iter().min_by_key(|programs| need(programs)).expect("there are two");
    if need(&leanest) > budget {
        return Ok(leanest);
    }
    let longest = leanest.iter().map(|program| program.instructions.len()).max().unwrap_or(0);
    let mut stretch = longest.div_ceil(SHRINK);
    while stretch > 1 {
        let in_turn = Rule::key(move |instruction| instruction.position / stretch);
        let programs = split(&[&[in_turn], &options.order[..]].concat())?;
        if need(&programs) <= budget {
            return Ok(programs);
        }
        stretch = stretch.div_ceil(SHRINK);
    }
    Ok(leanest)
}
