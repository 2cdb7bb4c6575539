//! Which plan a call needs, and the one that a function holds.

use std::sync::Arc;

use partita_compile::{Compiled, Files};
use partita_plan::Boundary;

use super::Planned;
use crate::sync::lock;
use crate::{Arguments, Forecast, Function, Inputs, Options, Outputs, Result, spmd};

impl Function {
    /// The plan of the latest call, or else one for ranks that all pass every argument.
    /// It involves no other rank. With loops, it is the plan of the longest body.
    pub fn compiled(&self) -> Result<Arc<Compiled>> {
        match self.sequence()? {
            Some(sequence) => sequence.compiled(),
            None => Ok(self.planned()?.compiled.clone()),
        }
    }

    /// What a call is predicted to cost. It involves no other rank.
    pub fn forecast(&self) -> Result<Forecast> {
        match self.sequence()? {
            Some(sequence) => Ok(sequence.script.forecast(&sequence.plans()?)),
            None => Ok(Forecast::of(&*self.compiled()?)),
        }
    }

    /// The plan of each stage and the reasons for it, in words.
    pub fn explain(&self) -> Result<String> {
        match self.sequence()? {
            Some(sequence) => Ok(sequence.script.explain(&sequence.plans()?)),
            None => Ok(self.compiled()?.explain()),
        }
    }

    pub(crate) fn planned(&self) -> Result<Arc<Planned>> {
        self.current().map_or_else(|| self.planned_loading(&self.roles.loaded), Ok)
    }

    /// The plan of a call that is given every input.
    pub(crate) fn planned_for_call(&self, arguments: &Arguments) -> Result<Arc<Planned>> {
        self.check_present(arguments)?;
        self.planned_loading(&arguments.files.loaded())
    }

    fn planned_loading(&self, loaded: &[usize]) -> Result<Arc<Planned>> {
        let usual = || self.planned_for(&self.boundary(|_| true, &self.roles.written), loaded);
        self.current().filter(|held| held.loaded == loaded).map_or_else(usual, Ok)
    }

    pub(crate) fn planned_for(
        &self,
        boundary: &Boundary,
        loaded: &[usize],
    ) -> Result<Arc<Planned>> {
        if let Some(held) = self.current().filter(|held| held.suits(boundary, loaded)) {
            return Ok(held);
        }
        let own = self.options.peers.as_ref().map(|_| spmd::own_topology(&self.cluster));
        let topology = own.as_ref().unwrap_or(self.cluster.topology());
        let files = Files { loaded: loaded.to_vec(), saved: self.roles.saved };
        let options = self.options.for_compiler(&self.cluster, files);
        let mut graph = self.graph.clone();
        if boundary.outputs.len() < self.returned() {
            self.remove_echoes(&mut Arc::make_mut(&mut graph).outputs);
        }
        let compiled = crate::planning::compile(graph, topology, boundary, options)?;
        Ok(self.adopt(Planned::new(compiled, None)))
    }

    pub(crate) fn current(&self) -> Option<Arc<Planned>> {
        lock(&self.planned).clone()
    }

    pub(crate) fn adopt(&self, planned: Planned) -> Arc<Planned> {
        lock(&self.planned).insert(Arc::new(planned)).clone()
    }

    /// The boundary of a call, given which inputs all ranks pass and which outputs they need.
    pub(crate) fn boundary<'a>(
        &self,
        everywhere: impl Fn(usize) -> bool,
        needed: impl IntoIterator<Item = &'a usize>,
    ) -> Boundary {
        let counts = |input| self.roles.captured[input] || self.options.inputs != Inputs::Root;
        let Options { starts, ends, .. } = &self.options;
        let is_replicated = |i| counts(i) && everywhere(i) && !starts.contains_key(&i);
        let replicated: Vec<_> = (0..self.graph.inputs().len()).map(is_replicated).collect();
        let elsewhere = starts.iter().filter(|&(_, &rank)| rank > 0);
        let placed = elsewhere.map(|(&input, &rank)| (input, partita_plan::Outputs::on(rank)));
        let usual = match self.options.outputs {
            Outputs::All | Outputs::Resident => partita_plan::Outputs::All,
            Outputs::Root => partita_plan::Outputs::Root,
        };
        let mut outputs = vec![usual; self.returned()];
        for (&output, &rank) in ends {
            outputs[output] = partita_plan::Outputs::on(rank);
        }
        for &output in needed {
            outputs[output] = partita_plan::Outputs::All;
        }
        if !replicated.contains(&false) {
            self.remove_echoes(&mut outputs);
        }
        Boundary { replicated, placed: placed.collect(), outputs, lasting: Default::default() }
    }

    fn remove_echoes<T>(&self, outputs: &mut Vec<T>) {
        for &echo in self.roles.echoes.iter().rev() {
            outputs.remove(echo);
        }
    }
}
