//! Where each statement of a script leads, and which variables are needed there.

use std::collections::BTreeSet;

use partita_ir::Source;

use super::{Script, Statement};

/// Deeper than any program, and shallow enough that following the variables stays quick.
const DEEPEST: usize = 200;

/// What follows from the order of a script's statements. A *line* is a position among them, or
/// their number for the end.
#[derive(Clone, Debug)]
pub struct Flow {
    /// For a `While` its `End`, for an `If` its `Else`, for an `Else` its `End`, and for an `End`
    /// its `While` or `If`.
    pub partners: Vec<usize>,
    /// For each line, the variables that it or a later one may read before they are filled again.
    live: Vec<BTreeSet<usize>>,
    /// The line of each stage.
    pub lines: Vec<usize>,
    /// For each line, the innermost `While` or `If` around it.
    parents: Vec<Option<usize>>,
}

impl Flow {
    /// Fails unless the statements nest, and list each stage once, in order.
    pub fn of(script: &Script) -> Result<Flow, &'static str> {
        let count = script.statements.len();
        let (mut partners, mut parents) = (vec![0; count], Vec::with_capacity(count));
        // Each open `While` or `If`, with its `Else` once that has come.
        let (mut open, mut lines) = (Vec::<(usize, Option<usize>)>::new(), Vec::new());
        for (line, statement) in script.statements.iter().enumerate() {
            parents.push(open.last().map(|&(opener, _)| opener));
            let is_branch = |opener| matches!(script.statements[opener], Statement::If { .. });
            match (statement, open.last_mut()) {
                (&Statement::Run(stage), _) if stage == lines.len() => lines.push(line),
                (Statement::Run(_), _) => return Err("its stages are out of order"),
                (Statement::Assign(_), _) => {}
                (Statement::While { .. } | Statement::If { .. }, _) => open.push((line, None)),
                (Statement::Else, Some((opener, middle @ None))) if is_branch(*opener) => {
                    (partners[*opener], *middle) = (line, Some(line));
                }
                (Statement::End, Some(&mut (opener, middle)))
                    if is_branch(opener) == middle.is_some() =>
                {
                    (partners[middle.unwrap_or(opener)], partners[line]) = (line, opener);
                    open.pop();
                }
                (Statement::Else | Statement::End, _) => {
                    return Err("a loop or a branch ends that does not begin");
                }
            }
            if open.len() > DEEPEST {
                return Err("its loops and branches are nested more than 200 deep");
            }
        }
        if !open.is_empty() || lines.len() != script.stages.len() {
            return Err("it ends inside a loop or a branch, or leaves a stage out");
        }
        let mut flow = Flow { partners, live: vec![BTreeSet::new(); count + 1], lines, parents };
        flow.find_live(script);
        Ok(flow)
    }

    fn find_live(&mut self, script: &Script) {
        let is_held = |result: &&usize| !script.variables[**result].location.is_file();
        self.live[script.statements.len()] =
            script.results.iter().filter(is_held).copied().collect();
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for line in (0..script.statements.len()).rev() {
                let later = self.next(script, line).flat_map(|next| &self.live[next]);
                let mut live: BTreeSet<_> = later.copied().collect();
                for filled in filled_at(script, line) {
                    live.remove(&filled);
                }
                live.extend(self.read_at(script, line));
                has_grown |= live.len() > self.live[line].len();
                self.live[line] = live;
            }
        }
    }

    /// The lines that may follow `line`.
    fn next(&self, script: &Script, line: usize) -> impl Iterator<Item = usize> + use<> {
        let beyond = self.partners[line] + 1;
        let (first, second) = match script.statements[line] {
            Statement::While { .. } | Statement::If { .. } => (line + 1, Some(beyond)),
            Statement::End if self.closes_loop(script, line) => (line + 1, Some(beyond)),
            Statement::Else => (self.partners[line], None),
            Statement::Run(_) | Statement::Assign(_) | Statement::End => (line + 1, None),
        };
        [first].into_iter().chain(second)
    }

    /// Whether the `End` at `line` is that of a `While`.
    pub fn closes_loop(&self, script: &Script, line: usize) -> bool {
        matches!(script.statements[self.partners[line]], Statement::While { .. })
    }

    fn read_at(&self, script: &Script, line: usize) -> Vec<usize> {
        match &script.statements[line] {
            Statement::Run(stage) => script.stages[*stage].inputs.clone(),
            Statement::Assign(moves) => moves.iter().map(|&(from, _)| from).collect(),
            Statement::While { control, .. } | Statement::If { control, .. } => vec![*control],
            Statement::End if self.closes_loop(script, line) => {
                self.read_at(script, self.partners[line])
            }
            Statement::Else | Statement::End => Vec::new(),
        }
    }

    /// The variables that must hold an array when a call begins.
    pub(super) fn needed_first(&self) -> impl Iterator<Item = usize> {
        self.live[0].iter().copied()
    }

    /// Whether nothing reads the array in `variable` after `stage` has.
    pub fn dies_in(&self, stage: usize, variable: usize) -> bool {
        !self.live[self.lines[stage] + 1].contains(&variable)
    }

    /// For each line, the variables whose arrays are no longer needed once it is reached.
    pub(super) fn freed(&self, script: &Script) -> Vec<Vec<usize>> {
        let mut freed = vec![Vec::new(); self.live.len()];
        for line in 0..script.statements.len() {
            for next in self.next(script, line) {
                let held = self.live[line].iter().copied().chain(filled_at(script, line));
                freed[next].extend(held.filter(|variable| !self.live[next].contains(variable)));
            }
        }
        freed
    }

    /// For each rank, the bytes that earlier stages made and that are kept while `stage` runs.
    pub fn kept(&self, script: &Script, stage: usize, ranks: usize) -> Vec<usize> {
        let made = self.live[self.lines[stage]].range(script.inputs..);
        let bytes = |rank| {
            let variables = made.clone().map(|&variable| &script.variables[variable]);
            variables.map(|it| it.location.bytes(&it.ty, rank)).fold(0, usize::saturating_add)
        };
        (0..ranks).map(bytes).collect()
    }

    /// The lines of the `While`s and `If`s around `line`, from the inside out.
    pub fn around(&self, line: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.parents[line], |&parent| self.parents[parent])
    }

    /// The user's line of the innermost loop around `stage`.
    pub fn loop_around<'a>(&self, script: &'a Script, stage: usize) -> Option<&'a Source> {
        self.around(self.lines[stage]).find_map(|line| match &script.statements[line] {
            Statement::While { source, .. } => Some(source),
            _ => None,
        })
    }
}

/// The variables that get a new array at `line`.
pub(super) fn filled_at(script: &Script, line: usize) -> Vec<usize> {
    match &script.statements[line] {
        Statement::Run(stage) => script.stages[*stage].outputs.clone(),
        Statement::Assign(moves) => moves.iter().map(|&(_, to)| to).collect(),
        Statement::While { .. } | Statement::If { .. } | Statement::Else | Statement::End => {
            Vec::new()
        }
    }
}
