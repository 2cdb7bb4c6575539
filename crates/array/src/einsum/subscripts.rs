//! The text that names the axes of `einsum`'s operands.

use partita_base::Shape;

use super::labels::Label;
use crate::Result;
use crate::error::{ensure, error};

/// Letters take the labels below this, in alphabetical order with capitals first.
const LETTERS: usize = 52;

/// A label for each axis of each operand, and of the result.
pub(super) struct Subscripts {
    pub inputs: Vec<Shape>,
    pub output: Shape,
}

/// The letters of one operand, and the position of its ellipsis among them.
fn letters(text: &str) -> Result<(Shape, Option<usize>)> {
    let label = |letter: char| match letter {
        'A'..='Z' => Ok(letter as Label - 'A' as Label),
        'a'..='z' => Ok(letter as Label - 'a' as Label + 26),
        _ => Err(error!(Value, "einsum: invalid subscript '{letter}', subscripts must be letters")),
    };
    let labels = text.replacen("...", "", 1).chars().map(label).collect::<Result<_>>()?;
    Ok((labels, text.find("...")))
}

/// The labels of `count` axes under an ellipsis. They count from the last, as broadcasting does.
fn ellipsis(count: usize) -> impl Iterator<Item = Label> {
    (LETTERS..LETTERS + count).rev()
}

impl Subscripts {
    pub(super) fn parse(text: &str, ndims: &[usize]) -> Result<Subscripts> {
        let text = text.replace(' ', "");
        let (left, right) = text.split_once("->").map_or((&*text, None), |(l, r)| (l, Some(r)));
        let (named, given) = (left.split(',').count(), ndims.len());
        ensure!(named == given, Value, "einsum: '{text}' names {named} operands, not {given}");
        let (mut inputs, mut broadcast) = (Vec::new(), 0);
        for (position, (part, &ndim)) in left.split(',').zip(ndims).enumerate() {
            let (mut labels, gap) = letters(part)?;
            ensure!(
                labels.len() == ndim || (labels.len() < ndim && gap.is_some()),
                Value,
                "einsum: operand {position} has {ndim} dimensions, which '{part}' does not fit"
            );
            broadcast = broadcast.max(ndim - labels.len());
            labels.insert_many(gap.unwrap_or(0), ellipsis(ndim - labels.len()));
            inputs.push(labels);
        }
        let uses = |label: Label| inputs.iter().flatten().filter(|&&used| used == label).count();
        let (mut output, gap) = match right {
            Some(right) => letters(right)?,
            None => ((0..LETTERS).filter(|&label| uses(label) == 1).collect(), Some(0)),
        };
        ensure!(
            gap.is_some() || broadcast == 0,
            Value,
            "einsum: the output of '{text}' needs an ellipsis for the operands' other dimensions"
        );
        for (position, &label) in output.iter().enumerate() {
            ensure!(
                uses(label) > 0 && !output[..position].contains(&label),
                Value,
                "einsum: an output subscript of '{text}' is repeated, or appears in no input"
            );
        }
        output.insert_many(gap.unwrap_or(0), ellipsis(broadcast));
        Ok(Subscripts { inputs, output })
    }
}
