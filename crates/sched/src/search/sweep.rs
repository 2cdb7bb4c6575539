//! One pass over all tasks, which offers each a move.
//!
//! The pass carries a cut through the schedule. Each task behind the cut knows the length of the
//! paths that reach it, from this pass; each one ahead knows that of the paths that leave it, from
//! the last pass, which ran the other way. So the effect of moving the tasks at the cut, to every
//! machine at once, costs only a look at their own edges.
//!
//! Lengths are soft maxima, so that shortening one of many critical paths counts as progress.

use fastrand::Rng;

use super::lanes::{FAR, Lanes, SoftMax, WIDTH, add, larger};
use super::tables::{Side, Tables};
use crate::Schedule;

const NONE: u32 = u32::MAX;

/// The most tasks that move together.
const LONGEST_RUN: usize = 8;

/// Of 256 moves, how many try to swap two tasks on a machine, and how many between machines.
const OVERTAKES: u8 = 32;
const TRADES: u8 = 130;

/// Of 256 runs, how many take more than one task if they can.
const LONG_RUNS: u8 = 110;

#[derive(Clone, Copy)]
struct Task {
    machine: u32,
    /// Behind the cut, the soft time of its end; ahead, the soft time from its start to the end.
    length: f32,
    /// The next task on its machine, in the direction of the pass.
    next: u32,
    passed: bool,
}

/// Tasks that follow one another on a machine.
#[derive(Clone, Copy)]
struct Run {
    tasks: [u32; LONGEST_RUN],
    len: usize,
    /// The task after them.
    next: u32,
}

/// What a run would give on each machine.
struct Outlook {
    /// The soft length of all paths through it.
    through: Vec<Lanes>,
    /// The soft end of each of its tasks.
    ends: Vec<[Lanes; LONGEST_RUN]>,
}

impl Outlook {
    fn new(groups: usize) -> Outlook {
        let zero = [0.0; WIDTH];
        Outlook { through: vec![zero; groups], ends: vec![[zero; LONGEST_RUN]; groups] }
    }

    #[inline(always)]
    fn on(&self, machine: usize) -> f32 {
        self.through.as_flattened()[machine]
    }
}

/// How freely one pass moves tasks.
#[derive(Clone, Copy)]
pub(super) struct Mood {
    pub soft: SoftMax,
    /// The typical share by which one move may raise the weight of all paths.
    pub heat: f32,
}

/// A schedule under search: each task's machine, and one order of all tasks.
pub(super) struct Walk<'a> {
    cut: Cut<'a>,
    outlooks: [Outlook; 2],
    keys: Vec<u64>,
    weights: Vec<Lanes>,
    random: Rng,
}

struct Cut<'a> {
    tables: &'a Tables<'a>,
    tasks: Vec<Task>,
    /// The tasks behind the cut, in the order in which it passed them.
    order: Vec<u32>,
    backward: bool,
    /// For each machine: when it is free, its first task ahead, and that task's length.
    free: Vec<Lanes>,
    fronts: Vec<u32>,
    rest: Vec<Lanes>,
}

impl<'a> Cut<'a> {
    #[inline(always)]
    fn sides(&self) -> (&'a Side, &'a Side) {
        let sides = &self.tables.sides;
        (&sides[usize::from(self.backward)], &sides[usize::from(!self.backward)])
    }

    /// The soft length of the paths along the edges on one side of `task`, and of `others`.
    /// Edges to the tasks of `run` do not count, as those stay on its machine.
    #[inline(always)]
    fn gather(
        &self,
        side: &Side,
        task: usize,
        run: &[u32],
        group: usize,
        others: Lanes,
        soft: SoftMax,
    ) -> Lanes {
        let mut length = others;
        if side.floors[task] > 0.0 {
            length = soft.of(&length, &[side.floors[task]; WIDTH]);
        }
        for arc in side.arcs(task) {
            if run.len() > 1 && run.contains(&arc.task) {
                continue;
            }
            let far = &self.tasks[arc.task as usize];
            let row = (arc.network + far.machine) as usize;
            let [latency, rate] = &side.links[row * self.tables.groups + group];
            let along =
                std::array::from_fn(|lane| far.length + latency[lane] + arc.size * rate[lane]);
            length = soft.of(&length, &along);
        }
        length
    }

