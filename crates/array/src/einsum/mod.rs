//! Einstein summation, as a sequence of products of two operands.

mod labels;
mod order;
mod subscripts;

use partita_base::{AxisMap, IndexMap, ReduceOp, Shape};

use self::labels::{LABELS, Label, LabelSet, set_of};
use self::subscripts::Subscripts;
use crate::error::{ensure, error};
use crate::products::contract;
use crate::{Array, Operand, Over, Result, result_type};

/// An array with a distinct label on each axis.
struct Term {
    array: Array,
    labels: Shape,
}

impl Term {
    /// Takes the diagonal where a label repeats, and drops the axes that broadcast.
    fn new(array: &Array, written: &[Label], lengths: &[usize]) -> Result<Term> {
        let (mut labels, mut map) = (Shape::new(), IndexMap::identity(&[]));
        for (&label, &len) in written.iter().zip(array.shape()) {
            if len != lengths[label] {
                map.axes.push(AxisMap::fixed(0));
                continue;
            }
            let position = labels.iter().position(|&seen| seen == label);
            map.axes.push(AxisMap::along(position.unwrap_or(labels.len()), 0, 1));
            if position.is_none() {
                labels.push(label);
                map.shape.push(len);
            }
        }
        Ok(Term { array: array.as_array()?.view(&map), labels })
    }

    fn among(&self, set: LabelSet) -> Shape {
        self.labels.iter().copied().filter(|label| set >> label & 1 == 1).collect()
    }

    fn axes(&self, labels: &[Label]) -> Shape {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn in_order(&self, labels: &[Label]) -> Array {
        self.array.permuted(&self.axes(labels))
    }

    /// Sums over every label that is not `kept`.
    fn summed(self, kept: LabelSet) -> Result<Term> {
        let axes: Vec<_> = self.axes(&self.among(!kept)).iter().map(|&i| i as isize).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        let array =
            self.array.reduce(ReduceOp::Sum, &Over::axes(&axes), Some(self.array.dtype()))?;
        Ok(Term { array, labels: self.among(kept) })
    }

    /// The product, summed over every label that is not `kept`.
    fn times(self, other: Term, kept: LabelSet) -> Result<Term> {
        let shared = set_of(&self.labels) & set_of(&other.labels);
        let (a, b) = (self.summed(kept | shared)?, other.summed(kept | shared)?);
        let (batch, summed) = (a.among(shared & kept), a.among(shared & !kept));
        let (left, right) = (a.among(!shared), b.among(!shared));
        let a = a.in_order(&[&batch[..], &left, &summed].concat());
        let b = b.in_order(&[&batch[..], &summed, &right].concat());
        let array = contract(&a, &b, batch.len(), summed.len())?;
        Ok(Term { array, labels: [&batch[..], &left, &right].concat().into() })
    }
}

/// The length of each label's axes. A length of 1 broadcasts, but not along a diagonal.
fn label_lengths(operands: &[Array], inputs: &[Shape]) -> Result<Vec<usize>> {
    let mut lengths = vec![1; LABELS];
    for (position, (operand, labels)) in operands.iter().zip(inputs).enumerate() {
        for (axis, (&label, &len)) in labels.iter().zip(operand.shape()).enumerate() {
            let repeats = labels[..axis].iter().position(|&earlier| earlier == label);
            let known = repeats.map_or(lengths[label], |earlier| operand.shape()[earlier]);
            ensure!(
                len == known || (repeats.is_none() && (len == 1 || known == 1)),
                Value,
                "einsum: axis {axis} of operand {position} has length {len}, but an earlier axis \
                 with its subscript has length {known}"
            );
            if len != 1 {
                lengths[label] = len;
            }
        }
    }
    Ok(lengths)
}

impl Array {
    /// NumPy's `einsum`, in the order of products that needs the least arithmetic. One operand
    /// with nothing to sum gives a view.
    #[track_caller]
    pub fn einsum(subscripts: &str, operands: &[Array]) -> Result<Array> {
        let first = operands.first().ok_or_else(|| error!(Value, "einsum needs an operand"))?;
        first.tracer().note_caller();
        let ndims: Vec<_> = operands.iter().map(Array::ndim).collect();
        let Subscripts { inputs, output } = Subscripts::parse(subscripts, &ndims)?;
        let lengths = label_lengths(operands, &inputs)?;
        let dtype = result_type(&operands.iter().map(Operand::from).collect::<Vec<_>>());
        let term = |(x, labels): (&Array, &Shape)| Term::new(&x.cast(dtype)?, labels, &lengths);
        let mut terms = operands.iter().zip(&inputs).map(term).collect::<Result<Vec<_>>>()?;
        let sets = |terms: &[Term]| terms.iter().map(|t| set_of(&t.labels)).collect::<Vec<_>>();
        while terms.len() > 1 {
            let [i, j] = order::next_pair(&sets(&terms), set_of(&output), &lengths);
            let (second, first) = (terms.remove(j), terms.remove(i));
            let kept = sets(&terms).into_iter().fold(set_of(&output), |all, set| all | set);
            terms.insert(i, first.times(second, kept)?);
        }
        let result = terms.remove(0).summed(set_of(&output))?.in_order(&output);
        if result.ndim() == 0 { Ok(result.copy()?.into_result()) } else { Ok(result) }
    }
}
