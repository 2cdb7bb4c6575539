//! Publishing a block of changes. Every rank works out the same places from the same proposals.

use std::collections::{HashMap, HashSet};

use partita_cluster::Interrupt;
use partita_cluster::Round;
use partita_comm::{Segment, Window};
use partita_error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::{ArrayDict, Entry, Generation, Key, Layout, Source, Stored, Value};

const ALIGNMENT: usize = 64;
const MOST_WINDOWS: usize = 8;
/// Less dead weight than this is not worth a copy.
const TOLERATED_GARBAGE: usize = 1 << 20;

/// A write, or with no value a deletion.
#[doc(hidden)]
pub struct Change<'a, K> {
    pub key: K,
    pub value: Option<Value<Source<'a>>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Proposal {
    Changes { keys: Vec<u8>, values: Vec<Option<Value<Layout>>> },
    Clear,
}

/// What a block does to the dictionary.
struct Revision<K> {
    deleted: Vec<K>,
    /// The generations whose remaining entries move to the new one.
    absorbed: Vec<u64>,
    /// The written entries, then those that move.
    placed: Vec<(K, Entry)>,
    segment: Segment,
}

impl Entry {
    /// Roughly what it costs to keep or to move.
    fn weight(&self) -> usize {
        ALIGNMENT + self.value.arrays().iter().map(|stored| stored.layout.bytes()).sum::<usize>()
    }
}

fn disagreement(message: String) -> Error {
    Error::new(ErrorKind::Disagreement, message)
}

fn mixed_with_clear() -> Error {
    disagreement("some ranks cleared the dictionary while others wrote to it".into())
}

impl<K: Key> ArrayDict<K> {
    /// The untyped form of [`ArrayDict::write`]: each key may appear once. A rank that passes an
    /// error gets it back at once, and the others get it when they arrive.
    #[doc(hidden)]
    pub fn synchronize(
        &mut self,
        changes: Result<Vec<Change<K>>>,
        interrupted: Interrupt,
    ) -> Result<()> {
        let round = Round::new(&self.comm, interrupted);
        let (changes, proposal) = match changes {
            Ok(changes) => {
                let proposal = propose(&changes);
                (changes, proposal)
            }
            Err(error) => (Vec::new(), Err(error)),
        };
        let proposals = round.agree(proposal)?;
        let mut revision = None;
        round.agree(self.revise(proposals, &changes).map(|made| revision = Some(made)))?;
        let Revision { deleted, absorbed, placed, segment } = revision.expect("no rank has failed");
        let publish = || Window::publish(&round.comm, segment, &round.watch);
        let window = (!placed.is_empty()).then(publish).transpose()?;

        self.prefetched = Default::default();
        let keys: Vec<_> = placed.iter().map(|(key, _)| key.clone()).collect();
        let weight = placed.iter().map(|(_, entry)| entry.weight()).sum();
        let mut retired: Vec<_> =
            deleted.iter().filter_map(|key| self.entries.remove(key)).collect();
        retired
            .extend(placed.into_iter().filter_map(|(key, entry)| self.entries.insert(key, entry)));
        for entry in retired {
            let generation = self.generations.get_mut(&entry.generation);
            generation.expect("it outlives its entries").live_weight -= entry.weight();
        }
        self.generations.retain(|id, _| !absorbed.contains(id));
        let (id, count) = (self.counter, keys.len() as u64);
        let generation = |window| (id, Generation { window, keys, weight, live_weight: weight });
        self.generations.extend(window.map(generation));
        self.counter += count;
        Ok(())
    }

    /// Removes every key and frees all memory that no view holds. Collective.
    pub fn clear(&mut self) -> Result<()> {
        self.clear_unless(None)
    }

    #[doc(hidden)]
    pub fn clear_unless(&mut self, interrupted: Interrupt) -> Result<()> {
        let proposals = Round::new(&self.comm, interrupted).agree(Ok(Proposal::Clear))?;
        if proposals.iter().any(|proposal| *proposal != Proposal::Clear) {
            return Err(mixed_with_clear());
        }
        (self.entries, self.generations, self.prefetched) = Default::default();
        Ok(())
    }