    /// Tries `run`, which has been lifted, at the cut on every machine.
    #[inline(always)]
    fn foresee(&self, run: &Run, soft: SoftMax, outlook: &mut Outlook) {
        let (behind, ahead) = self.sides();
        let (members, groups) = (&run.tasks[..run.len], self.tables.groups);
        for group in 0..groups {
            let (mut end, mut through) = (self.free[group], [-FAR; WIDTH]);
            for (index, &task) in members.iter().enumerate() {
                let task = task as usize;
                let start = self.gather(behind, task, members, group, end, soft);
                end = add(&start, &self.tables.costs[task * groups + group]);
                outlook.ends[group][index] = end;
                let rest = if index + 1 == run.len { self.rest[group] } else { [-FAR; WIDTH] };
                let leaving = add(&end, &self.gather(ahead, task, members, group, rest, soft));
                through = if index == 0 { leaving } else { soft.of(&through, &leaving) };
            }
            outlook.through[group] = through;
        }
    }

    #[inline(always)]
    fn set_front(&mut self, machine: usize, task: u32) {
        self.fronts[machine] = task;
        self.rest.as_flattened_mut()[machine] =
            self.tasks.get(task as usize).map_or(0.0, |t| t.length);
    }

    /// Whether all that `task` waits for is behind the cut, or among `earlier`.
    #[inline(always)]
    fn is_ready(&self, task: u32, earlier: &[u32]) -> bool {
        let done = |task: u32| self.tasks[task as usize].passed || earlier.contains(&task);
        task != NONE && self.sides().0.arcs(task as usize).iter().all(|arc| done(arc.task))
    }

    /// Takes up to `most` ready tasks off the front of `machine`. The first must be ready.
    #[inline(always)]
    fn lift(&mut self, machine: usize, most: usize) -> Run {
        let first = self.fronts[machine];
        let mut run =
            Run { tasks: [first; LONGEST_RUN], len: 1, next: self.tasks[first as usize].next };
        while run.len < most && self.is_ready(run.next, &run.tasks[..run.len]) {
            run.tasks[run.len] = run.next;
            (run.len, run.next) = (run.len + 1, self.tasks[run.next as usize].next);
        }
        self.set_front(machine, run.next);
        run
    }

    /// Puts the first `count` tasks of `run` behind the cut, on `machine`.
    #[inline(always)]
    fn settle(&mut self, run: &Run, count: usize, machine: usize, outlook: &Outlook) {
        let ends = &outlook.ends[machine / WIDTH];
        for (&task, end) in run.tasks[..count].iter().zip(ends) {
            let length = end[machine % WIDTH];
            self.tasks[task as usize] =
                Task { machine: machine as u32, length, next: NONE, passed: true };
            self.free.as_flattened_mut()[machine] = length;
            self.order.push(task);
        }
    }

