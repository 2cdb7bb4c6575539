//! Whom each rank talks to in a collective step: a few others, and across hosts only if it leads its own.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

/// One rank's part in telling all ranks of all. It hears from its children, then swaps what it knows
/// with each partner in turn, and then tells its children. A child's one partner is its parent.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub children: Vec<usize>,
    pub partners: Vec<usize>,
}

pub(crate) struct Routes {
    pub own: Arc<Route>,
    /// The ranks of each team, ascending. A team is a host, or a rank if there is only one host.
    teams: Vec<Vec<usize>>,
    /// For each rank, its team and its position there.
    places: Vec<(usize, usize)>,
    rank: usize,
}

/// In a binomial tree of positions, whose root is 0.
fn parent(position: usize) -> Option<usize> {
    position.checked_ilog2().map(|level| position - (1 << level))
}

/// Those with the most descendants come first.
fn children(position: usize, count: usize) -> impl Iterator<Item = usize> {
    let levels = position.checked_ilog2().map_or(0, |level| level + 1)..;
    levels.map(move |level| position + (1 << level)).take_while(move |&child| child < count)
}

impl Routes {
    /// `hosts` has a name for the host of each rank.
    pub(crate) fn new<H: Hash + Eq>(rank: usize, hosts: impl Iterator<Item = H>) -> Routes {
        let (mut teams, mut numbers) = (Vec::new(), FxHashMap::default());
        for (rank, host) in hosts.enumerate() {
            let team = *numbers.entry(host).or_insert(teams.len());
            teams.resize(teams.len().max(team + 1), Vec::new());
            teams[team].push(rank);
        }
        if let [only] = &teams[..] {
            teams = only.iter().map(|&rank| vec![rank]).collect();
        }
        let mut places = vec![(0, 0); teams.iter().map(Vec::len).sum()];
        for (team, ranks) in teams.iter().enumerate() {
            ranks.iter().enumerate().for_each(|(position, &rank)| places[rank] = (team, position));
        }
        let mut routes = Routes { own: Arc::default(), teams, places, rank };
        routes.own = Arc::new(routes.route());
        routes
    }

    /// A team reports to its leader along a tree, and leaders pair off by recursive doubling. Those
    /// beyond the last power of two are children of the first ones.
    fn route(&self) -> Route {
        let (team, position) = self.places[self.rank];
        let (mates, leader) = (&self.teams[team], |team: usize| self.teams[team][0]);
        let mut children: Vec<_> = children(position, mates.len()).map(|it| mates[it]).collect();
        let levels = self.teams.len().ilog2();
        let partners = match parent(position) {
            Some(parent) => vec![mates[parent]],
            None if team >> levels > 0 => vec![leader(team - (1 << levels))],
            None => {
                children.extend(self.teams.get(team + (1 << levels)).map(|extra| extra[0]));
                (0..levels).map(|level| leader(team ^ (1 << level))).collect()
            }
        };
        Route { children, partners }
    }

    /// This rank's parent and children in a tree from `root` that enters each host once.
    pub(crate) fn tree(&self, root: usize) -> (Option<usize>, Vec<usize>) {
        self.family(self.rank, root)
    }

    /// `rank` and all below it in that tree, each before its children.
    pub(crate) fn branch(&self, rank: usize, root: usize) -> Vec<usize> {
        let (mut ranks, mut pending) = (Vec::new(), vec![rank]);
        while let Some(next) = pending.pop() {
            ranks.push(next);
            pending.extend(self.family(next, root).1.into_iter().rev());
        }
        ranks
    }

    fn family(&self, rank: usize, root: usize) -> (Option<usize>, Vec<usize>) {
        // Teams, and the members of the root's, are counted from the root.
        let ((first_team, first), teams) = (self.places[root], self.teams.len());
        let shift = |team: usize| if team == 0 { first } else { 0 };
        let rank_at = |team: usize, position: usize| {
            let ranks = &self.teams[(team + first_team) % teams];
            ranks[(position + shift(team)) % ranks.len()]
        };
        let (team, position) = self.places[rank];
        let (mates, team) = (self.teams[team].len(), (team + teams - first_team) % teams);
        let position = (position + mates - shift(team)) % mates;
        let leaders = children(team, teams).filter(|_| position == 0).map(|it| rank_at(it, 0));
        let below = leaders.chain(children(position, mates).map(|it| rank_at(team, it)));
        let above = parent(position).map(|it| rank_at(team, it));
        (above.or_else(|| parent(team).map(|it| rank_at(it, 0))), below.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    /// The host of each rank: one for all, in blocks, in turn, and uneven.
    fn layouts() -> impl Iterator<Item = Vec<usize>> {
        let rules: [fn(usize) -> usize; 5] = [|_| 0, |r| r, |r| r / 8, |r| r % 5, usize::isqrt];
        (1..20)
            .chain([64, 100])
            .flat_map(move |size| rules.map(|rule| (0..size).map(rule).collect()))
    }

    fn all_routes(hosts: &[usize]) -> Vec<Routes> {
        (0..hosts.len()).map(|rank| Routes::new(rank, hosts.iter())).collect()
    }

    #[test]
    fn every_rank_hears_of_all_from_a_few_and_only_leaders_cross_hosts() {
        for hosts in layouts() {
            let (size, all) = (hosts.len(), all_routes(&hosts));
            let mut known: Vec<_> = (0..size).map(|rank| BTreeSet::from([rank])).collect();
            let (mut mail, mut done) = (BTreeMap::new(), vec![0; size]);
            for rank in (0..size).cycle().take(32 * size) {
                let Route { children, partners } = &*all[rank].own;
                let hearing = children.iter().map(|&peer| (peer, false));
                let swaps = partners.iter().flat_map(|&peer| [(peer, true), (peer, false)]);
                let moves = hearing.chain(swaps).chain(children.iter().map(|&peer| (peer, true)));
                for (peer, sends) in moves.skip(done[rank]) {
                    let is_leader = !hosts[..rank].contains(&hosts[rank]);
                    assert!(is_leader || hosts[peer] == hosts[rank]);
                    if sends {
                        mail.insert((rank, peer), known[rank].clone());
                    } else {
                        let Some(news) = mail.remove(&(peer, rank)) else { break };
                        known[rank].extend(news);
                    }
                    done[rank] += 1;
                }
                assert!(children.len() + partners.len() <= size.ilog2() as usize + 2);
            }
            assert!(mail.is_empty() && known.iter().all(|it| it.len() == size), "{hosts:?}");
        }
    }

    #[test]
    fn a_tree_reaches_every_rank_and_enters_each_host_once() {
        for hosts in layouts() {
            let all = all_routes(&hosts);
            for root in 0..hosts.len() {
                assert_eq!(all[root].tree(root).0, None);
                let (mut reached, mut next, mut crossings) = (vec![root], 0, 0);
                while let Some(&rank) = reached.get(next) {
                    for child in all[rank].tree(root).1 {
                        assert_eq!(all[child].tree(root).0, Some(rank));
                        crossings += usize::from(hosts[child] != hosts[rank]);
                        reached.push(child);
                    }
                    next += 1;
                }
                assert_eq!(reached.len(), hosts.len());
                assert_eq!(crossings + 1, BTreeSet::from_iter(&hosts).len());
            }
        }
    }
}
