//! Predicts a finished plan again, at other speeds.

use partita_plan::{ModelCosts, Placement, Plan, Simulation, Topology, Work, simulate};

use super::scope::Scope;
use super::workload::Workload;
use super::{Trial, floor, is_wide};
use crate::compiled::{Compiled, Prediction};
use crate::error::CompileError;
use crate::options::Options;
use crate::pricing::Prices;

impl Compiled {
    /// The same plan, predicted with this work for each task, on the same machines at other speeds.
    #[doc(hidden)]
    pub fn repriced(
        &self,
        works: Vec<Work>,
        topology: &Topology,
    ) -> Result<Compiled, CompileError> {
        let (Plan { boundary, programs, .. }, old) = (self.plan(), &self.forecast);
        let (mut graph, options) = (self.plan().graph.clone(), Options::default());
        let tasks = graph.tasks.iter_mut().zip(&old.placement.slots).zip(works);
        // A device's own speeds price its tasks.
        let on_cores = tasks.filter(|((_, slot), _)| slot.machine.device.is_none());
        on_cores.for_each(|((task, _), work)| task.work = work);
        let model = ModelCosts { graph: &graph, topology };
        let Simulation { makespan, slots, timings, critical, .. } =
            simulate(&graph, topology, boundary, programs, &model)?;
        let costs = Prices::new(model, &options.pricing)?;
        let (work, whole) =
            (Workload::new(&graph, topology, boundary, &costs), Scope::whole(topology));
        let largest = graph.arrays.iter().map(|it| it.ty.bytes()).max().unwrap_or(0);
        let lower_bound = match is_wide(topology, boundary, &options, largest) {
            true => floor::of_large(&work, whole),
            false => floor::lower_bound(&work, whole)?,
        };
        // The candidates that lost are gone, and are taken to change alike.
        let change = makespan / old.chosen.makespan.max(f64::MIN_POSITIVE);
        let trials = old.trials.iter().map(|it| Trial { makespan: it.makespan * change, ..*it });
        let forecast = Prediction {
            placement: Placement { slots, order: old.placement.order.clone() },
            timings,
            lower_bound: lower_bound.min(makespan),
            critical,
            chosen: Trial { makespan, ..old.chosen },
            trials: trials.collect(),
            messages: old.messages,
            bytes_sent: old.bytes_sent,
        };
        Ok(Compiled { checked: self.checked.clone(), forecast })
    }
}
