//! Chooses sites so that every edge has a link, for networks that lack some.
//!
//! That is as hard as colouring a graph, so this searches, with a limit.

use crate::{Problem, Unroutable};

/// The most pairs of sites to look at.
const EFFORT: usize = 200_000_000;

struct Domains<'a> {
    problem: &'a Problem,
    /// By task and site.
    open: Vec<bool>,
    /// The entries of `open` that have been closed, in order.
    closed: Vec<usize>,
    effort: usize,
}

impl Domains<'_> {
    fn sites(&self, task: usize) -> impl Iterator<Item = usize> {
        let sites = self.problem.sites;
        (0..sites).filter(move |site| self.open[task * sites + site])
    }

    fn close(&mut self, task: usize, site: usize) {
        self.open[task * self.problem.sites + site] = false;
        self.closed.push(task * self.problem.sites + site);
    }

    /// Closes the sites that some edge of the `changed` tasks cannot reach, and so on from those.
    /// The error is a task that has none left.
    fn narrow(&mut self, mut changed: Vec<usize>) -> Result<(), usize> {
        let problem = self.problem;
        while let Some(task) = changed.pop() {
            let own: Vec<_> = self.sites(task).collect();
            if own.is_empty() {
                return Err(task);
            }
            for (edges, outward) in [(problem.outputs(task), true), (problem.inputs(task), false)] {
                for edge in edges {
                    let linked = |near: usize, far: usize| {
                        let (from, to) = if outward { (near, far) } else { (far, near) };
                        problem.network(edge).link(from, to).0.is_finite()
                    };
                    let cut_off = |&far: &usize| !own.iter().any(|&near| linked(near, far));
                    let lost: Vec<_> = self.sites(edge.task()).filter(cut_off).collect();
                    self.effort += problem.sites * own.len();
                    changed.extend((!lost.is_empty()).then_some(edge.task()));
                    lost.into_iter().for_each(|site| self.close(edge.task(), site));
                }
            }
        }
        Ok(())
    }
}

/// A site for each task, at which it can run and which all its inputs can reach.
pub(crate) fn sites(problem: &Problem) -> Result<Vec<usize>, Unroutable> {
    let mut costs = vec![f64::INFINITY; problem.task_count() * problem.sites];
    for (task, row) in costs.chunks_mut(problem.sites).enumerate() {
        for (index, machine) in problem.machines().iter().enumerate() {
            row[machine.site] = row[machine.site].min(problem.cost(task, index));
        }
    }
    let open = costs.iter().map(|cost| cost.is_finite()).collect();
    let mut domains = Domains { problem, open, closed: Vec::new(), effort: 0 };
    // For each task so far: its site, and how many entries were closed before that was chosen.
    let mut choices: Vec<(usize, usize)> = Vec::new();
    let mut outcome = domains.narrow((0..problem.task_count()).collect());
    let limit = domains.effort + EFFORT;
    loop {
        outcome = if let Err(task) = outcome {
            let Some((site, closed)) = choices.pop().filter(|_| domains.effort <= limit) else {
                let name = problem.name(task).into();
                return Err(Unroutable { task, name, proven: domains.effort <= limit });
            };
            domains.closed.drain(closed..).for_each(|entry| domains.open[entry] = true);
            domains.close(choices.len(), site);
            domains.effort += 100;
            domains.narrow(vec![choices.len()])
        } else if choices.len() == problem.task_count() {
            return Ok(choices.into_iter().map(|(site, _)| site).collect());
        } else {
            let task = choices.len();
            let mut sites: Vec<_> = domains.sites(task).collect();
            let costs = &costs[task * problem.sites..];
            sites.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
            choices.push((sites[0], domains.closed.len()));
            sites[1..].iter().for_each(|&site| domains.close(task, site));
            domains.narrow(vec![task])
        };
    }
}
