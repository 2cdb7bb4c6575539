//! What each rank has said, with equal values kept once. So ranks that agree exchange one value,
//! however many they are, and details travel only where they differ.

use std::ops::Range;

/// The bytes that each rank gave to a collective step.
#[derive(Debug)]
pub struct Census(Vec<Answer>);

#[derive(Debug)]
struct Answer {
    bytes: Vec<u8>,
    /// Ascending, with gaps between them, and at least one.
    ranks: Vec<Range<usize>>,
}

impl Census {
    /// Each value with the lowest rank that gave it, in order of rank.
    pub fn distinct(&self) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        self.0.iter().map(|answer| (answer.ranks[0].start, &answer.bytes[..]))
    }

    /// Whether all ranks gave the same.
    pub fn is_unanimous(&self) -> bool {
        self.0.len() == 1
    }

    /// Where the value of `rank` is among the [`distinct`](Self::distinct) ones.
    ///
    /// # Panics
    /// If the group has no such rank.
    pub fn position_of(&self, rank: usize) -> usize {
        let has = |answer: &Answer| answer.ranks.iter().any(|ranks| ranks.contains(&rank));
        self.0.iter().position(has).expect("every rank has answered")
    }

    /// The same for every rank.
    pub fn positions(&self) -> Vec<usize> {
        let ends = self.0.iter().flat_map(|answer| &answer.ranks).map(|ranks| ranks.end);
        let mut positions = vec![0; ends.max().unwrap_or(0)];
        for (position, answer) in self.0.iter().enumerate() {
            answer.ranks.iter().for_each(|ranks| positions[ranks.clone()].fill(position));
        }
        positions
    }

    /// Every rank's value, in order of rank.
    pub fn by_rank(&self) -> impl Iterator<Item = &[u8]> {
        self.positions().into_iter().map(|position| &self.0[position].bytes[..])
    }

    pub(crate) fn of(rank: usize, bytes: Vec<u8>) -> Census {
        Census(vec![Answer { bytes, ranks: std::iter::once(rank..rank + 1).collect() }])
    }

    pub(crate) fn own_bytes(&self, rank: usize) -> &[u8] {
        &self.0[self.position_of(rank)].bytes
    }

    /// Takes the last byte off each value, and gives it with the lowest rank that had it.
    pub(crate) fn pop_bytes(&mut self) -> impl Iterator<Item = (usize, Option<u8>)> {
        self.0.iter_mut().map(|answer| (answer.ranks[0].start, answer.bytes.pop()))
    }

    /// Leaves room for what the transport appends.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let len = |answer: &Answer| 12 + 8 * answer.ranks.len() + answer.bytes.len();
        let mut message = Vec::with_capacity(self.0.iter().map(len).sum::<usize>() + 16);
        for Answer { bytes, ranks } in &self.0 {
            message.extend((bytes.len() as u64).to_le_bytes());
            message.extend(bytes);
            message.extend((ranks.len() as u32).to_le_bytes());
            for end in ranks.iter().flat_map(|ranks| [ranks.start, ranks.end]) {
                message.extend((end as u32).to_le_bytes());
            }
        }
        message
    }

    /// Adds an encoded census, which may repeat what this one has. `None` if it is none.
    ///
    /// Until [`conclude`](Self::conclude), the values are in the order of their bytes.
    pub(crate) fn absorb(&mut self, mut message: &[u8]) -> Option<()> {
        let known = self.0.len();
        while !message.is_empty() {
            let len = u64::from_le_bytes(take(&mut message)?).try_into().ok()?;
            let bytes = message.split_off(..len)?;
            let at = self.0[..known].binary_search_by(|it| it.bytes[..].cmp(bytes)).unwrap_or_else(
                |_| {
                    self.0.push(Answer { bytes: bytes.to_vec(), ranks: Vec::new() });
                    self.0.len() - 1
                },
            );
            let ranks = &mut self.0[at].ranks;
            let mut number = || take(&mut message).map(|it| u32::from_le_bytes(it) as usize);
            for _ in 0..number().filter(|&count| count > 0)? {
                ranks.push(number()?..number()?);
            }
            ranks.sort_by_key(|ranks| ranks.start);
            ranks.dedup_by(|next, kept| {
                let joins = next.start <= kept.end;
                if joins {
                    kept.end = kept.end.max(next.end);
                }
                joins
            });
        }
        self.0.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        Some(())
    }

    pub(crate) fn conclude(&mut self) {
        self.0.sort_by_key(|answer| answer.ranks[0].start);
    }
}

fn take<const N: usize>(message: &mut &[u8]) -> Option<[u8; N]> {
    message.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn census(size: usize, value: impl Fn(usize) -> u8) -> Census {
        let mut census = Census::of(size - 1, vec![value(size - 1)]);
        for rank in (0..size).rev().step_by(2).chain(0..size) {
            census.absorb(&Census::of(rank, vec![value(rank)]).encode()).unwrap();
        }
        census.conclude();
        census
    }

    #[test]
    fn ranks_that_agree_take_the_room_of_one() {
        assert_eq!(census(1024, |_| 7).encode().len(), census(1, |_| 7).encode().len());
    }

    #[test]
    fn each_value_is_listed_with_its_lowest_rank() {
        let values = [9, 9, 3, 9, 5, 3];
        let census = census(6, |rank| values[rank]);
        assert!(census.distinct().map(|(rank, bytes)| (rank, bytes[0])).eq([
            (0, 9),
            (2, 3),
            (4, 5)
        ]));
        assert!(census.by_rank().map(|bytes| bytes[0]).eq(values));
    }

    #[test]
    fn a_message_that_is_cut_short_is_refused() {
        let message = census(3, |_| 1).encode();
        assert!(
            (1..message.len()).all(|len| Census::of(0, vec![]).absorb(&message[..len]).is_none())
        );
    }
}
