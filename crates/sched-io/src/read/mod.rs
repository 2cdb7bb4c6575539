//! Reads a problem in any of the formats, which it tells apart by their content.

mod dot;
mod dot_tokens;
mod draft;
mod json;
mod json_values;
mod lexing;
mod platform;
mod schedule;
mod stg;
pub(crate) mod text;
mod wfformat;

use std::path::Path;

use partita_sched::Problem;

pub use platform::{Machines, Site};
pub use schedule::{parse_schedule, read_schedule};

const MOST_BYTES: u64 = 1 << 30;

/// What is wrong with a file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(String);

type Result<T> = std::result::Result<T, ReadError>;

impl ReadError {
    fn within(self, place: impl std::fmt::Display) -> ReadError {
        ReadError(format!("{place}: {self}"))
    }
}

fn fail<T>(message: impl Into<String>) -> Result<T> {
    Err(ReadError(message.into()))
}

fn fail_at<T>(line: usize, message: impl std::fmt::Display) -> Result<T> {
    fail(format!("line {line}: {message}"))
}

/// Reads a file of Partita's JSON, WfFormat, Graphviz DOT or STG.
pub fn read_problem(path: &Path, machines: &Machines) -> Result<Problem> {
    let problem = read_text(path).and_then(|text| parse_problem(&text, machines));
    problem.map_err(|error| error.within(path.display()))
}

/// As [`read_problem`], from the file's text.
pub fn parse_problem(text: &str, machines: &Machines) -> Result<Problem> {
    let draft = match lexing::skip_blanks(text).chars().next() {
        None => return fail("there is nothing in it"),
        Some('{') => json::parse(text)?,
        Some('0'..='9') => stg::parse(text)?,
        Some(_) => dot::parse(text)?,
    };
    draft.build(machines)
}

fn read_text(path: &Path) -> Result<String> {
    text::read_text(path, MOST_BYTES).map_err(|error| ReadError(error.to_string()))
}

/// A time or a size.
fn amount(text: &str, what: impl std::fmt::Display, line: usize) -> Result<f64> {
    match text.trim().parse::<f64>() {
        Ok(value) if value >= 0.0 && value.is_finite() => Ok(value),
        _ => fail_at(line, format!("{what} is {text:?}; it must be a number that is not negative")),
    }
}
