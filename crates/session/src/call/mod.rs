//! One call. Every rank that takes part drives the same kind of script. What differs is who makes
//! the call, and so what the ranks must tell each other:
//!
//! | Module | The call is made by |
//! |---|---|
//! | `alone` | One process, for its own cores or for simulated ranks |
//! | `shared` | Every rank, for one script that they share |
//! | `peers` | Each rank, for a script of its own with hand-placed messages |

mod alone;
mod handout;
mod lockstep;
mod opening;
mod outcome;
mod peers;
mod progress;
mod saving;
mod shared;

use std::cell::Cell;
use std::sync::Arc;

use partita_base::FloatFlags;
use partita_cluster::{Ranks, lock};
use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::{Driven, Escort, Executor, Held, NewFile, Progress, Setting};

pub use self::opening::{meet, meet_for_report, offer};
use self::outcome::Outcome;
use self::progress::Meter;
pub use self::saving::settle_saves;
use crate::argument::{Arguments, Input};
use crate::function::Function;
use crate::options::Peers;
use crate::planned::Planned;
use crate::results::Output;

thread_local! {
    /// Threads may share a function, and so its latest run.
    static FLOAT_FLAGS: Cell<FloatFlags> = const { Cell::new(FloatFlags::NONE) };
}

struct Call<'a> {
    function: &'a Function,
    inputs: &'a [Input<'a>],
    /// That of rank 0, with no communicator.
    setting: Setting<'a>,
}

impl Function {
    /// Gives each output, or `None` for those that go only to another rank. On an MPI cluster
    /// every rank must make the call.
    pub fn call(&self, arguments: &Arguments) -> Result<Vec<Option<Output>>> {
        let outcome = match self.attempt(arguments) {
            Err(error) => self.in_written_order(&error).ok_or(error)??.attempt(arguments)?,
            Ok(outcome) => outcome,
        };
        let Outcome { planned, mut outputs, run } = outcome;
        if outputs.len() < self.returned_types().len() {
            self.roles.echoes.iter().for_each(|&echo| outputs.insert(echo, None));
        }
        FLOAT_FLAGS.set(run.float_flags);
        *lock(&self.last_run) = Some((planned, Arc::new(run)));
        Ok(outputs)
    }

    /// The floating-point errors of this thread's latest successful call, of any function.
    pub fn latest_float_flags() -> FloatFlags {
        FLOAT_FLAGS.get()
    }

    /// Takes this rank's turn in a call that it cannot make, and gives the reason back.
    pub fn abstain(&self, reason: Error) -> Error {
        match self.options.peers {
            Some(Peers::External(_)) => reason,
            Some(Peers::Checked) | None => self.cluster().abstain(reason, None),
        }
    }

    fn attempt(&self, arguments: &Arguments) -> Result<Outcome> {
        let Arguments { inputs, saves, host_functions, interrupted } = *arguments;
        self.admit(arguments).map_err(|error| self.abstain(error))?;
        let saves = &saves.iter().map(NewFile::new).collect::<Vec<_>>();
        let meter = Meter::default();
        let show = |progress: Progress| meter.update(progress);
        let shows = self.own_rank().unwrap_or(self.cluster().rank()) == 0;
        let progress = shows.then_some(&show as _);
        let setting =
            Setting { saves, host_functions, interrupted, progress, ..Setting::default() };
        let call = Call { function: self, inputs, setting };
        match (self.cluster().ranks(), &self.options.peers) {
            (Ranks::Local(shelf), _) => shelf.lend(|executor| call.run_alone(executor)),
            (Ranks::Simulated(simulation), _) => call.run_simulated(simulation.shuffle),
            (Ranks::Mpi(group), Some(Peers::External(_))) => call.run_alone(&mut *group.turn()?),
            (Ranks::Mpi(group), Some(Peers::Checked)) => call.run_beside_peers(group),
            (Ranks::Mpi(group), None) => call.run_shared(group),
        }
    }

    /// Refuses what this rank can tell by itself to be wrong.
    fn admit(&self, Arguments { inputs, saves, .. }: &Arguments) -> Result<()> {
        self.cluster().check_reach()?;
        let refuse = |message| Err(Error::new(ErrorKind::Argument, message));
        let (wanted, given) = (self.inputs.len(), inputs.len());
        if wanted != given {
            return refuse(format!("the function takes {wanted} inputs, but got {given}"));
        }
        let (wanted, given) = (self.roles.saved, saves.len());
        if wanted != given {
            return refuse(format!("the function saves {wanted} files, but got {given} paths"));
        }
        let is_shared = self.options.peers.is_none();
        for (index, (input, ty)) in inputs.iter().zip(&self.inputs).enumerate() {
            match input {
                Input::Absent if !(is_shared && self.cluster().is_collective()) => {
                    return Err(self.lacks_values(index));
                }
                Input::Resident(array) if array.ty() != ty => {
                    return refuse(format!(
                        "the function takes no {} as input {index}",
                        array.ty()
                    ));
                }
                Input::Resident(array)
                    if array.is_spread()
                        && !(is_shared && array.cluster().shares_arrays(self.cluster())) =>
                {
                    return refuse(format!(
                        "{} is spread over {:?}, and this call does not share its work among those \
                         ranks: pass that cluster as an option, or pass a copy of the values",
                        self.roles.names[index],
                        array.cluster()
                    ));
                }
                Input::Absent | Input::Bytes(_) | Input::File(_) | Input::Resident(_) => {}
            }
        }
        Ok(())
    }

    fn lacks_values(&self, input: usize) -> Error {
        let (name, home) = (&self.roles.names[input], self.home(input));
        let message = format!(
            "{name} is a spec, which has no values: in a call, only MPI ranks other than {home} may \
             pass one"
        );
        Error::new(ErrorKind::Argument, message)
    }
}

impl<'a> Call<'a> {
    /// The setting of the program of `rank`.
    fn on<'s>(&'s self, rank: usize, communicator: Option<&'s Communicator>) -> Setting<'s> {
        Setting { rank, communicator, ..self.setting }
    }

    fn drive<E: Escort>(
        &self,
        planned: &Planned,
        executor: &mut Executor,
        setting: Setting,
        escort: &mut E,
    ) -> Result<Driven, E::Error> {
        let variables = planned.checked.script().input_variables();
        let held = self.inputs.iter().zip(variables).map(|(input, variable)| match *input {
            _ if !variable.location.includes(setting.rank) => None,
            Input::Absent => None,
            Input::Bytes(bytes) => Some(Held::Lent(bytes, None)),
            Input::File(file) => Some(Held::File(file)),
            Input::Resident(array) => Some(array.held(setting.rank)),
        });
        planned.runnable.drive(executor, held.collect(), setting, escort)
    }
}
