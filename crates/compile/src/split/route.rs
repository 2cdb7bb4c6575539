//! Decides which boxes travel between which ranks.

use partita_base::Region;
use partita_plan::{ArrayId, Location, RegionMap};
use rustc_hash::FxHashMap;

use super::Job;

/// How many ranks one rank passes a box to, when bandwidth or when latency dominates its cost.
const FAN_OUT_LARGE: usize = 2;
const FAN_OUT_SMALL: usize = 8;

/// One box on its way from one rank to another.
pub(super) struct Transfer {
    pub array: ArrayId,
    pub region: Region,
    pub from: usize,
    pub to: usize,
    /// Shared by the transfers that carry the same elements to different ranks.
    pub parcel: usize,
    /// The position of the task that wrote the box, or `None` for an input.
    pub producer: Option<usize>,
    /// The earlier transfer that brought the box to `from`, unless it was made there.
    pub relay_of: Option<usize>,
    /// The position of the first task that reads it on `to`, or `None` if it only fills an output.
    pub consumer: Option<usize>,
    /// How long it occupies its link.
    pub seconds: f64,
}

/// The position of the task that wrote some elements, or `None` for those of an input.
type Producer = Option<usize>;

struct Router<'a> {
    job: Job<'a>,
    transfers: Vec<Transfer>,
    /// What each rank was sent of each producer's elements.
    delivered: FxHashMap<(ArrayId, Producer, usize), RegionMap<()>>,
    /// The transfers of each parcel so far. The first one's index names the parcel.
    parcels: FxHashMap<(ArrayId, Producer, Region), Vec<usize>>,
}

/// All transfers: first those that tasks need, by consumer, then those for outputs, by producer.
pub(super) fn route(job: Job<'_>) -> Vec<Transfer> {
    let Job { graph, placement, .. } = job;
    let ranks = job.topology.ranks.len();
    if ranks == 1 {
        return Vec::new();
    }
    let mut router = Router {
        job,
        transfers: Vec::new(),
        delivered: FxHashMap::default(),
        parcels: FxHashMap::default(),
    };
    let mut writers = vec![RegionMap::<usize>::default(); graph.arrays.len()];
    for (position, task) in placement.order.iter().enumerate() {
        let rank = job.slot(position).machine.rank;
        let accesses = &graph.tasks[task.index()].accesses;
        for access in accesses.iter().filter(|access| access.mode.reads()) {
            let array = access.array;
            let role = &graph.arrays[array.index()].role;
            if job.boundary.is_given(role) && !job.holds_whole(rank, array) {
                let home = job.boundary.location(role).and_then(Location::only_rank);
                for unwritten in writers[array.index()].gaps(&access.region) {
                    let whole = home.map(|home| vec![(home, unwritten.clone())]);
                    let keepers = whole.or_else(|| job.keepers(array, &unwritten));
                    for (keeper, part) in keepers.unwrap_or_default() {
                        router.deliver(array, part, None, (keeper, rank), Some(position));
                    }
                }
            }
            for (written, writer) in writers[array.index()].overlapping(&access.region) {
                if let Some(part) = written.intersect(&access.region) {
                    let owner = job.slot(*writer).machine.rank;
                    router.deliver(array, part, Some(*writer), (owner, rank), Some(position));
                }
            }
        }
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            writers[access.array.index()].assign(access.region.clone(), position);
        }
    }

    let mut results = Vec::new();
    for &array in &graph.outputs {
        results.extend(writers[array.index()].iter().map(|(part, writer)| (*writer, array, part)));
    }
    results.sort_unstable();
    for (writer, array, part) in results {
        let owner = job.slot(writer).machine.rank;
        // Counting from the owner gives each owner's tree other inner nodes.
        let others = (owner + 1..ranks).chain(0..owner);
        for rank in others.filter(|&rank| job.holds_whole(rank, array)) {
            router.deliver(array, part.clone(), Some(writer), (owner, rank), None);
        }
        for (keeper, part) in job.keepers(array, part).unwrap_or_default() {
            router.deliver(array, part, Some(writer), (owner, keeper), None);
        }
    }
    router.transfers
}

impl Router<'_> {
    /// Sends `to` whatever it still lacks of `region`, which `owner` has.
    fn deliver(
        &mut self,
        array: ArrayId,
        region: Region,
        producer: Producer,
        (owner, to): (usize, usize),
        consumer: Option<usize>,
    ) {
        if owner == to {
            return;
        }
        let held = self.delivered.entry((array, producer, to)).or_default();
        let missing = held.gaps(&region);
        for part in &missing {
            held.push(part.clone(), ());
        }
        let topology = self.job.topology;

        for region in missing {
            let bytes = self.job.graph.bytes(array, &region) as f64;
            let direct = topology.link(owner, to);
            let is_large = bytes / direct.bandwidth > direct.latency;
            let fan_out = if is_large { FAN_OUT_LARGE } else { FAN_OUT_SMALL };

            let earlier = self.parcels.entry((array, producer, region.clone())).or_default();
            let relay_of = (earlier.len() / fan_out).checked_sub(1).map(|parent| earlier[parent]);
            earlier.push(self.transfers.len());
            let from = relay_of.map_or(owner, |relay| self.transfers[relay].to);
            let link = topology.link(from, to);
            self.transfers.push(Transfer {
                array,
                region,
                from,
                to,
                parcel: earlier[0],
                producer,
                relay_of,
                consumer,
                seconds: link.latency + bytes / link.bandwidth,
            });
        }
    }
}
