//! Rules that order each rank's instructions.
//!
//! Of the instructions whose dependencies have been listed, the next is the one that the user's
//! rules put first, earlier rules over later. [`Rule::start_early_wait_late`],
//! [`Rule::lower_tag_first`] and [`Rule::planned`] break the ties, in that order.

mod listing;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use partita_ir::{Direction, Envelope, Source};

pub use self::listing::{Instruction, Kind, Listing};

pub use crate::error::RuleError;

/// Compares the instructions at two positions of a [`Listing`]. The lesser comes first.
pub type Comparison = Box<dyn Fn(usize, usize) -> Result<Ordering, RuleError>>;

type Prepare = dyn Fn(&Arc<Listing>) -> Result<Comparison, RuleError> + Send + Sync;

/// One preference about which instruction comes first.
#[derive(Clone)]
pub struct Rule(Arc<Prepare>);

impl Rule {
    /// `prepare` is called once for each rank's listing.
    pub fn new(
        prepare: impl Fn(&Arc<Listing>) -> Result<Comparison, RuleError> + Send + Sync + 'static,
    ) -> Rule {
        Rule(Arc::new(prepare))
    }

    /// Lower keys first. `key` is called once for each instruction.
    pub fn key<K: Ord + 'static>(key: impl Fn(&Instruction) -> K + Send + Sync + 'static) -> Rule {
        Rule::new(move |listing| {
            let keys: Vec<K> = listing.instructions.iter().map(&key).collect();
            Ok(Box::new(move |a, b| Ok(keys[a].cmp(&keys[b]))))
        })
    }

    /// The lesser instruction first.
    pub fn comparator(
        compare: impl Fn(&Instruction, &Instruction) -> Ordering + Send + Sync + 'static,
    ) -> Rule {
        let compare = Arc::new(compare);
        Rule::new(move |listing| {
            let (listing, compare) = (listing.clone(), compare.clone());
            let all = move |a, b| Ok(compare(&listing.instructions[a], &listing.instructions[b]));
            Ok(Box::new(all))
        })
    }

    /// Orders by [`Instruction::stage`].
    pub fn start_early_wait_late() -> Rule {
        Rule::key(Instruction::stage)
    }

    /// Orders by [`Instruction::tag_order`].
    pub fn lower_tag_first() -> Rule {
        Rule::key(Instruction::tag_order)
    }

    /// Keeps the planned order.
    pub fn planned() -> Rule {
        Rule::key(|instruction| instruction.position)
    }

    pub(crate) fn prepare(&self, listing: &Arc<Listing>) -> Result<Comparison, RuleError> {
        self.0(listing)
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rule")
    }
}

/// A rule equals only its clones.
impl PartialEq for Rule {
    fn eq(&self, other: &Rule) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Rule {}

/// All rules hash alike, since a closure has nothing that ranks could compare.
impl Hash for Rule {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
