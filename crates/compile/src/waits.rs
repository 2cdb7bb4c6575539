//! Which waits for messages each node or instruction depends on.
//!
//! A rank cannot see what its peers need before they answer. So fusing, working in place and
//! reusing memory must never make anything depend on a wait that it did not depend on before. Then
//! the only cycles are the user's own, and compute that needs no message never idles for one.

use partita_ir::{Graph, Op};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How many sets a search for a subset looks at before it answers no.
const SEARCH_STEPS: usize = 64;

/// A set of waits, by default the empty one. Equal sets may have different names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WaitSet(u32);

type Parts = SmallVec<[WaitSet; 2]>;

/// Sets of waits, each of which holds some earlier ones.
pub(crate) struct WaitSets {
    parts: Vec<Parts>,
    unions: FxHashMap<Parts, WaitSet>,
}

impl Default for WaitSets {
    fn default() -> WaitSets {
        WaitSets { parts: vec![Parts::new()], unions: FxHashMap::default() }
    }
}

impl WaitSets {
    /// `set`, and a wait that is in no other set yet.
    pub(crate) fn with_new_wait(&mut self, set: WaitSet) -> WaitSet {
        self.parts.push([set].into_iter().collect());
        WaitSet(self.parts.len() as u32 - 1)
    }

    pub(crate) fn union(&mut self, sets: impl IntoIterator<Item = WaitSet>) -> WaitSet {
        let mut parts: Parts = sets.into_iter().collect();
        parts.sort_unstable();
        parts.dedup();
        let latest = parts.pop().unwrap_or_default();
        parts.retain(|part| !self.covers(latest, *part));
        if parts.is_empty() {
            return latest;
        }
        parts.push(latest);
        *self.unions.entry(parts).or_insert_with_key(|parts| {
            self.parts.push(parts.clone());
            WaitSet(self.parts.len() as u32 - 1)
        })
    }

    /// Whether `set` is known to hold every wait of `other`.
    pub(crate) fn covers(&self, set: WaitSet, other: WaitSet) -> bool {
        if other == set || other == WaitSet::default() {
            return true;
        }
        let mut pending: SmallVec<[WaitSet; 8]> = smallvec::smallvec![set];
        for _ in 0..SEARCH_STEPS {
            let Some(next) = pending.pop() else { break };
            let parts = &self.parts[next.0 as usize];
            if parts.binary_search(&other).is_ok() {
                return true;
            }
            pending.extend(parts.iter().rev().copied().take_while(|&part| part > other));
        }
        false
    }
}

/// The waits behind each node of a graph.
pub(crate) struct GraphWaits {
    pub sets: WaitSets,
    pub of_node: Vec<WaitSet>,
}

impl GraphWaits {
    pub(crate) fn of(graph: &Graph) -> GraphWaits {
        let of_node = Vec::with_capacity(graph.nodes().len());
        let mut this = GraphWaits { sets: WaitSets::default(), of_node };
        for node in graph.nodes() {
            let args = node.args.iter().map(|&arg| this.of_node[graph.producer_id(arg).index()]);
            let set = this.sets.union(args);
            let is_wait = matches!(node.op, Op::Wait(_));
            this.of_node.push(if is_wait { this.sets.with_new_wait(set) } else { set });
        }
        this
    }

    /// Names that are equal only for nodes that may run as one task. Those that a start needs are
    /// set apart, so that other compute cannot delay it.
    pub(crate) fn phases(graph: &Graph) -> Vec<WaitSet> {
        let GraphWaits { mut sets, mut of_node } = GraphWaits::of(graph);
        let (mut feeds_start, mut apart) = (vec![false; of_node.len()], FxHashMap::default());
        for (index, node) in graph.nodes().iter().enumerate().rev() {
            if feeds_start[index] || matches!(node.op, Op::Start(_)) {
                for &arg in &node.args {
                    feeds_start[graph.producer_id(arg).index()] = true;
                }
                let own = of_node[index];
                of_node[index] = *apart.entry(own).or_insert_with(|| sets.with_new_wait(own));
            }
        }
        of_node
    }
}
