//! Decides which boxes travel between which ranks.

use partita_base::Region;
use partita_plan::{ArrayId, Location, RegionMap, Role};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Job;
use super::draft::task_at;
use super::gathers::{FEWEST_MEMBERS, Sharing};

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
    /// It starts at this position at the earliest, once no gather writes its box.
    pub not_before: usize,
    /// How long it occupies its link.
    pub seconds: f64,
}

/// The position of the task that wrote some elements, or `None` for those of an input.
type Producer = Option<usize>;

/// Some elements, who made them, and the rank that has them.
type Source = (Region, Producer, usize);

#[derive(Default)]
pub(super) struct Routes {
    /// First those that tasks need, by consumer, then those for outputs.
    pub transfers: Vec<Transfer>,
    /// By position.
    pub sharings: Vec<Sharing>,
}

/// What has happened to one array so far.
#[derive(Clone, Default)]
struct Trail {
    /// By position.
    writers: RegionMap<usize>,
    /// The box of each transfer, if a gather is possible.
    sent: RegionMap<()>,
    sharings: RegionMap<usize>,
}

struct Router<'a> {
    job: Job<'a>,
    routes: Routes,
    /// For each rank, the first that has its host.
    hosts: Vec<usize>,
    trails: Vec<Trail>,
    /// What each rank was sent of each producer's elements.
    delivered: FxHashMap<(ArrayId, Producer, usize), RegionMap<()>>,
    /// The first transfer of each parcel, which names it.
    parcels: FxHashMap<(ArrayId, Producer, Region), usize>,
    /// The transfers of a parcel within one host, or else between hosts.
    trees: FxHashMap<(usize, Option<usize>), SmallVec<[usize; 2]>>,
    /// The transfer that brought a parcel to a host.
    landings: FxHashMap<(usize, usize), usize>,
}

pub(super) fn route(job: Job<'_>) -> Routes {
    let (ranks, tasks) = (&job.topology.ranks, job.placement.order.len());
    if ranks.len() == 1 {
        return Routes::default();
    }
    let mut firsts = FxHashMap::default();
    let hosts = ranks.iter().enumerate().map(|(rank, it)| *firsts.entry(&it.host).or_insert(rank));
    let mut router = Router {
        job,
        routes: Routes::default(),
        hosts: hosts.collect(),
        trails: vec![Trail::default(); job.graph.arrays.len()],
        delivered: FxHashMap::default(),
        parcels: FxHashMap::default(),
        trees: FxHashMap::default(),
        landings: FxHashMap::default(),
    };
    let common_reads = job.common_reads();
    for position in 0..tasks {
        let (rank, accesses) = (job.slot(position).machine.rank, &task_at(job, position).accesses);
        for (at, access) in accesses.iter().enumerate().filter(|(_, it)| it.mode.reads()) {
            if let Some(readers) = common_reads.get(&(position, at)) {
                router.share(access.array, &access.region, readers, job.beginning(position));
            }
            router.fetch(access.array, &access.region, rank, Some(job.beginning(position)));
        }
        for access in accesses.iter().filter(|access| access.mode.writes()) {
            router.trails[access.array.index()].writers.assign(access.region.clone(), position);
        }
    }
    router.complete_outputs();
    router.routes
}

