//! Arranges for many ranks to get one box by collectives, in which it crosses the network once for each host.
//!
//! The ranks of a host each take one slice of the box, and gather that with their likes on the other
//! hosts. Then each host gathers its slices.

use std::collections::BTreeMap;

use partita_base::Region;
use partita_plan::{ArrayId, Gather, MAX_TAG, Mode, Team, bands};
use rustc_hash::FxHashMap;

use super::Job;
use super::draft::task_at;

/// Fewer ranks, or the parts from fewer, go as well by a tree.
pub(crate) const FEWEST_MEMBERS: usize = 8;
/// Each takes tags from the other messages.
const MOST_SHARINGS: usize = 4096;
const TAGS_EACH: usize = 2 * Gather::TAGS as usize;

/// One box that a team gets just before the task at `position`, or else after the last.
pub(super) struct Sharing {
    pub array: ArrayId,
    pub region: Region,
    pub team: Team,
    pub position: usize,
    pub seconds: f64,
    /// Those between hosts, and then those within one.
    pub phases: [Vec<Collective>; 2],
}

pub(super) struct Collective {
    pub region: Region,
    pub team: Team,
    pub givers: usize,
}

impl Sharing {
    /// Gives with it the band that each rank must have beforehand. `hosts` has one for each rank.
    pub(super) fn new(
        (array, region): (ArrayId, &Region),
        (members, hosts): (&[usize], &[usize]),
        (position, seconds): (usize, f64),
    ) -> (Sharing, Vec<(usize, Region)>) {
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        members.iter().for_each(|&rank| groups.entry(hosts[rank]).or_default().push(rank));
        let slices = groups.values().map(Vec::len).min().expect("it has members");
        let (mut between, mut given) = (Vec::new(), Vec::new());
        for slice in 0..slices {
            let region = bands(region, slices, slice..slice + 1);
            let mut likes: Vec<_> = groups.values().map(|group| group[slice]).collect();
            likes.sort_unstable();
            // A gather needs something to cut.
            if region.elements() < 2 {
                given.extend(likes.iter().map(|&rank| (rank, region.clone())));
                continue;
            }
            let givers = likes.len();
            let band = |(at, &rank)| (rank, bands(&region, givers, at..at + 1));
            given.extend(likes.iter().enumerate().map(band));
            between.extend((givers > 1).then(|| Collective {
                region,
                team: Team::of(likes),
                givers,
            }));
        }
        let within = groups.into_values().filter(|group| group.len() > 1).map(|group| Collective {
            region: region.clone(),
            team: Team::of(group),
            givers: slices,
        });
        let (team, phases) = (Team::of(members.iter().copied()), [between, within.collect()]);
        given.retain(|(_, band)| !band.is_empty());
        (Sharing { array, region: region.clone(), team, position, seconds, phases }, given)
    }
}

impl Job<'_> {
    /// How many tags the exchanges and so many sharings leave for other messages.
    pub(super) fn free_tags(&self, sharings: usize) -> usize {
        MAX_TAG as usize + 1 - self.graph.exchanges.len() - TAGS_EACH * sharings
    }

    pub(super) fn tag(&self, sharing: usize, phase: usize) -> u32 {
        self.free_tags(sharing + 1) as u32 + Gather::TAGS * phase as u32
    }

    /// Whether a collective could carry the box, after so many others.
    pub(super) fn may_share(&self, array: ArrayId, region: &Region, earlier: usize) -> bool {
        let info = &self.graph.arrays[array.index()];
        earlier < MOST_SHARINGS
            && region.elements() >= 2
            && region.is_contiguous_in(&Region::whole(&info.ty.shape))
            && !info.role.is_file()
            // A bus would have to know what a collective overwrites.
            && self.topology.ranks.iter().all(|rank| rank.devices.is_empty())
    }

    /// For the first position and access of each box that many ranks read with no write to its array in
    /// between, those ranks in ascending order.
    pub(super) fn common_reads(&self) -> FxHashMap<(usize, usize), Vec<usize>> {
        let mut writes = vec![0_usize; self.graph.arrays.len()];
        let mut reads = FxHashMap::<_, ((usize, usize), Vec<usize>)>::default();
        let tasks = self.placement.order.len();
        for position in (0..tasks).filter(|_| self.topology.ranks.len() >= FEWEST_MEMBERS) {
            let accesses = &task_at(*self, position).accesses;
            for (at, access) in accesses.iter().enumerate().filter(|it| it.1.mode == Mode::Read) {
                let key = (access.array, &access.region, writes[access.array.index()]);
                let (_, ranks) = reads.entry(key).or_insert(((position, at), Vec::new()));
                ranks.push(self.slot(position).machine.rank);
            }
            let written = accesses.iter().filter(|access| access.mode.writes());
            written.for_each(|access| writes[access.array.index()] += 1);
        }
        let distinct = |(first, mut ranks): (_, Vec<usize>)| {
            ranks.sort_unstable();
            ranks.dedup();
            (ranks.len() >= FEWEST_MEMBERS).then_some((first, ranks))
        };
        reads.into_values().filter_map(distinct).collect()
    }
}
