//! Loops: flushing every few rounds, and compiling them or running them as plain Python where
//! recording is a loss.

use std::cell::Cell;

use pyo3::intern;
use pyo3::prelude::*;

use super::Object;
use super::handover::{HANDOVER, Visit};
use super::outcome::Outcome;
use super::segment::Segment;
use super::session::Session;
use super::spread;

// What recording costs, in rough nanoseconds.
const HOOK: f64 = 50.0;
const STEP: f64 = 1_500.0;
const INFERENCE: f64 = 100_000.0;
const FLUSH: f64 = 25_000.0;
const PACKING: f64 = 5_000.0;
/// What NumPy spends on each element of a call that packs, and what our kernels save of that.
const PACKED: (f64, f64) = (2.0, 0.5);
// What Python spends on one hook's operation, and NumPy beyond that on small arrays.
const OPERATION: f64 = 60.0;
const SMALL_OPERATION: f64 = 600.0;
/// What NumPy takes longer than a plan over one random number.
const DRAWN: f64 = 1.0;
/// A round that asks for values takes this share of NumPy's time, and this much besides.
const TESTED_ROUND: (f64, f64) = (0.2, 100_000.0);
/// With more steps in a round, or fewer rounds, a plan of the loop gains nothing.
const MOST_PLANNED_STEPS: u64 = 200;
const FEWEST_PLANNED_ROUNDS: u64 = 16;
/// The share of NumPy's time that recording may add without counting as a loss.
const TOLERATED: f64 = 0.05;
/// What recording may lose, beyond one round's saving, while a loop waits for its flushes to recur.
const WAIT_FOR_PLANS: f64 = 2e6;
/// Plans of whole rounds take ten times as long to make as machine code, so they must save this much.
const LEAST_PLANNED_SAVING: f64 = 4e8;
/// A loop of unknown length is taken for long if a round saves so many times the least that will do.
const SURELY_PLANNED: f64 = 3.0;
/// One inside a loop that has plans needs only this share, since compiling it would cut those in two.
const WITHIN_PLANS: f64 = 0.3;

/// What recording has cost and gained in one call. It counts, and never reads the clock.
#[derive(Default)]
pub(super) struct Account {
    pub effort: Cell<(f64, f64, f64)>,
    pub steps: Cell<u64>,
    /// How many times as long as so far some loop has yet to run, and which.
    pub horizon: Cell<(f64, usize)>,
    /// How often a loop has been handed over, or has shown that it will be.
    pub promises: Cell<u64>,
    hooks: Cell<u64>,
    /// What compiled code would not have spent, beyond the hooks.
    waste: Cell<f64>,
    loss: Cell<f64>,
    flushes: Cell<u64>,
    /// The flushes that the program itself has caused.
    demands: Cell<u64>,
}

impl Account {
    pub(super) fn note_hook(&self) {
        self.hooks.update(|count| count + 1);
    }

    pub(super) fn note_small_operation(&self, elements: usize) {
        self.waste.update(|waste| waste + SMALL_OPERATION + elements as f64 / 2.0);
    }

    /// Compiled code would leave this draw to NumPy.
    pub(super) fn note_draw(&self, elements: usize) {
        self.waste.update(|waste| waste - DRAWN * elements as f64);
    }

    /// The loops around this one must keep their hooks, or it could not be handed over.
    fn note_promise(&self, gain: f64) {
        self.promises.update(|count| count + 1);
        self.loss.update(|loss| loss - gain);
    }

    pub(super) fn note_inference(&self) {
        self.loss.update(|loss| loss + INFERENCE);
    }

    pub(super) fn note_step(&self, outcome: &Outcome) {
        self.steps.update(|count| count + 1);
        self.effort.update(|(nodes, work, saving)| {
            (nodes + outcome.nodes as f64, work + outcome.work, saving + outcome.saving)
        });
        self.waste.update(|waste| waste + STEP + SMALL_OPERATION);
        self.loss.update(|loss| loss + STEP - TOLERATED * outcome.work);
    }

    /// A call on so many elements has run by a kernel of ours, outside any plan.
    pub(super) fn note_packed(&self, elements: usize) {
        let (work, saving) = (PACKED.0 * elements as f64, PACKED.1 * elements as f64);
        self.effort.update(|(nodes, before, saved)| (nodes, before + work, saved));
        self.loss.update(|loss| loss + PACKING - saving);
    }

