//! Which two operands to multiply next.

use super::labels::LabelSet;

/// Up to this many operands, every order is tried. The work triples with each one.
const EXHAUSTIVE_OPERANDS: usize = 10;

/// The ascending positions of the two `terms` to multiply first, of at least two.
pub(super) fn next_pair(terms: &[LabelSet], output: LabelSet, lengths: &[usize]) -> [usize; 2] {
    let elements = |mut set: LabelSet| {
        let mut product = 1.0;
        while set != 0 {
            product *= lengths[set.trailing_zeros() as usize] as f64;
            set &= set - 1;
        }
        product
    };
    if terms.len() <= EXHAUSTIVE_OPERANDS {
        first_of_cheapest_order(terms, output, &elements)
    } else {
        most_shrinking(terms, output, &elements)
    }
}

/// Finds the cheapest way to multiply each subset of the terms, from those of its halves.
fn first_of_cheapest_order(
    terms: &[LabelSet],
    output: LabelSet,
    elements: &dyn Fn(LabelSet) -> f64,
) -> [usize; 2] {
    let all = (1usize << terms.len()) - 1;
    let mut labels = vec![0; all + 1];
    for subset in 1..=all {
        labels[subset] = labels[subset & (subset - 1)] | terms[subset.trailing_zeros() as usize];
    }
    let product = |subset: usize| labels[subset] & (labels[all ^ subset] | output);
    // For each subset: its cost, and one half of its last product.
    let mut best = vec![(0.0, 0); all + 1];
    for subset in (1..=all).filter(|subset| subset.count_ones() > 1) {
        let smaller = |&half: &usize| Some((half - 1) & subset).filter(|&next| next != 0);
        let halves = std::iter::successors(smaller(&subset), smaller);
        let cost = |half: usize| {
            let rest = subset ^ half;
            (best[half].0 + best[rest].0 + elements(product(half) | product(rest)), half)
        };
        let cheapest = halves.map(cost).min_by(|a, b| f64::total_cmp(&a.0, &b.0));
        best[subset] = cheapest.unwrap_or_default();
    }
    let mut subset = all;
    while subset.count_ones() > 2 {
        let half = best[subset].1;
        subset = if half.count_ones() > 1 { half } else { subset ^ half };
    }
    [subset.trailing_zeros() as usize, subset.ilog2() as usize]
}

/// The pair whose product is smallest beside its operands, and of those the cheapest.
/// Outer products come last.
fn most_shrinking(
    terms: &[LabelSet],
    output: LabelSet,
    elements: &dyn Fn(LabelSet) -> f64,
) -> [usize; 2] {
    let score = |[i, j]: [usize; 2]| {
        let others = (0..terms.len()).filter(|&k| k != i && k != j);
        let kept = others.fold(output, |kept, k| kept | terms[k]);
        let (a, b) = (terms[i], terms[j]);
        (a & b == 0, elements((a | b) & kept) - elements(a) - elements(b), elements(a | b), [i, j])
    };
    let pairs = (0..terms.len()).flat_map(|j| (0..j).map(move |i| [i, j]));
    let best = pairs
        .map(score)
        .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.total_cmp(&b.2)));
    best.map_or([0, 1], |(.., pair)| pair)
}

#[cfg(test)]
mod tests {
    use super::next_pair;

    /// The labels of a chain of matrices that ends in a vector.
    fn chain(matrices: usize) -> Vec<u128> {
        (0..matrices).map(|i| 0b11 << i).chain([1 << matrices]).collect()
    }

    #[test]
    fn a_chain_starts_at_its_vector() {
        for matrices in [2, 5, 9, 20] {
            assert_eq!(next_pair(&chain(matrices), 1, &[50; 21]), [matrices - 1, matrices]);
        }
    }

    #[test]
    fn the_long_axis_of_three_matrices_is_summed_first() {
        let terms = [0b0011, 0b0110, 0b1100];
        assert_eq!(next_pair(&terms, 0b1001, &[10, 1000, 10, 20]), [0, 1]);
        assert_eq!(next_pair(&terms, 0b1001, &[20, 10, 1000, 10]), [1, 2]);
    }
}
