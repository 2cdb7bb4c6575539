//! When a loop is compiled, and compiled again. Everything is counted, and nothing reads the clock.

use std::sync::Arc;

use partita_loops::{Cause, Experience, Outcome, Program, Refusal, Register, Type, Unit};
use rustc_hash::FxHashMap;

/// Compiling an instruction takes about as long as interpreting it so many times.
pub(super) const COMPILING: u64 = 100;
/// What entering compiled code counts as, in interpreted instructions.
pub(super) const ENTRY: u64 = 30;
/// So many rounds may show what a loop's steps give, before it is compiled without knowing.
const SCOUTING_ROUNDS: u64 = 2;
const MOST_COMPILATIONS: usize = 24;
/// An instruction goes to the host once it has stopped so many runs that had done little work.
const MOST_DOUBTS: u32 = 3;
const LITTLE_WORK: u64 = 20_000;

struct Version {
    unit: Arc<Unit>,
    is_strict: bool,
    /// How many lessons and interpreted instructions there had been when it was made.
    made_at: (u64, u64),
    has_stopped: bool,
}

#[derive(Default)]
struct Head {
    inputs: Arc<[Register]>,
    versions: Vec<Version>,
    /// The rounds that were interpreted for want of a unit, since one was last made.
    rounds: u64,
    compilations: usize,
    refusal: Option<Refusal>,
}

/// What the runs of one program have learnt.
pub(super) struct Tiers {
    experience: Vec<Experience>,
    doubts: Vec<u32>,
    heads: FxHashMap<usize, Head>,
    /// How often the experience has changed.
    lessons: u64,
    pub interpreted: u64,
}

/// What a run asks for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub head: usize,
    pub is_strict: bool,
    /// Whether the loop is known to repay compiling.
    pub is_hot: bool,
    /// Whether to compile again as soon as anything has been learnt.
    pub is_eager: bool,
}

impl Tiers {
    pub(super) fn new(program: &Program) -> Tiers {
        let count = program.instructions.len();
        let (experience, doubts) = (vec![Experience::default(); count], vec![0; count]);
        Tiers { experience, doubts, heads: FxHashMap::default(), lessons: 0, interpreted: 0 }
    }

    #[inline]
    pub(super) fn note_result(&mut self, at: usize, ty: &Type) {
        let results = &mut self.experience[at].results;
        if results.len() < 6 && !results.contains(ty) {
            results.push(ty.clone());
            self.lessons += 1;
        }
    }

    /// The loop's inputs, if it has a unit or is due for one.
    pub(super) fn inputs(
        &mut self,
        program: &Program,
        request: Request,
    ) -> Option<Arc<[Register]>> {
        let new = || Head { inputs: program.inputs(request.head).into(), ..Head::default() };
        let head = self.heads.entry(request.head).or_insert_with(new);
        let is_due = head.refusal.is_none() && (request.is_hot || head.rounds >= COMPILING);
        head.rounds += u64::from(!is_due && head.versions.is_empty());
        (is_due || !head.versions.is_empty()).then(|| head.inputs.clone())
    }

    /// The unit for inputs of these types, and whether it is new.
    pub(super) fn unit(
        &mut self,
        program: &Program,
        request: Request,
        types: &[Type],
    ) -> Option<(Arc<Unit>, bool)> {
        let (head, (span, _)) =
            (self.heads.get_mut(&request.head)?, program.loop_at(request.head)?);
        let may_compile = head.refusal.is_none() && head.compilations < MOST_COMPILATIONS;
        let fits = |it: &Version| it.is_strict == request.is_strict && it.unit.accepts(types);
        if let Some(at) = head.versions.iter().position(fits) {
            let Version { ref unit, made_at: (lessons, interpreted), has_stopped, .. } =
                head.versions[at];
            let has_cost_enough = self.interpreted - interpreted >= COMPILING * span.len() as u64;
            if !(may_compile
                && has_stopped
                && lessons < self.lessons
                && (has_cost_enough || request.is_eager))
            {
                return Some((unit.clone(), false));
            }
            head.versions.swap_remove(at);
        } else if !(may_compile && (request.is_hot || head.rounds >= COMPILING)) {
            head.rounds += 1;
            return None;
        }
        let may_wait = head.compilations == 0 && head.rounds < SCOUTING_ROUNDS;
        head.rounds += 1;
        let unit = Unit::compile(
            (program, request.head),
            types,
            &self.experience,
            request.is_strict,
            may_wait,
        );
        let unit = Arc::new(unit.map_err(|refusal| head.refusal = Some(refusal)).ok()??);
        (head.rounds, head.compilations) = (0, head.compilations + 1);
        let made_at = (self.lessons, self.interpreted);
        head.versions.push(Version {
            unit: unit.clone(),
            is_strict: request.is_strict,
            made_at,
            has_stopped: false,
        });
        Some((unit, true))
    }

    pub(super) fn note_outcome(&mut self, unit: &Arc<Unit>, outcome: &Outcome, is_strict: bool) {
        match outcome.exit.cause {
            Cause::Ended | Cause::Paused => return,
            Cause::Warning(at) if !is_strict => {
                self.lessons +=
                    u64::from(!std::mem::replace(&mut self.experience[at].is_lenient, true));
            }
            Cause::Doubt(at) if outcome.work < LITTLE_WORK => {
                self.doubts[at] += 1;
                self.lessons += u64::from(self.doubts[at] == MOST_DOUBTS);
                self.experience[at].is_foreign = self.doubts[at] >= MOST_DOUBTS;
            }
            Cause::Warning(_) | Cause::Doubt(_) | Cause::Step(_) => {}
        }
        let versions =
            self.heads.get_mut(&unit.head).into_iter().flat_map(|head| &mut head.versions);
        versions.filter(|it| Arc::ptr_eq(&it.unit, unit)).for_each(|it| it.has_stopped = true);
    }

    /// An instruction that has raised an error was right to stop compiled code.
    pub(super) fn excuse(&mut self, at: usize) {
        self.doubts[at] = self.doubts[at].saturating_sub(1);
    }

    pub(super) fn refusal(&self) -> Option<&Refusal> {
        self.heads.values().find_map(|head| head.refusal.as_ref())
    }
}