    /// The longest of `own` and the paths that cross the cut along machines.
    #[inline(always)]
    fn longest(&self, own: f32) -> f32 {
        let mut longest = [own; WIDTH];
        for (free, rest) in self.free.iter().zip(&self.rest) {
            longest = std::array::from_fn(|lane| larger(longest[lane], free[lane] + rest[lane]));
        }
        let half: [f32; 4] = std::array::from_fn(|lane| larger(longest[lane], longest[lane + 4]));
        larger(larger(half[0], half[2]), larger(half[1], half[3]))
    }
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        tables: &'a Tables<'a>,
        schedule: &Schedule,
        soft: SoftMax,
        seed: u64,
    ) -> Walk<'a> {
        let task = |machine| Task { machine, length: 0.0, next: NONE, passed: true };
        let zeros = vec![[0.0; WIDTH]; tables.groups];
        let cut = Cut {
            tables,
            tasks: schedule.slots.iter().map(|slot| task(slot.machine as u32)).collect(),
            order: schedule.order(tables.problem).into_iter().map(|task| task as u32).collect(),
            backward: false,
            free: zeros.clone(),
            fronts: vec![NONE; tables.problem.machines().len()],
            rest: zeros.clone(),
        };
        let outlooks = [Outlook::new(tables.groups), Outlook::new(tables.groups)];
        let mut walk =
            Walk { cut, outlooks, keys: Vec::new(), weights: zeros, random: Rng::with_seed(seed) };
        walk.measure(soft);
        walk
    }

    /// Finds the lengths of a forward pass, without moving anything.
    fn measure(&mut self, soft: SoftMax) {
        let cut = &mut self.cut;
        for task in std::mem::take(&mut cut.order) {
            let run = Run { tasks: [task; LONGEST_RUN], len: 1, next: NONE };
            cut.foresee(&run, soft, &mut self.outlooks[0]);
            cut.settle(&run, 1, cut.tasks[task as usize].machine as usize, &self.outlooks[0]);
        }
    }

    /// Each task with its machine, after all that it depends on. Only after an even count of passes.
    pub(super) fn placements(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        debug_assert!(!self.cut.backward);
        let machine = |task: u32| self.cut.tasks[task as usize].machine as usize;
        self.cut.order.iter().map(move |&task| (task as usize, machine(task)))
    }

    /// Reverses the direction, and lists the tasks in `keys` by a random moment of each one's run.
    /// That keeps every machine's sequence, but varies where the cut meets the other machines.
    #[inline(always)]
    fn turn(&mut self) {
        let Walk { cut, keys, random, .. } = self;
        cut.backward = !cut.backward;
        cut.fronts.fill(NONE);
        keys.clear();
        let costs = cut.tables.costs.as_flattened();
        for (position, &id) in cut.order.iter().enumerate() {
            let task = &mut cut.tasks[id as usize];
            task.next = std::mem::replace(&mut cut.fronts[task.machine as usize], id);
            task.passed = false;
            let cost = costs[id as usize * cut.tables.groups * WIDTH + task.machine as usize];
            // Staying clear of the start keeps rounding from putting a task before its inputs.
            let moment = task.length - larger(cost - task.length * 1e-6, 0.0) * random.f32();
            keys.push(u64::from(moment.to_bits()) << 32 | position as u64);
        }
        keys.sort_unstable();
        keys.iter_mut().for_each(|key| *key = cut.order[*key as u32 as usize].into());
        cut.order.clear();
        cut.free.fill([0.0; WIDTH]);
        (0..cut.fronts.len()).for_each(|machine| cut.set_front(machine, cut.fronts[machine]));
    }

    #[inline(always)]
    pub(super) fn pass(&mut self, mood: Mood) {
        self.turn();
        for index in (0..self.keys.len()).rev() {
            let task = self.keys[index] as usize;
            while !self.cut.tasks[task].passed {
                let home = self.cut.tasks[task].machine as usize;
                let dice = self.random.u64(..);
                let [kind, run, other_run, ..] = dice.to_le_bytes();
                let length = |dice: u8| match dice < LONG_RUNS {
                    true => 2 + (dice.trailing_zeros() as usize).min(LONGEST_RUN - 2),
                    false => 1,
                };
                // A float's bits are nearly its logarithm, so this is the Metropolis rule.
                let rarity = ((dice >> 40) as f32 + 1.0).to_bits() as f32 / (1 << 23) as f32;
                let allowance = mood.heat * (151.0 - rarity);
                let other = (((dice >> 24) & 0xffff) as usize * self.cut.fronts.len()) >> 16;
                let cut = &self.cut;
                if kind < OVERTAKES && cut.is_ready(cut.tasks[task].next, &[]) {
                    self.overtake(home, mood.soft, allowance);
                } else if kind > u8::MAX - TRADES
                    && other != home
                    && cut.is_ready(cut.fronts[other], &[])
                {
                    self.trade(
                        [(home, length(run)), (other, length(other_run))],
                        mood.soft,
                        allowance,
                    );
                } else {
                    self.relocate(home, length(run), mood.soft, allowance);
                }
            }
        }
    }

    /// Moves a run to any one of the machines on which it is not worse by more than `allowance`.
    #[inline(always)]
    fn relocate(&mut self, home: usize, most: usize, soft: SoftMax, allowance: f32) {
        let Walk { cut, outlooks: [outlook, _], weights, random, .. } = self;
        let run = cut.lift(home, most);
        cut.foresee(&run, soft, outlook);
        let longest = cut.longest(outlook.on(home));
        for (group, weights) in weights.iter_mut().enumerate() {
            // The paths through the run replace those that crossed the cut along its new machine.
            let (through, replaced) =
                (outlook.through[group], add(&cut.free[group], &cut.rest[group]));
            *weights = std::array::from_fn(|lane| {
                soft.weight(through[lane], longest) - soft.weight(replaced[lane], longest)
            });
        }
        let limit = weights.as_flattened()[home] + allowance;
        let (mut machine, mut seen) = (home, 0);
        for (group, weights) in weights.iter().enumerate() {
            let mut fits = 0u32;
            for (lane, &weight) in weights.iter().enumerate() {
                fits |= u32::from(weight <= limit) << lane;
            }
            if group == home / WIDTH {
                fits &= !(1 << (home % WIDTH));
            }
            while fits != 0 {
                seen += 1;
                if seen == 1 || random.u32(..seen) == 0 {
                    machine = group * WIDTH + fits.trailing_zeros() as usize;
                }
                fits &= fits - 1;
            }
        }
        let count = if machine == home { 1 } else { run.len };
        cut.settle(&run, count, machine, outlook);
        if count < run.len {
            cut.set_front(home, run.tasks[1]);
        }
    }

    /// Lets the second task of a machine go before the first, which then gets its turn again.
    #[inline(always)]
    fn overtake(&mut self, home: usize, soft: SoftMax, allowance: f32) {
        let Walk { cut, outlooks: [kept, swapped], .. } = self;
        let run = cut.lift(home, 2);
        let mut reversed = run;
        reversed.tasks.swap(0, 1);
        cut.foresee(&run, soft, kept);
        cut.foresee(&reversed, soft, swapped);
        let longest = cut.longest(kept.on(home));
        if soft.weight(swapped.on(home), longest) > soft.weight(kept.on(home), longest) + allowance
        {
            cut.settle(&run, 1, home, kept);
            return cut.set_front(home, run.tasks[1]);
        }
        cut.settle(&reversed, 1, home, swapped);
        let (task, group) = (run.tasks[0] as usize, home / WIDTH);
        let after = cut.gather(cut.sides().1, task, &[], group, cut.rest[group], soft);
        let length = add(&after, &cut.tables.costs[task * cut.tables.groups + group])[home % WIDTH];
        cut.tasks[task] = Task { length, next: run.next, ..cut.tasks[task] };
        cut.set_front(home, run.tasks[0]);
    }

    /// Exchanges the runs at the fronts of two machines.
    #[inline(always)]
    fn trade(&mut self, sides: [(usize, usize); 2], soft: SoftMax, allowance: f32) {
        let Walk { cut, outlooks: [ours, theirs], .. } = self;
        let [(home, most), (other, other_most)] = sides;
        let (run, other_run) = (cut.lift(home, most), cut.lift(other, other_most));
        cut.foresee(&run, soft, ours);
        cut.foresee(&other_run, soft, theirs);
        let longest = cut.longest(larger(ours.on(home), theirs.on(other)));
        let weight = |a, b| soft.weight(ours.on(a), longest) + soft.weight(theirs.on(b), longest);
        if weight(other, home) <= weight(home, other) + allowance {
            cut.settle(&run, run.len, other, ours);
            cut.settle(&other_run, other_run.len, home, theirs);
        } else {
            cut.settle(&run, 1, home, ours);
            cut.set_front(home, if run.len > 1 { run.tasks[1] } else { run.next });
            cut.set_front(other, other_run.tasks[0]);
        }
    }
}
