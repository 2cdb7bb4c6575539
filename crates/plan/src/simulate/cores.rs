//! The cores of one rank, which share its memory's bandwidth.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::CoreTime;
use crate::Rank;

struct Job {
    instruction: usize,
    core: usize,
    /// On all the cores that it wants.
    time: CoreTime,
    wanted: usize,
    held: usize,
    /// When it ends, if the stretch stays as it is.
    end: f64,
}

pub(super) struct Cores {
    idle: BinaryHeap<Reverse<usize>>,
    /// How many cores no job holds.
    spare: usize,
    jobs: Vec<Job>,
    streams: f64,
    /// The factor by which memory is slower now than for one core alone.
    stretch: f64,
}

fn duration(time: &CoreTime, stretch: f64) -> f64 {
    time.total() + time.memory * (stretch - 1.0)
}

impl Cores {
    pub(super) fn new(rank: &Rank, cores: usize) -> Cores {
        Cores {
            idle: (0..cores).map(Reverse).collect(),
            spare: cores,
            jobs: Vec::new(),
            streams: rank.streams(),
            stretch: 1.0,
        }
    }

    pub(super) fn has_idle(&self) -> bool {
        self.spare > 0
    }

    /// Gives the lowest idle core an instruction, and says which core that is. A wide one takes
    /// the other idle cores that it wants, and the rest as they come free.
    pub(super) fn start(
        &mut self,
        instruction: usize,
        (time, wanted): (CoreTime, usize),
        now: f64,
    ) -> usize {
        let Reverse(core) = self.idle.pop().expect("the caller saw an idle core");
        let held = wanted.min(self.spare);
        let end = now + duration(&time, self.stretch) * (wanted as f64 / held as f64);
        self.jobs.push(Job { instruction, core, time, wanted, held, end });
        self.spare -= held;
        core
    }

    /// Frees the cores whose instructions have ended by `now`, and adds those to `ended`.
    pub(super) fn finish(&mut self, now: f64, ended: &mut Vec<usize>) {
        for job in self.jobs.extract_if(.., |job| job.end <= now) {
            self.idle.push(Reverse(job.core));
            self.spare += job.held;
            ended.push(job.instruction);
        }
        for job in self.jobs.iter_mut().filter(|job| job.held < job.wanted) {
            let held = job.wanted.min(job.held + self.spare);
            job.end = now + (job.end - now) * (job.held as f64 / held as f64);
            self.spare -= held - std::mem::replace(&mut job.held, held);
        }
    }

    /// Shares out the bandwidth anew, and gives the time at which the next instruction ends.
    pub(super) fn settle(&mut self, now: f64) -> Option<f64> {
        let stretch = self.needed_stretch();
        if stretch != self.stretch {
            for job in self.jobs.iter_mut().filter(|job| job.time.memory > 0.0) {
                let change = duration(&job.time, stretch) / duration(&job.time, self.stretch);
                job.end = now + (job.end - now) * change;
            }
            self.stretch = stretch;
        }
        self.jobs.iter().map(|job| job.end).min_by(f64::total_cmp)
    }

    /// The least stretch at which the jobs together stay within the bandwidth.
    fn needed_stretch(&self) -> f64 {
        let mut stretch = 1.0;
        // Newton's method on the reciprocal of the demand, which is exact for alike jobs.
        for _ in 0..8 {
            let (mut demand, mut slope) = (0.0, 0.0);
            for job in self.jobs.iter().filter(|job| job.time.memory > 0.0) {
                let share = job.time.memory / duration(&job.time, stretch);
                demand += share * job.held as f64;
                slope += share * share * job.held as f64;
            }
            if demand <= self.streams * (1.0 + 1e-9) {
                break;
            }
            stretch += (demand / self.streams - 1.0) * demand / slope;
        }
        stretch
    }
}
