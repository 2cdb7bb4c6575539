//! Finds the teams of ranks that hold an array in bands and read it in bands across those, and gives each
//! team one collective in place of a message for each pair.

use std::collections::BTreeMap;

use partita_base::{ArrayType, Region, Span};
use partita_plan::{Access, ArrayId, Bands, Cut, Exchange, Mode, Role, Task, Team};

use super::builder::Body;
use super::regroup::{Regrouper, label_of};

/// Between fewer ranks, single messages cost the planner little, and each overlaps with other tasks.
const FEWEST_MEMBERS: usize = 16;
/// Readers may overlap, or leave gaps, by this factor.
const MOST_UNEVEN: usize = 2;

/// What one rank takes, and the task and the access of each of its readers.
struct Taker {
    span: Span,
    readers: Vec<(usize, usize)>,
}

/// By rank.
type Takers = BTreeMap<usize, Taker>;

impl Regrouper<'_, '_> {
    /// Serves the batch's reads that are like `sample`, and says whether there was a team for that.
    /// If it `must`, ranks may first fetch the bands that they are to give.
    pub(super) fn exchange(&mut self, batch: &mut [Task], sample: &Access, must: bool) -> bool {
        let (array, read) = (sample.array, &sample.region);
        let mut accesses = batch.iter().flat_map(|task| &task.accesses);
        if accesses.any(|it| it.array == array && it.mode.writes()) {
            return false;
        }
        let holders = self.holders(array, read);
        let Some((held, _)) = holders.get(holders.len() / 2) else { return false };
        let crossed = (0..read.len()).max_by_key(|&it| read[it].len() / held[it].len());
        let others = (0..read.len()).filter(|&axis| Some(axis) != crossed);
        let cut = others.max_by_key(|&it| held[it].len() / read[it].len());
        let Some((crossed, cut)) = crossed.zip(cut) else { return false };
        let is_alike = |it: &Access| {
            it.array == array
                && MOST_UNEVEN * it.region[crossed].len() > read[crossed].len()
                && it.region[cut].len() <= MOST_UNEVEN * read[cut].len()
        };
        let mut teams = BTreeMap::<Region, Takers>::new();
        for (task, Task { accesses, owner, .. }) in batch.iter().enumerate() {
            for (at, Access { region, .. }) in
                accesses.iter().enumerate().filter(|it| is_alike(it.1))
            {
                let middle = |span: &Span| span.start.midpoint(span.end);
                let centre = region.iter().map(|it| Span::new(middle(it), middle(it) + 1));
                let Some((held, _)) = self.holders(array, &centre.collect()).pop() else {
                    continue;
                };
                let (team, span) = (teams.entry(region.with(cut, held[cut])), region[cut]);
                let taker = team.or_default().entry(self.owning.rank(*owner));
                let taker = taker.or_insert(Taker { span, readers: Vec::new() });
                taker.span = hull(taker.span, span);
                taker.readers.push((task, at));
            }
        }
        let before = self.builder.tasks.exchanges.len();
        for (region, takers) in teams {
            if let Some((region, given)) = self.givers(array, region, [crossed, cut], &takers, must)
            {
                let taken = Bands::new(cut, takers.values().map(|it| it.span).collect());
                self.push_exchange(batch, (array, region), [given, taken], &takers);
            }
        }
        self.builder.tasks.exchanges.len() > before
    }

    /// The box of a team's exchange and the band that each member gives, if it should have one.
    fn givers(
        &self,
        array: ArrayId,
        mut region: Region,
        [axis, cut]: [usize; 2],
        takers: &Takers,
        must: bool,
    ) -> Option<(Region, Bands)> {
        let spans = || takers.values().map(|it| it.span);
        region[cut] = spans().reduce(hull)?;
        let (all, taken) = (region[cut].len(), spans().map(Span::len).sum::<usize>());
        let suits = (FEWEST_MEMBERS..=region[axis].len()).contains(&takers.len())
            && all.max(taken) <= MOST_UNEVEN * all.min(taken)
            && self.builder.tasks.exchanges.len() < Exchange::MOST;
        suits.then_some(())?;
        let mut held = BTreeMap::<usize, Span>::new();
        for (part, rank) in self.holders(array, &region) {
            let span = part[axis].intersect(region[axis]);
            held.entry(rank).and_modify(|it| *it = hull(*it, span)).or_insert(span);
        }
        let reached =
            held.values().try_fold(region[axis].start, |at, it| (it.start == at).then_some(it.end));
        let spans = if held.keys().eq(takers.keys()) && reached == Some(region[axis].end) {
            held.into_values().collect()
        } else {
            let even = must.then(|| Cut::even(axis, takers.len()))?;
            (0..takers.len()).map(|place| even.block(region[axis], place)).collect()
        };
        Some((region, Bands::new(axis, spans)))
    }

    fn push_exchange(
        &mut self,
        batch: &mut [Task],
        (array, region): (ArrayId, Region),
        [given, taken]: [Bands; 2],
        takers: &Takers,
    ) {
        let (team, number) = (Team::of(takers.keys().copied()), self.builder.tasks.exchanges.len());
        let mut exchange = Exchange { team, region, given, taken, staging: array };
        let longest = |bands: &Bands| bands.spans.iter().map(|it| it.len()).max().unwrap_or(0);
        let most = longest(&exchange.given) * exchange.taken.length
            + longest(&exchange.taken) * exchange.given.length;
        let info = &self.builder.tasks.arrays[array.index()];
        let (ty, source) = (ArrayType::new(info.ty.dtype, &[most * exchange.unit()]), info.source);
        exchange.staging = self.builder.new_array(ty, Role::Temporary, source);
        for (place, (&rank, Taker { readers, .. })) in takers.iter().enumerate() {
            // Each has an array of its own, since what they take may overlap.
            let (twin, [gives, takes]) = (self.twin(array), exchange.boxes(place));
            let reader = &batch[readers[0].0];
            let mut task = self.builder.task(Body::default(), &label_of(reader), reader.owner);
            task.accesses = vec![
                Access { array, region: gives, mode: Mode::Read },
                Access { array: twin, region: takes, mode: Mode::Write },
            ];
            (task.ranks, task.exchange) = (Some(vec![rank]), Some(number as u32));
            self.record(task);
            readers.iter().for_each(|&(task, at)| batch[task].accesses[at].array = twin);
        }
        self.builder.tasks.exchanges.push(exchange);
    }
}

fn hull(a: Span, b: Span) -> Span {
    Span::new(a.start.min(b.start), a.end.max(b.end))
}
