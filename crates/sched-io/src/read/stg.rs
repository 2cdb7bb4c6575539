//! The format of the Standard Task Graph Set.
//!
//! After the count of tasks, each line holds a task's number, its cost, and how many and which
//! tasks precede it. In the variant with communication, each of those has a line of its own, with
//! a transfer time. The count leaves out the two tasks that begin and end the graph.

use super::draft::{Draft, Edge, End, MOST_TASKS, Place, Task, Transfer, check_limit};
use super::json_values::Numbers;
use super::{Result, amount, fail_at};

fn whole(text: &str, what: &str, line: usize) -> Result<usize> {
    text.parse()
        .or_else(|_| fail_at(line, format!("{what} is {text:?}; it must be a whole number")))
}

pub(super) fn parse(text: &str) -> Result<Draft> {
    fn fields(line: &str) -> Vec<&str> {
        line.split('#').next().unwrap_or("").split_whitespace().collect()
    }
    let mut lines = (1..).zip(text.lines().map(fields)).filter(|(_, fields)| !fields.is_empty());
    let (first_line, header) = lines.next().unwrap_or((1, Vec::new()));
    let [count] = header[..] else {
        return fail_at(first_line, "an STG file begins with the count of its tasks, alone");
    };
    let count = whole(count, "the count of tasks", first_line)?;
    check_limit("tasks", count, MOST_TASKS)?;
    let mut draft = Draft::default();
    while let Some((line, fields)) = lines.next() {
        let [id, cost, inputs, ref listed @ ..] = fields[..] else {
            return fail_at(
                line,
                "expected a task's number, its cost and its count of predecessors",
            );
        };
        let id = whole(id, "the task's number", line)?.to_string();
        let cost = Numbers::One(amount(cost, format_args!("the cost of task {id}"), line)?);
        let inputs = whole(inputs, "the count of predecessors", line)?;
        let mut add = |from: &str, size, line| {
            let (from, to) =
                (End::Id(whole(from, "a predecessor", line)?.to_string()), End::Id(id.clone()));
            draft.edges.push(Edge {
                from,
                to,
                transfer: Transfer::Size(size),
                place: Place::Line(line),
            });
            Ok(())
        };
        for found in 0..inputs.max(listed.len()) {
            let own_line = if listed.is_empty() { lines.next() } else { None };
            match own_line.as_ref().map(|(line, fields)| (*line, &fields[..])) {
                None if listed.len() == inputs => add(listed[found], 0.0, line)?,
                Some((line, &[from, time])) => {
                    add(from, amount(time, "the transfer time", line)?, line)?
                }
                _ => {
                    let found = found.max(listed.len());
                    return fail_at(
                        line,
                        format!("task {id} should list {inputs} predecessors, not {found}"),
                    );
                }
            }
        }
        draft.tasks.push(Task { id, cost, release: 0.0, place: Place::Line(line) });
    }
    if draft.tasks.len().checked_sub(2) != Some(count) {
        let found = draft.tasks.len();
        return fail_at(
            first_line,
            format!("expected {count} tasks, an entry and an exit, but found {found} in all"),
        );
    }
    Ok(draft)
}
