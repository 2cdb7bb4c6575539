//! Named groups of ranks, such as racks or sites, and the links that join them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Link;

/// Named groups of ranks, such as racks or sites, and the links that join them.
///
/// A group is known by its position among the names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Groups {
    names: Vec<String>,
    /// The group of each rank. Ranks past the end are in none.
    members: Vec<Option<usize>>,
    /// By the two groups, ascending.
    links: BTreeMap<[usize; 2], Link>,
}

impl Groups {
    /// Puts `ranks` in the group of this name, which is made if it is new.
    pub fn add(&mut self, name: &str, ranks: std::ops::Range<usize>) {
        let group = self.find(name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        });
        self.members.resize(self.members.len().max(ranks.end), None);
        self.members[ranks].fill(Some(group));
    }

    /// Of every group, in the order in which they were made.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The group of this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    /// The group that `rank` is in, if it is in one.
    pub fn of_rank(&self, rank: usize) -> Option<usize> {
        *self.members.get(rank)?
    }

    /// Sets the link between the hosts of two groups, or among those of one. Gives the old one.
    pub fn join(&mut self, [a, b]: [usize; 2], link: Link) -> Option<Link> {
        self.links.insert([a.min(b), a.max(b)], link)
    }

    /// Every link that was set, with its two groups.
    pub fn links(&self) -> impl Iterator<Item = ([usize; 2], Link)> {
        self.links.iter().map(|(&groups, &link)| (groups, link))
    }

    /// The link between two ranks' groups, if they have their own.
    pub(crate) fn link(&self, from: usize, to: usize) -> Option<Link> {
        let (a, b) = (self.of_rank(from)?, self.of_rank(to)?);
        self.links.get(&[a.min(b), a.max(b)]).copied()
    }

    /// Whether every group that is referred to has a name.
    pub(crate) fn are_named(&self) -> bool {
        let mut used = self.members.iter().flatten().chain(self.links.keys().flatten());
        used.all(|&group| group < self.names.len())
    }
}
