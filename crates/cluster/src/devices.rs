//! Gives a cluster's ranks the devices that their hosts have.

use std::collections::BTreeMap;

use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Device, Topology};
use partita_runtime::device::{Selection, discover};

use crate::device_guess::describe;
use crate::ranks::Cluster;

/// A device that a rank found, and its card's identity.
type Offer = (Device, Vec<u8>);

impl Cluster {
    /// These ranks, with the devices that `selection` finds on their hosts. Ranks on one host
    /// share out its devices, so each device has one rank.
    ///
    /// On an MPI cluster every rank must call this, each with its own selection.
    pub fn with_devices(&self, selection: Option<&Selection>) -> Result<Cluster> {
        self.with_devices_by_rank(&vec![selection.cloned(); self.size()])
    }

    /// As [`Cluster::with_devices`], with a selection for each rank.
    #[doc(hidden)]
    pub fn with_devices_by_rank(&self, selections: &[Option<Selection>]) -> Result<Cluster> {
        let search = |rank: usize| {
            if selections.len() != self.size() {
                let (given, ranks) = (selections.len(), self.size());
                let message =
                    format!("devices has {given} entries, for a cluster of {ranks} ranks");
                return Err(Error::new(ErrorKind::Option, message));
            }
            selections[rank].as_ref().map(search).transpose()
        };
        let findings = match self.group() {
            None => Error::of_ranks((0..self.size()).map(search).collect())?,
            Some(group) => {
                let _turn = group.turn()?;
                group.agree(search(self.rank()), &group.arrival_watch(None))?
            }
        };
        let finds_some = findings.iter().flatten().any(Result::is_ok);
        let offer = |finding: Option<Result<_>>| match finding {
            Some(Err(_)) if finds_some => Ok(Vec::new()),
            finding => finding.unwrap_or(Ok(Vec::new())),
        };
        let offers = Error::of_ranks(findings.into_iter().map(offer).collect())?;
        let make = if self.is_found() { Cluster::found } else { Cluster::new };
        Ok(make(share_out(self.topology().clone(), offers), self.same_ranks()?))
    }
}

/// The inner error counts only if no rank finds a device, since not every host need have one.
fn search(selection: &Selection) -> Result<Result<Vec<Offer>>> {
    let found = discover(selection).map_err(Error::from);
    let found =
        found.map(|found| found.into_iter().map(|it| (describe(&it), it.identity)).collect());
    if let Selection::Named(_) = selection { found.map(Ok) } else { Ok(found) }
}

/// Gives each device to the rank that has the fewest so far, of those on its host that found it.
fn share_out(mut topology: Topology, offers: Vec<Vec<Offer>>) -> Topology {
    let mut takers = BTreeMap::<_, Vec<(usize, Device)>>::new();
    for (rank, offer) in offers.into_iter().enumerate() {
        topology.ranks[rank].devices.clear();
        // Ranks may number cards differently. Those that no identity tells apart go by their order.
        let mut counts = BTreeMap::<_, usize>::new();
        for (device, identity) in offer {
            let card = (topology.ranks[rank].host.clone(), device.name.clone(), identity);
            let count = *counts.entry(card.clone()).and_modify(|count| *count += 1).or_default();
            takers.entry((card, count)).or_default().push((rank, device));
        }
    }
    let mut cards: Vec<_> = takers.into_values().collect();
    // Cards that few ranks see go first, so that those ranks are not served twice.
    cards.sort_by_key(|takers| (takers.len(), takers[0].1.index));
    for takers in cards {
        let taker = takers.into_iter().min_by_key(|(rank, _)| topology.ranks[*rank].devices.len());
        let (rank, device) = taker.expect("some rank found it");
        topology.ranks[rank].devices.push(device);
    }
    topology
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_on_one_host_share_out_its_devices() {
        let mut topology = Topology::uniform(5, 1);
        topology.ranks[3..].iter_mut().for_each(|rank| rank.host = "other".into());
        let cards =
            |count| (0..count).map(|index| (Device::typical("card", index), vec![])).collect();
        let shared = share_out(topology, [3, 0, 3, 1, 1].map(cards).into());
        let indices = shared.ranks.iter().map(|rank| rank.devices.iter().map(|it| it.index));
        let indices: Vec<Vec<_>> = indices.map(Iterator::collect).collect();
        assert_eq!(indices, [&[0, 2][..], &[], &[1], &[0], &[]]);
    }

    #[test]
    fn ranks_that_are_shown_different_cards_each_get_their_own() {
        let indices = |seen: &[&[u8]]| -> Vec<Vec<usize>> {
            let offer = |(index, &card)| (Device::typical("card", index), vec![card]);
            let offers = seen.iter().map(|cards| cards.iter().enumerate().map(offer).collect());
            let shared = share_out(Topology::uniform(seen.len(), 1), offers.collect());
            shared.ranks.iter().map(|it| it.devices.iter().map(|it| it.index).collect()).collect()
        };
        assert_eq!(indices(&[&[7], &[8], &[9]]), [[0], [0], [0]]);
        assert_eq!(indices(&[&[7], &[7], &[8], &[8]]), [&[0][..], &[], &[0], &[]]);
        assert_eq!(indices(&[&[7, 8], &[8, 7]]), [[0], [0]]);
        assert_eq!(indices(&[&[7, 8], &[7]]), [[1], [0]]);
    }
}
