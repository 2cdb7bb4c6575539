//! Gives a cluster's ranks the devices that their hosts have.

use partita_plan::{Device, Topology};
use partita_runtime::device::{Selection, discover};

use super::Cluster;
use crate::devices::describe;
use crate::{Error, ErrorKind, Result};

impl Cluster {
    /// These ranks, with the devices that `selection` finds on their hosts. Ranks on one host
    /// share out its devices, so each device has one rank.
    ///
    /// On an MPI cluster every rank must call this, each with its own selection.
    pub fn with_devices(&self, selection: Option<&Selection>) -> Result<Cluster> {
        self.with_devices_by_rank(&vec![selection.cloned(); self.size()])
    }

    /// As [`Cluster::with_devices`], with a selection for each rank.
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
        self.described_as(share_out(self.topology().clone(), offers))
    }
}

/// The inner error counts only if no rank finds a device, since not every host need have one.
fn search(selection: &Selection) -> Result<Result<Vec<Device>>> {
    let found = discover(selection).map_err(Error::from);
    let found = found.map(|found| found.iter().map(describe).collect());
    if let Selection::Named(_) = selection { found.map(Ok) } else { Ok(found) }
}

/// Gives each device to the rank that has the fewest so far, of those on its host that found it.
fn share_out(mut topology: Topology, offers: Vec<Vec<Device>>) -> Topology {
    let mut takers = std::collections::BTreeMap::<_, Vec<(usize, Device)>>::new();
    for (rank, offer) in offers.into_iter().enumerate() {
        topology.ranks[rank].devices.clear();
        for device in offer {
            let key = (topology.ranks[rank].host.clone(), device.index, device.name.clone());
            takers.entry(key).or_default().push((rank, device));
        }
    }
    for takers in takers.into_values() {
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
        let cards = |count| (0..count).map(|index| Device::typical("card", index)).collect();
        let shared = share_out(topology, [3, 0, 3, 1, 1].map(cards).into());
        let indices = shared.ranks.iter().map(|rank| rank.devices.iter().map(|it| it.index));
        let indices: Vec<Vec<_>> = indices.map(Iterator::collect).collect();
        assert_eq!(indices, [&[0, 2][..], &[], &[1], &[0], &[]]);
    }
}