    pub(super) fn note_demand(&self) {
        self.demands.update(|count| count + 1);
    }

    /// `gains` says whether the segment has a plan, or is on its way to one.
    pub(super) fn note_flush(&self, segment: &Segment, gains: bool) {
        let saving = if gains { segment.effort().2 } else { 0.0 };
        self.flushes.update(|count| count + 1);
        self.loss.update(|loss| loss + FLUSH - saving);
    }

    fn reading(&self) -> Reading {
        Reading {
            loss: self.loss.get() + HOOK * self.hooks.get() as f64,
            waste: self.waste.get() + OPERATION * self.hooks.get() as f64,
            work: self.effort.get().1,
            saving: self.effort.get().2,
            steps: self.steps.get(),
            flushes: self.flushes.get(),
            demands: self.demands.get(),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Reading {
    loss: f64,
    waste: f64,
    work: f64,
    saving: f64,
    steps: u64,
    flushes: u64,
    demands: u64,
}

/// One loop of the user's code, over all the times that it is entered in a call.
#[derive(Default)]
pub(super) struct Loop {
    /// The account at the start of the round that is being recorded.
    start: Option<Reading>,
    /// The sums over the rounds that were recorded since the last plain one.
    trial: Reading,
    trial_rounds: u64,
    /// The rounds since the loop was entered, and the steps recorded before that.
    rounds: u64,
    /// How many it will have if it does not break, or else zero.
    length: u64,
    steps_before: u64,
    /// Whether it recorded so little, when it last ran, that a loop around it should flush instead.
    is_short: bool,
    steps: u64,
    /// Whether the last trial was a loss, and if so whether it recorded anything.
    verdict: Option<bool>,
    /// The plain rounds that a comprehension has left.
    plain: u64,
    /// What Python has wasted on it in this call, and since it was entered.
    waste: (f64, f64),
    /// Whether it has been refused or handed back since it was entered.
    has_failed: bool,
    /// What its rounds have taken that asked for values, and what NumPy would spend on the last.
    tested: (f64, f64),
    /// Whether it has run as a plan, once that has been tried.
    is_planned: Option<bool>,
    /// What recording had lost when plans first promised more for a round than compiling.
    loss_before_plans: Option<f64>,
}

/// How a loop goes on.
#[derive(Clone, Copy)]
pub(super) enum Next {
    Recorded,
    /// So many rounds run as they were written.
    Plain(u64),
    HandOver,
}

impl Next {
    pub(super) fn plain_rounds(self) -> u64 {
        if let Next::Plain(rounds) = self { rounds } else { 0 }
    }
}

impl Loop {
    /// Notes a round, and says whether the rest should be a plan. Only that can fuse across a test.
    fn is_due_for_plan(&mut self, round: Reading, patience: f64) -> bool {
        if round.demands == 0 || !(1..=MOST_PLANNED_STEPS).contains(&round.steps) {
            return false;
        }
        self.tested = (self.tested.0 + TESTED_ROUND.0 * round.work + TESTED_ROUND.1, round.work);
        let is_long = self.rounds >= FEWEST_PLANNED_ROUNDS
            && (self.length == 0 || self.length >= 3 * self.rounds);
        is_long && self.is_planned.is_none() && self.tested.0 >= patience
    }

    /// Whether its operations are large enough to gain more from plans, which fuse whole rounds and use all
    /// cores, and recording has not shown that it will get none.
    /// `horizon` is that of the loops around it.
    fn prefers_plans(
        &mut self,
        [round, now]: [Reading; 2],
        planned_above: f64,
        horizon: f64,
    ) -> bool {
        let (loss, least) = (now.loss + TOLERATED * now.work, planned_above * round.waste);
        let is_long = match self.length {
            0 => round.saving > SURELY_PLANNED * least,
            length => round.saving * length as f64 * (1.0 + horizon) > LEAST_PLANNED_SAVING,
        };
        round.saving > least
            && (is_long || self.loss_before_plans.is_some())
            && loss - *self.loss_before_plans.get_or_insert(loss) < WAIT_FOR_PLANS + round.saving
    }

    fn is_a_loss(&self, patience: f64) -> bool {
        let Reading { loss, steps, flushes, .. } = self.trial;
        match (steps > 0, self.verdict) {
            (false, Some(_)) => loss > 0.0,
            (false, None) => loss > patience * if self.trial_rounds < 8 { 10.0 } else { 1.0 },
            // A graph must recur before it can gain.
            (true, Some(true)) => loss > patience * if flushes < 4 { 10.0 } else { 1.0 },
            (true, _) => {
                loss > 20.0 * patience && (self.trial_rounds >= 3 || loss > 100.0 * patience)
            }
        }
    }
}

impl Session {
    pub(super) fn enter_loop(&self, length: u64, site: &Object<'_>) {
        let mut loops = self.loops.borrow_mut();
        let entered = loops.entry(site.as_ptr().addr()).or_default();
        entered.is_short = (1..4 * self.limits.steps_of_rounds as u64).contains(&entered.steps);
        (entered.start, entered.rounds, entered.steps, entered.plain) = (None, 0, 0, 0);
        (entered.length, entered.waste.1, entered.has_failed) = (length, 0.0, false);
        entered.steps_before = self.account.steps.get();
    }

    /// A loop has come back from the compiler, which has saved so many nanoseconds.
    pub(super) fn note_handover(&self, site: &Object<'_>, gain: f64, has_failed: bool) {
        self.account.waste.update(|waste| waste + HANDOVER);
        if gain > 0.0 {
            self.account.note_promise(gain);
        }
        let mut loops = self.loops.borrow_mut();
        let this = loops.entry(site.as_ptr().addr()).or_default();
        (this.start, this.has_failed) = (None, has_failed);
        this.waste.0 = if has_failed { 0.0 } else { this.waste.0 };
    }

    /// A loop has come back from its plan.
    pub(super) fn note_planned(&self, site: &Object<'_>, has_failed: bool) {
        let mut loops = self.loops.borrow_mut();
        let this = loops.entry(site.as_ptr().addr()).or_default();
        (this.start, this.is_planned) = (None, Some(!has_failed));
    }

    /// Whether a loop whose last round has wasted so much should be compiled now.
    fn is_hot(&self, this: &mut Loop, visit: &Visit, round: Reading) -> bool {
        let left =
            if this.length > 0 { this.length.saturating_sub(this.rounds) } else { 4 * this.rounds };
        let ahead = round.waste * left as f64;
        let is_slight = round.work < self.limits.compiled_below * round.waste;
        if this.has_failed || !is_slight || this.waste.1 + ahead < 2.0 * HANDOVER {
            return false;
        }
        if !visit.has_failed() {
            self.account.note_promise(2.0 * round.waste);
            this.start.iter_mut().for_each(|start| start.loss -= 2.0 * round.waste);
        }
        let so_far = if self.limits.remembers_loops { visit.waste() } else { this.waste.0 };
        // What lies ahead has been counted on before, if the loop has failed.
        ahead >= HANDOVER && so_far + if visit.has_failed() { 0.0 } else { ahead } >= visit.cost()
    }

    /// What plans must save for this loop to prefer them, and the horizon of the loops around it.
    fn surroundings(&self, site: &Object<'_>) -> (f64, f64) {
        let (horizon, outer) = self.account.horizon.get();
        if outer == site.as_ptr().addr() {
            return (self.limits.planned_above, 0.0);
        }
        let is_planned =
            self.loops.borrow().get(&outer).is_some_and(|it| it.loss_before_plans.is_some());
        (self.limits.planned_above * if is_planned { WITHIN_PLANS } else { 1.0 }, horizon)
    }

    /// Ends a round.
    pub(super) fn next_round(&self, site: &Object<'_>, visit: Option<&Visit>) -> PyResult<Next> {
        let (py, now, patience) = (site.py(), self.account.reading(), self.limits.patience);
        let (planned_above, horizon) = self.surroundings(site);
        let mut loops = self.loops.borrow_mut();
        let this = loops.entry(site.as_ptr().addr()).or_default();
        let Some(start) = this.start.replace(now) else {
            if let Some(visit) = visit.filter(|_| this.is_planned == Some(true)) {
                return Ok(visit.ask_for_plan(this.tested.1));
            }
            let is_known = |it: &Visit| self.limits.remembers_loops && it.is_compiled();
            let is_due =
                !this.has_failed && visit.is_some_and(|it| self.limits.is_eager() || is_known(it));
            return Ok(if is_due { Next::HandOver } else { Next::Recorded });
        };
        let (waste, work, saving) =
            (now.waste - start.waste, now.work - start.work, now.saving - start.saving);
        let round = Reading { waste, work, saving, ..now };
        let note_waste = |this: &mut Loop, waste: f64| {
            this.waste = (this.waste.0 + waste, this.waste.1 + waste);
            visit.inspect(|visit| visit.note_waste(waste));
        };
        note_waste(this, round.waste);
        this.trial.loss = (this.trial.loss + now.loss - start.loss).max(-100.0 * patience);
        this.trial.steps += now.steps - start.steps;
        this.trial.flushes += now.flushes - start.flushes;
        this.trial_rounds += 1;
        this.rounds += 1;
        this.steps = now.steps - this.steps_before;
        let prefers_plans = this.prefers_plans([round, now], planned_above, horizon);
        if visit.is_some_and(|visit| !prefers_plans && self.is_hot(this, visit, round)) {
            return Ok(Next::HandOver);
        }
        let counts = Reading {
            steps: now.steps - start.steps,
            demands: now.demands - start.demands,
            ..round
        };
        if let Some(visit) =
            visit.filter(|_| this.is_due_for_plan(counts, self.limits.planned_after))
        {
            return Ok(visit.ask_for_plan(round.work));
        }
        // Plain rounds need every array here, since they may hand any to a library.
        let may_fetch = || spread::is_empty(py) || this.trial.loss > spread::nanoseconds_home(py);
        let is_a_loss = this.is_a_loss(patience) && may_fetch();
        let left = if is_a_loss { 0 } else { this.length.saturating_sub(this.rounds) };
        let own = (left as f64 / this.rounds as f64, site.as_ptr().addr());
        self.account.horizon.update(|old| if old.1 == own.1 || old.0 < own.0 { own } else { old });
        if is_a_loss {
            // The rounds of a loop that may yet be compiled can grow, so it is looked at more often.
            let factor = if visit.is_some_and(|it| !it.has_failed()) && this.trial.steps < 8 {
                1
            } else {
                4
            };
            let (plain, has_recorded) = (factor * this.rounds, this.trial.steps > 0);
            let unseen = if this.length > 0 {
                plain.min(this.length.saturating_sub(this.rounds))
            } else {
                plain
            };
            note_waste(this, round.waste * unseen as f64);
            self.account.waste.update(|waste| waste + round.waste * unseen as f64);
            this.rounds += plain;
            this.verdict = Some(has_recorded);
            (this.start, this.trial, this.trial_rounds) = (None, Reading::default(), 0);
            drop(loops);
            self.flush_all("round", site)?;
            if !spread::is_empty(py) && !self.driver.call_method0(py, "fetch_all")?.is_truthy(py)? {
                return Ok(Next::Recorded);
            }
            self.driver.call_method1(py, intern!(py, "note_plain"), (site, has_recorded))?;
            return Ok(Next::Plain(plain));
        }
        let pending = self.tape.borrow().steps.len().min(this.steps as usize);
        let most = self.limits.steps_of_rounds * if this.is_short { 4 } else { 1 };
        drop(loops);
        // A round that demanded a flush will do so again. One in which an inner loop flushed ends
        // with a flush too, so that every round is cut at the same places.
        let (demands, flushes) = (now.demands - start.demands, now.flushes - start.flushes);
        if flushes > demands || demands == 0 && pending >= most {
            self.run_keeping_recipes(("round", None), site)?;
            let (after, mut loops) = (self.account.reading(), self.loops.borrow_mut());
            let this = loops.entry(site.as_ptr().addr()).or_default();
            this.trial.flushes += after.flushes - now.flushes;
            this.start = Some(Reading { loss: now.loss, ..after });
        }
        Ok(Next::Recorded)
    }

    /// As [`Session::next_round`] for a comprehension: whether this item is plain.
    pub(super) fn next_item(&self, site: &Object<'_>) -> PyResult<bool> {
        let key = site.as_ptr().addr();
        let left = self.loops.borrow().get(&key).map_or(0, |this| this.plain);
        let left = if left > 0 && self.is_idle() {
            left
        } else {
            self.next_round(site, None)?.plain_rounds()
        };
        self.loops.borrow_mut().entry(key).or_default().plain = left.saturating_sub(1);
        Ok(left > 0)
    }
}
