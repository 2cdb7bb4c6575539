//! Local search: a population of schedules is annealed in stages, and after each stage the worst
//! give way to copies of the best.

mod lanes;
mod sweep;
mod tables;

use std::sync::Mutex;
use std::time::Instant;

use fastrand::Rng;

use crate::board::Board;
use crate::{Problem, Schedule};
use lanes::SoftMax;
use sweep::{Mood, Walk};
use tables::Tables;

const STAGES: u64 = 32;

/// A larger population pays once each member gets this many passes for each task.
const PASSES_PER_TASK: u64 = 80;

/// The share of the population that each stage replaces.
const REPLACED_ONE_IN: usize = 6;

/// A cautious guess, which the first stage's time replaces, of how many tasks and edges one thread
/// looks at in a second, for eight machines.
const PACE: f64 = 1.5e7;

/// The search ends at whichever limit comes first. One step offers one task a move.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub steps: u64,
    pub deadline: Option<Instant>,
    pub threads: usize,
}

impl Budget {
    /// The steps that are left, at `pace` steps a second.
    fn left(&self, pace: f64) -> u64 {
        let seconds = |end: Instant| end.saturating_duration_since(Instant::now()).as_secs_f64();
        self.deadline.map_or(self.steps, |end| self.steps.min((seconds(end) * pace) as u64))
    }
}

/// The mood at a point from 0 to 1 of the annealing. Widths are in mean task times.
fn mood(cooled: f32, tasks: usize) -> Mood {
    let between = |hot: f32, cold: f32| hot * (cold / hot).powf(cooled);
    // Every task's restlessness adds to the makespan, so more tasks need less heat.
    let calm = 40.0 / tasks as f32;
    let heat = between((4.0 * calm).clamp(0.5, 1.0), (calm * calm.sqrt()).clamp(0.02, 0.6));
    Mood { soft: SoftMax::new(between(1.5, 0.05)), heat }
}

/// Offers `board` better schedules, starting from its best.
pub(crate) fn search(problem: &Problem, board: &Board, mut budget: Budget, seed: u64) {
    if board.is_over() || !Tables::fit(problem) {
        return;
    }
    let (start, tasks) = (board.best(), problem.task_count() as u64);
    let busy: f64 = start.slots.iter().map(|slot| slot.end - slot.start).sum();
    let tables = &Tables::new(problem, (busy / tasks as f64).max(start.makespan() * 1e-6));
    let looks = (1.0 + problem.edge_count() as f64 / tasks as f64) * tables.groups as f64;
    let mut pace = PACE / looks * budget.threads as f64;

    let passes = budget.left(pace) / tasks;
    let team = if budget.deadline.is_some() { budget.threads as u64 } else { 2 };
    let members = (passes / (PASSES_PER_TASK * tasks)).clamp(1, 256).next_multiple_of(team);
    let stages = (passes / members / 4).min(STAGES);
    // A short search could not rebuild what heat would melt.
    let first = (1.5 - ((passes / members) as f32).log10() / 2.0).clamp(0.0, 0.9);
    let cooled = |stage: u64| first + (1.0 - first) * stage as f32 / stages as f32;
    let mut population = vec![start; members as usize];
    let mut random = Rng::with_seed(seed);
    for stage in (0..stages).take_while(|_| !board.is_over()) {
        let rounds = (budget.left(pace) / (stages - stage) / (2 * tasks * members)).max(1);
        let leg = Leg { tables, board, rounds, from: cooled(stage), to: cooled(stage + 1) };
        let began = Instant::now();
        let jobs = Mutex::new(population.iter_mut().map(|member| (member, random.u64(..))));
        let work = || {
            while let Some((member, seed)) = jobs.lock().ok().and_then(|mut jobs| jobs.next()) {
                leg.anneal(member, seed);
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..budget.threads.min(members as usize) {
                // If a thread cannot start, the others do its share.
                _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        let steps = rounds * 2 * tasks * members;
        budget.steps = budget.steps.saturating_sub(steps);
        pace = steps as f64 / began.elapsed().as_secs_f64();

        population.sort_by_cached_key(|member| member.makespan().to_bits());
        board.offer(&population[0]);
        let replaced = population.len().div_ceil(REPLACED_ONE_IN).min(population.len() / 2);
        population.truncate(population.len() - replaced);
        population.extend_from_within(..replaced);
    }
}

/// One stage of one member's annealing. A round is a backward and a forward pass.
struct Leg<'a> {
    tables: &'a Tables<'a>,
    board: &'a Board,
    rounds: u64,
    from: f32,
    to: f32,
}

impl Leg<'_> {
    /// Replaces `member` with the best schedule that the walk from it meets, once it has left it.
    fn anneal(&self, member: &mut Schedule, seed: u64) {
        let problem = self.tables.problem;
        let mut walk =
            Walk::new(self.tables, member, mood(self.from, problem.task_count()).soft, seed);
        let (mut current, mut best) = (Schedule::default(), f64::INFINITY);
        let between_checks = 1 + 4096 / problem.task_count() as u64;
        let simd = pulp::Arch::new();
        for round in 0..self.rounds {
            if round % between_checks == 0 && self.board.is_over() {
                return;
            }
            let cooled = self.from + (self.to - self.from) * round as f32 / self.rounds as f32;
            simd.dispatch(Round { walk: &mut walk, mood: mood(cooled, problem.task_count()) });
            if round >= self.rounds / 3 {
                current.replay(problem, walk.placements());
                if current.makespan() < best {
                    best = current.makespan();
                    std::mem::swap(member, &mut current);
                }
            }
        }
    }
}

struct Round<'a, 'b> {
    walk: &'b mut Walk<'a>,
    mood: Mood,
}

impl pulp::WithSimd for Round<'_, '_> {
    type Output = ();

    /// Everything that this calls is inlined, and so compiled for the widest vectors at hand.
    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        for _ in 0..2 {
            self.walk.pass(self.mood);
        }
    }
}