impl Router<'_> {
    fn complete_outputs(&mut self) {
        let (job, ranks) = (self.job, self.hosts.len());
        let (everyone, mut results) = (Vec::from_iter(0..ranks), Vec::new());
        for &array in &job.graph.outputs {
            let written = || self.trails[array.index()].writers.iter();
            let parts: Vec<_> = written().map(|(part, by)| (*by, array, part.clone())).collect();
            let elements: usize = written().map(|it| it.0.elements()).sum();
            let hull = written().map(|it| it.0.clone()).reduce(|a, b| a.hull(&b));
            let is_for_all = (0..ranks).all(|rank| job.holds_whole(rank, array));
            let hull = hull.filter(|hull| is_for_all && hull.elements() == elements);
            if !hull.is_some_and(|it| self.share(array, &it, &everyone, job.placement.order.len()))
            {
                results.extend(parts);
            }
        }
        results.sort_unstable();
        for (writer, array, part) in results {
            let owner = job.slot(writer).machine.rank;
            // Counting from the owner gives each owner's tree other inner nodes.
            let others = (owner + 1..ranks).chain(0..owner);
            for rank in others.filter(|&rank| job.holds_whole(rank, array)) {
                self.deliver(array, (part.clone(), Some(writer), owner), rank, None);
            }
            for (keeper, part) in job.keepers(array, &part).unwrap_or_default() {
                self.deliver(array, (part, Some(writer), owner), keeper, None);
            }
        }
    }

    /// Where `rank` finds the elements of `region`, but for those that it was called with.
    fn sources(&self, array: ArrayId, region: &Region, rank: usize) -> Vec<Source> {
        let (job, writers) = (self.job, &self.trails[array.index()].writers);
        let (role, mut sources) = (&job.graph.arrays[array.index()].role, Vec::new());
        if job.boundary.is_given(role) && !job.holds_whole(rank, array) {
            let home = job.boundary.location(role).and_then(Location::only_rank);
            for unwritten in writers.gaps(region) {
                let whole = home.map(|home| vec![(home, unwritten.clone())]);
                let keepers = whole.or_else(|| job.keepers(array, &unwritten)).unwrap_or_default();
                sources.extend(keepers.into_iter().map(|(keeper, part)| (part, None, keeper)));
            }
        }
        let written = writers.inside(region).into_iter();
        sources.extend(written.map(|(part, by)| (part, Some(by), job.slot(by).machine.rank)));
        sources
    }

    fn fetch(&mut self, array: ArrayId, region: &Region, rank: usize, consumer: Option<usize>) {
        for source in self.sources(array, region, rank) {
            self.deliver(array, source, rank, consumer);
        }
    }

    /// The sharings that have given `rank` some of what `producer` left in `region`.
    fn shared_with<'r>(
        &'r self,
        (array, region): (ArrayId, &Region),
        producer: Producer,
        rank: usize,
    ) -> impl Iterator<Item = &'r Sharing> + use<'r> {
        let met = self.trails[array.index()].sharings.overlapping(region);
        met.map(|&(_, it)| &self.routes.sharings[it])
            .filter(move |it| producer < Some(it.position) && it.team.place_of(rank).is_some())
    }

    /// Gives `region` to all `readers` by collectives, unless single messages do as well.
    fn share(
        &mut self,
        array: ArrayId,
        region: &Region,
        readers: &[usize],
        position: usize,
    ) -> bool {
        let job = self.job;
        if readers.len() < FEWEST_MEMBERS
            || !job.may_share(array, region, self.routes.sharings.len())
        {
            return false;
        }
        let is_writable =
            matches!(job.graph.arrays[array.index()].role, Role::Temporary | Role::Output(_));
        let was_called_with = |rank| {
            !is_writable
                && (job.holds_whole(rank, array) || job.input_piece(rank, array, region).is_some())
        };
        let mut members: Vec<_> =
            readers.iter().copied().filter(|&it| !was_called_with(it)).collect();
        let sources = members.last().map_or(Vec::new(), |&rank| self.sources(array, region, rank));
        let latest = sources.iter().filter_map(|it| it.1).max();
        let mut owners: Vec<_> = sources.iter().map(|it| it.2).collect();
        owners.sort_unstable();
        owners.dedup();
        let is_filled =
            sources.iter().map(|it| it.0.elements()).sum::<usize>() == region.elements();
        members.retain(|&rank| {
            let mut earlier = self.shared_with((array, region), latest, rank);
            owners != [rank] && !earlier.any(|it| it.region.contains(region))
        });
        let [first, .., last] = members[..] else { return false };
        let sent = self.trails[array.index()].sent.inside(region);
        let copies =
            sent.iter().map(|it| it.0.elements() as f64).sum::<f64>() / region.elements() as f64;
        let link = job.topology.link(first, last);
        let seconds = job.graph.bytes(array, region) as f64 / link.bandwidth;
        let pays = owners.len() >= FEWEST_MEMBERS || seconds > link.latency * members.len() as f64;
        if members.len() + 1 < FEWEST_MEMBERS
            || !is_filled
            || !pays
            || 2.0 * copies > members.len() as f64
        {
            return false;
        }
        let (sharing, bands) =
            Sharing::new((array, region), (&members, &self.hosts), (position, seconds));
        for (rank, band) in bands {
            let consumer = Some(position).filter(|&it| it < job.placement.order.len());
            self.fetch(array, &band, rank, consumer);
        }
        self.trails[array.index()].sharings.push(region.clone(), self.routes.sharings.len());
        self.routes.sharings.push(sharing);
        true
    }

    /// Sends `to` whatever it still lacks of a source.
    fn deliver(&mut self, array: ArrayId, source: Source, to: usize, consumer: Option<usize>) {
        let (region, producer, owner) = source;
        if owner == to {
            return;
        }
        let mut missing = vec![region.clone()];
        for sharing in self.shared_with((array, &region), producer, to) {
            missing = missing.iter().flat_map(|it| it.subtract(&sharing.region)).collect();
        }
        for wanted in missing {
            let held = self.delivered.entry((array, producer, to)).or_default();
            let parts = held.gaps(&wanted);
            parts.iter().for_each(|part| held.push(part.clone(), ()));
            parts
                .into_iter()
                .for_each(|part| self.send(array, (part, producer, owner), to, consumer));
        }
    }

    /// Adds `to` to the trees of a parcel, in which it comes to each host once.
    fn send(&mut self, array: ArrayId, source: Source, to: usize, consumer: Option<usize>) {
        let ((region, producer, owner), topology) = (source, self.job.topology);
        let (index, host) = (self.routes.transfers.len(), self.hosts[to]);
        let parcel = *self.parcels.entry((array, producer, region.clone())).or_insert(index);
        let (root, within) = match self.hosts[owner] == host {
            true => (None, Some(host)),
            false => match *self.landings.entry((parcel, host)).or_insert(index) {
                landing if landing < index => (Some(landing), Some(host)),
                _ => (None, None),
            },
        };
        let holder = |relay: Option<usize>| relay.map_or(owner, |it| self.routes.transfers[it].to);
        let (bytes, direct) =
            (self.job.graph.bytes(array, &region) as f64, topology.link(holder(root), to));
        let is_large = bytes / direct.bandwidth > direct.latency;
        let fan_out = if is_large { FAN_OUT_LARGE } else { FAN_OUT_SMALL };
        let tree = self.trees.entry((parcel, within)).or_default();
        let relay_of = (tree.len() / fan_out).checked_sub(1).map(|parent| tree[parent]).or(root);
        tree.push(index);

        let (from, trail) = (holder(relay_of), &mut self.trails[array.index()]);
        let needed = consumer.unwrap_or(self.job.placement.order.len());
        let gathers =
            trail.sharings.overlapping(&region).map(|it| self.routes.sharings[it.1].position);
        let not_before = gathers.filter(|&it| it < needed).max().map_or(0, |it| it + 1);
        if self.hosts.len() >= FEWEST_MEMBERS {
            trail.sent.push(region.clone(), ());
        }
        let link = topology.link(from, to);
        self.routes.transfers.push(Transfer {
            array,
            region,
            from,
            to,
            parcel,
            producer,
            relay_of,
            consumer,
            not_before,
            seconds: link.latency + bytes / link.bandwidth,
        });
    }
}