    fn revise(&self, proposals: Vec<Proposal>, mine: &[Change<K>]) -> Result<Revision<K>> {
        let mut ends = vec![0usize; self.comm.size()];
        let mut place = |location: usize, serial, layouts: Value<&Layout>| {
            let value = layouts.map(|&layout| {
                let offset = ends[location].next_multiple_of(ALIGNMENT);
                ends[location] = offset + layout.bytes();
                Stored { layout: layout.clone(), offset }
            });
            Entry { location, value, generation: self.counter, serial }
        };
        let (mut deleted, mut placed, mut writers) = (Vec::new(), Vec::new(), HashMap::new());
        for (rank, proposal) in proposals.into_iter().enumerate() {
            let Proposal::Changes { keys, values } = proposal else {
                return Err(mixed_with_clear());
            };
            for (key, value) in K::decode(&keys)?.into_iter().zip(values) {
                let Some(value) = value else {
                    deleted.push(key);
                    continue;
                };
                if let Some(first) = writers.insert(key.clone(), rank) {
                    return Err(disagreement(format!(
                        "ranks {first} and {rank} both wrote the key {key:?} in one block"
                    )));
                }
                let fresh = self.counter + placed.len() as u64;
                let serial = self.entries.get(&key).map_or(fresh, |entry| entry.serial);
                placed.push((key, place(rank, serial, value.map(|layout| layout))));
            }
        }

        let touched: HashSet<_> = deleted.iter().chain(writers.keys()).collect();
        let absorbed = self.worth_absorbing(&touched, &placed);
        let mut moved = Vec::new();
        for id in &absorbed {
            for key in self.generations[id].keys.iter().filter(|key| !touched.contains(key)) {
                if let Some(old) = self.entries.get(key).filter(|old| old.generation == *id) {
                    placed.push((key.clone(), place(old.location, old.serial, old.layouts())));
                    moved.extend((old.location == self.rank()).then(|| self.read_in_place(old)));
                }
            }
        }

        let written = mine.iter().flat_map(|change| &change.value).flat_map(Value::arrays);
        let moved = moved.iter().flat_map(|held| held.as_ref().expect("it is ours").arrays());
        let sources = written.map(|source| source.bytes).chain(moved.map(|held| &*held.bytes));
        let own = placed.iter().filter(|(_, entry)| entry.location == self.rank());
        let mut segment = Segment::shared(ends[self.rank()])?;
        for (stored, bytes) in own.flat_map(|(_, entry)| entry.value.arrays()).zip(sources) {
            segment.write_at(stored.offset, bytes)?;
        }
        Ok(Revision { deleted, absorbed, placed, segment })
    }

    /// The generations that are mostly garbage, and the smallest ones when there are too many.
    fn worth_absorbing(&self, touched: &HashSet<&K>, written: &[(K, Entry)]) -> Vec<u64> {
        let mut lost = HashMap::<u64, usize>::new();
        for entry in touched.iter().filter_map(|&key| self.entries.get(key)) {
            *lost.entry(entry.generation).or_default() += entry.weight();
        }
        let mut total: usize = written.iter().map(|(_, entry)| entry.weight()).sum();
        let (mut absorbed, mut kept) = (Vec::new(), Vec::new());
        for (&id, generation) in &self.generations {
            let live = generation.live_weight - lost.get(&id).unwrap_or(&0);
            if live == 0 || generation.weight - live > live.max(TOLERATED_GARBAGE) {
                absorbed.push(id);
                total += live;
            } else {
                kept.push((live, id));
            }
        }
        if total > 0 && kept.len() >= MOST_WINDOWS {
            kept.sort_unstable();
            for (index, (live, id)) in kept.into_iter().enumerate() {
                if index > 0 && live > total {
                    break;
                }
                absorbed.push(id);
                total += live;
            }
        }
        absorbed
    }
}

fn propose<K: Key>(changes: &[Change<K>]) -> Result<Proposal> {
    let layout = |source: &Source| match source.layout.bytes() == source.bytes.len() {
        true => Ok(source.layout.clone()),
        false => Err(Error::new(ErrorKind::Argument, "an array's bytes do not fit its layout")),
    };
    let values = changes.iter().map(|change| change.value.as_ref().map(|v| v.try_map(layout)));
    let keys: Vec<_> = changes.iter().map(|change| &change.key).collect();
    let values = values.map(Option::transpose).collect::<Result<_>>()?;
    Ok(Proposal::Changes { keys: K::encode(&keys)?, values })
}
