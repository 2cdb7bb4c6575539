//! One machine's idle time, searchable for the first stretch that holds a task.

/// The most gaps in a chunk, and the chunks in a group.
const FAN: usize = 64;

#[derive(Clone, Copy, Debug)]
struct Gap {
    start: f64,
    end: f64,
}

impl Gap {
    /// At least the length of any task that fits, however the sum rounds.
    fn room(&self) -> f64 {
        self.end - self.start + self.end * f64::EPSILON
    }
}

/// Idle stretches in order, in a tree of three levels that knows the widest under each node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gaps {
    /// From here on, the machine is idle for good.
    free_from: f64,
    /// Narrower gaps hold no task and are dropped.
    narrowest: f64,
    chunks: Vec<Vec<Gap>>,
    chunk_ends: Vec<f64>,
    chunk_rooms: Vec<f64>,
    group_rooms: Vec<f64>,
}

/// A time at which a task fits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fit {
    pub start: f64,
    /// The chunk and the place in it, or `None` after the last task.
    gap: Option<(usize, usize)>,
}

fn widest(rooms: impl Iterator<Item = f64>) -> f64 {
    rooms.fold(0.0, f64::max)
}

impl Gaps {
    /// An idle machine on which no task is shorter than `narrowest`.
    pub(crate) fn new(narrowest: f64) -> Gaps {
        Gaps { narrowest, ..Gaps::default() }
    }

    /// The earliest start after all tasks so far.
    #[inline]
    pub(crate) fn append(&self, ready: f64) -> Fit {
        Fit { start: ready.max(self.free_from), gap: None }
    }

    /// The earliest start between tasks, if there is one up to `latest`.
    pub(crate) fn insert(&self, ready: f64, cost: f64, latest: f64) -> Option<Fit> {
        let earliest_end = ready + cost;
        if *self.chunk_ends.last()? < earliest_end {
            return None;
        }
        let mut chunk = self.chunk_ends.partition_point(|&end| end < earliest_end);
        while chunk < self.chunks.len() {
            if self.group_rooms[chunk / FAN] < cost {
                chunk = (chunk / FAN + 1) * FAN;
                continue;
            }
            if self.chunk_rooms[chunk] >= cost {
                let gaps = &self.chunks[chunk];
                let first = gaps.partition_point(|gap| gap.end < earliest_end);
                for (index, gap) in gaps.iter().enumerate().skip(first) {
                    let start = ready.max(gap.start);
                    if start > latest {
                        return None;
                    }
                    if start + cost <= gap.end {
                        return Some(Fit { start, gap: Some((chunk, index)) });
                    }
                }
            }
            if self.chunk_ends[chunk] > latest {
                return None;
            }
            chunk += 1;
        }
        None
    }

    /// Marks the machine busy from `fit`, which was found since the last change, until `end`.
    pub(crate) fn occupy(&mut self, fit: Fit, end: f64) {
        let narrowest = self.narrowest;
        let useful = |gap: &Gap| gap.room() >= narrowest;
        if let Some((chunk, index)) = fit.gap {
            let gap = self.chunks[chunk][index];
            let rest = [Gap { end: fit.start, ..gap }, Gap { start: end, ..gap }];
            self.chunks[chunk].splice(index..=index, rest.into_iter().filter(useful));
            return self.refresh(chunk);
        }
        let gap = Gap { start: std::mem::replace(&mut self.free_from, end), end: fit.start };
        if useful(&gap) {
            if self.chunks.is_empty() {
                self.add_chunk(0, Vec::new());
            }
            let last = self.chunks.len() - 1;
            self.chunks[last].push(gap);
            self.refresh(last);
        }
    }

    fn add_chunk(&mut self, index: usize, gaps: Vec<Gap>) {
        self.chunk_ends.insert(index, gaps.last().map_or(0.0, |gap| gap.end));
        self.chunk_rooms.insert(index, widest(gaps.iter().map(Gap::room)));
        self.chunks.insert(index, gaps);
        self.group_rooms.resize(self.chunks.len().div_ceil(FAN), 0.0);
    }

    fn refresh(&mut self, chunk: usize) {
        let mut groups = chunk / FAN..chunk / FAN + 1;
        if self.chunks[chunk].len() > FAN {
            let later = self.chunks[chunk].split_off(FAN / 2);
            self.add_chunk(chunk + 1, later);
            groups.end = self.group_rooms.len();
        }
        // An emptied chunk keeps its old end, which leaves the ends in order.
        if let Some(last) = self.chunks[chunk].last() {
            self.chunk_ends[chunk] = last.end;
        }
        self.chunk_rooms[chunk] = widest(self.chunks[chunk].iter().map(Gap::room));
        for group in groups {
            let rooms = self.chunk_rooms[group * FAN..].iter().take(FAN);
            self.group_rooms[group] = widest(rooms.copied());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_same_start_as_a_scan_of_all_tasks() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut gaps = Gaps::new(1.0);
        let mut busy: Vec<(f64, f64)> = Vec::new();
        for _ in 0..6000 {
            let (ready, cost) = (random.u32(..100_000) as f64, random.u32(1..12) as f64);
            let mut expected = ready;
            for &(start, end) in &busy[busy.partition_point(|&(_, end)| end <= ready)..] {
                if expected + cost <= start {
                    break;
                }
                expected = end;
            }
            let fit = gaps.insert(ready, cost, f64::INFINITY).unwrap_or(gaps.append(ready));
            assert_eq!(fit.start, expected);
            gaps.occupy(fit, expected + cost);
            let place = busy.partition_point(|&(start, _)| start < expected);
            busy.insert(place, (expected, expected + cost));
        }
        assert!(gaps.group_rooms.len() > 1, "the test must reach the top level");
    }
}
