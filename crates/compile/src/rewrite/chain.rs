//! Multiplies a chain of matrices in its cheapest order.

use partita_ir::{Graph, Op, ValueId};

use super::range::Guard;
use super::{Fate, rebuild};

/// Longer chains are ordered in pieces, since the search is cubic.
const MAX_FACTORS: usize = 32;

/// The order stays as written unless another needs less than this share of its arithmetic.
const WORTHWHILE: f64 = 0.9;

fn is_product(graph: &Graph, value: ValueId) -> bool {
    graph.producer(value).op == Op::MatMul && graph.dtype(value).is_inexact()
}

/// Whether any product is an operand of another.
pub(super) fn has_chains(graph: &Graph) -> bool {
    let mut products = graph.nodes().iter().filter(|node| node.op == Op::MatMul);
    products.any(|node| node.args.iter().any(|&arg| is_product(graph, arg)))
}

/// The graph with its chains reordered. A product that is used twice ends a chain.
pub(super) fn reorder(graph: &Graph) -> Graph {
    let uses = graph.use_counts();

    // Each chain's factors and written cost, kept at its last product.
    let mut chains: rustc_hash::FxHashMap<ValueId, (Vec<ValueId>, f64)> = Default::default();
    for node in graph.nodes().iter().filter(|node| node.op == Op::MatMul) {
        let sides = sides(graph, &node.args);
        let (mut factors, mut cost) = (Vec::new(), sides.iter().product::<f64>());
        for &arg in &node.args {
            let is_inner = uses[arg.index()] == 1
                && is_product(graph, arg)
                && chains[&arg].0.len() <= MAX_FACTORS / 2;
            let (more, more_cost) =
                is_inner.then(|| chains.remove(&arg)).flatten().unwrap_or((vec![arg], 0.0));
            factors.extend(more);
            cost += more_cost;
        }
        chains.insert(node.result(), (factors, cost));
    }
    rebuild(graph, |id, copy, renamed| {
        let node = graph.node(id);
        let chain = node.results().next().and_then(|result| chains.get(&result));
        let Some((factors, written)) = chain.filter(|(factors, _)| factors.len() > 2) else {
            return Fate::Keep;
        };
        let best = cheapest(&sides(graph, factors));
        if best[0][factors.len() - 1].0 >= WORTHWHILE * written {
            return Fate::Keep;
        }
        let factors: Vec<_> = factors.iter().map(|factor| renamed[factor.index()]).collect();
        let mut guard = Guard { graph: copy, source: node.source };
        let product = multiply(&mut guard, &factors, &best, (0, factors.len() - 1));
        guard.against_overflow(product);
        Fate::Replace(product)
    })
}

/// Factor `i` has `sides[i]` rows and `sides[i + 1]` columns.
fn sides(graph: &Graph, factors: &[ValueId]) -> Vec<f64> {
    let side = |value, back| *graph.shape(value).iter().nth_back(back).expect("a matrix") as f64;
    std::iter::once(side(factors[0], 1)).chain(factors.iter().map(|&f| side(f, 0))).collect()
}

/// For each range of factors: its least cost, and the last factor of its left operand.
fn cheapest(sides: &[f64]) -> Vec<Vec<(f64, usize)>> {
    let count = sides.len() - 1;
    let mut best = vec![vec![(0.0, 0); count]; count];
    for length in 1..count {
        for first in 0..count - length {
            let last = first + length;
            let cost = |split: usize| {
                let own = sides[first] * sides[split + 1] * sides[last + 1];
                (best[first][split].0 + best[split + 1][last].0 + own, split)
            };
            best[first][last] =
                (first..last).map(cost).min_by(|a, b| a.0.total_cmp(&b.0)).expect("a split");
        }
    }
    best
}

fn multiply(
    guard: &mut Guard,
    factors: &[ValueId],
    best: &[Vec<(f64, usize)>],
    (first, last): (usize, usize),
) -> ValueId {
    if first == last {
        return factors[first];
    }
    let split = best[first][last].1;
    let left = multiply(guard, factors, best, (first, split));
    let right = multiply(guard, factors, best, (split + 1, last));
    let product = guard.emit(Op::MatMul, &[left, right]);
    // What vanishes from the last product is too small for the result in any order.
    if last - first + 1 < factors.len() {
        let least = [left, right].map(|factor| guard.least_size(factor));
        guard.against_underflow(product, least);
    }
    product
}
