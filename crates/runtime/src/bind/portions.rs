//! Puts the portions of a wide instruction after the program's own.
//!
//! The instruction itself then does nothing but release them. A last entry waits for them all, and
//! takes over its successors.

use std::ops::Range;

use partita_plan::{Portion, Timing};

use crate::executable::{Address, Bound, BoundLoop, BoundStep, Compute, Executable};

/// A position among the bound loops, some of its rounds, and the earlier portions that it waits for.
pub(super) type BoundPortion = (usize, Range<usize>, Vec<usize>);

pub(super) fn bound(first_loop: usize, portions: Vec<Portion>) -> Vec<BoundPortion> {
    portions.into_iter().map(|it| (first_loop + it.body, it.rounds, it.after)).collect()
}

impl Executable {
    /// Comes after all of the program's instructions have been bound.
    pub(super) fn widen(&mut self, instruction: usize, portions: Vec<BoundPortion>) {
        let Bound::Compute(whole) = &mut self.instructions[instruction] else { return };
        let (task, first) = (whole.task, self.successors.len());
        whole.loops = 0..0;
        let (last, later) =
            (first + portions.len(), std::mem::take(&mut self.successors[instruction]));
        for (body, rounds, after) in portions {
            let own = self.instructions.len() as u32;
            let earlier = after.iter().map(|it| first + it).chain([instruction]);
            earlier.for_each(|it| self.successors[it].push(own));
            let loops = self.rounds_of(body, rounds);
            self.instructions.push(Bound::Compute(Compute { task, loops }));
            self.awaited.push(1 + after.len() as u32);
            self.successors.push(vec![last as u32]);
        }
        self.instructions.push(Bound::Compute(Compute { task, loops: 0..0 }));
        self.awaited.push((last - first) as u32);
        self.successors.push(later);
        self.widened.push((instruction, first..last));
    }

    /// Adds a loop that makes only these rounds of another.
    fn rounds_of(&mut self, body: usize, rounds: Range<usize>) -> Range<usize> {
        let first_step = self.steps.len();
        for step in self.loops[body].steps.clone() {
            let BoundStep { routine, ref addresses, source, elements } = self.steps[step];
            let first = self.addresses.len() as u32;
            for at in addresses.clone() {
                let old = self.addresses[at as usize];
                let offset = old.offset.wrapping_add(old.advance.wrapping_mul(rounds.start as i64));
                self.addresses.push(Address { offset, ..old });
            }
            let addresses = first..self.addresses.len() as u32;
            self.steps.push(BoundStep { routine, addresses, source, elements });
        }
        self.loops.push(BoundLoop { count: rounds.len(), steps: first_step..self.steps.len() });
        self.loops.len() - 1..self.loops.len()
    }

    /// Leaves a time for each of the program's own instructions.
    pub(crate) fn fold_portions(&self, mut timings: Vec<Timing>) -> Vec<Timing> {
        for (instruction, portions) in &self.widened {
            let start =
                timings[portions.clone()].iter().map(|it| it.start).fold(f64::MAX, f64::min);
            timings[*instruction] = Timing { start, ..timings[portions.end] };
        }
        for (ends, messages) in &self.collectives {
            let start = messages.iter().map(|&it| timings[it].start).fold(f64::MAX, f64::min);
            let end = messages.iter().map(|&it| timings[it].end).fold(start, f64::max);
            timings[ends[0]] = Timing { core: None, start, end: start };
            timings[ends[1]] = Timing { core: None, start, end };
        }
        timings.truncate(self.listed);
        timings
    }
}
