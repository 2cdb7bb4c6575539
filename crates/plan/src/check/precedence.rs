//! Answers whether one instruction always ends before another begins.

use std::collections::BinaryHeap;

use super::{Budget, CheckError};
use crate::{InstructionId, Program};

/// A search backwards from one instruction, the *subject*, that goes only as far as questions
/// need and resumes where it stopped. Direct edges are known without searching.
pub(super) struct Precedence<'a> {
    program: &'a Program,
    budget: &'a Budget,
    subject: Option<InstructionId>,
    /// For each instruction, the last subject that it was found to precede.
    precedes: Vec<Option<InstructionId>>,
    /// Those found to precede the subject whose own edges have not been followed.
    frontier: BinaryHeap<InstructionId>,
}

impl<'a> Precedence<'a> {
    pub(super) fn new(program: &'a Program, budget: &'a Budget) -> Precedence<'a> {
        let precedes = vec![None; program.instructions.len()];
        Precedence { program, budget, subject: None, precedes, frontier: BinaryHeap::new() }
    }

    /// Makes `subject` the subject. Subjects must ascend.
    pub(super) fn focus(&mut self, subject: InstructionId) {
        self.subject = Some(subject);
        self.frontier.clear();
        self.follow(subject);
    }

    fn follow(&mut self, from: InstructionId) {
        for &earlier in &self.program.instructions[from.index()].after {
            if !self.is_known(earlier) {
                self.precedes[earlier.index()] = self.subject;
                self.frontier.push(earlier);
            }
        }
    }

    /// Whether `other` is already known to precede the subject.
    pub(super) fn is_known(&self, other: InstructionId) -> bool {
        self.precedes[other.index()] == self.subject
    }

    /// Whether a path of edges leads from the subject back to `other`.
    pub(super) fn proves(&mut self, other: InstructionId) -> Result<bool, CheckError> {
        while !self.is_known(other) {
            // Edges point backwards, so nothing listed before `other` leads to it.
            let Some(&next) = self.frontier.peek().filter(|&&next| next > other) else {
                return Ok(false);
            };
            self.frontier.pop();
            self.budget.spend(1 + self.program.instructions[next.index()].after.len())?;
            self.follow(next);
        }
        Ok(true)
    }
}
