//! Planning a Rust closure, and calling the plan with `ndarray` values.

use std::fmt;
use std::sync::Arc;

use partita_array::{Array, Tracer};
use partita_base::ArrayType;
use partita_cluster::Cluster;
use partita_compile::{Compiled, CompiledScript, Forecast};
use partita_error::Result;
use partita_ir::Graph;
use partita_plan::{Program, Slot};
use partita_session::{Argument, Function, Options, Outputs, Peers, Resident, Results, Roles, Run};

use crate::files::Paths;

/// Traces `function` on read-only arrays of the `inputs` types, and plans it. No other rank is
/// involved until the plan is called.
pub fn compile<const N: usize, Returned: AsRef<[Array]>>(
    function: impl FnOnce([Array; N]) -> partita_array::Result<Returned>,
    inputs: [ArrayType; N],
    options: &Options,
) -> Result<Plan> {
    let tracer = Tracer::new();
    let returned = function(read_only_inputs(&tracer, &inputs)?)?;
    Plan::new(tracer.finish(returned.as_ref())?, options)
}

/// As [`compile`], but the plan is this rank's alone, and `function` may send and receive. The peers
/// are [`Peers::Checked`] unless `options` say otherwise.
pub fn spmd<const N: usize, Returned: AsRef<[Array]>>(
    function: impl FnOnce([Array; N]) -> partita_array::Result<Returned>,
    inputs: [ArrayType; N],
    options: &Options,
) -> Result<Plan> {
    let peers = options.peers.clone().unwrap_or(Peers::Checked);
    compile(function, inputs, &options.clone().with_peers(peers))
}

/// Places an array on the cluster of `options`, once. On an MPI cluster every rank must call this.
pub fn put(array: &dyn Argument, options: &Options) -> Result<Resident> {
    let options = options.clone().with_outputs(Outputs::Resident);
    compile(|[x]| Ok([x]), [array.spec()], &options)?.call(&[array])?.resident(0)
}

pub(crate) fn read_only_inputs<const N: usize>(
    tracer: &Tracer,
    types: &[ArrayType; N],
) -> Result<[Array; N]> {
    let input = |ty: &ArrayType| tracer.input(ty.dtype, &ty.shape).map(Array::read_only);
    let arrays = types.iter().map(input).collect::<partita_array::Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| arrays[index].clone()))
}

/// A checked schedule of a function on a cluster, with what it is predicted to cost.
pub struct Plan {
    function: Function,
    pub(crate) paths: Paths,
}

impl Plan {
    /// Plans a graph that a [`Tracer`] has finished.
    pub fn new(graph: Graph, options: &Options) -> Result<Plan> {
        Plan::of(Function::new(Arc::new(graph), options, Roles::default())?, Paths::default())
    }

    pub(crate) fn of(function: Function, paths: Paths) -> Result<Plan> {
        function.planned()?;
        Ok(Plan { function, paths })
    }

    /// Runs the plan. On an MPI cluster every rank must make the call; ranks other than 0 may pass
    /// an [`ArrayType`] in place of an array, which then comes from rank 0.
    pub fn call(&self, arguments: &[&dyn Argument]) -> Result<Results> {
        let (loads, saves) = self.paths.traced();
        self.call_with_files(arguments, &loads, &saves)
    }

    /// The function, for calls with bytes, host functions or interruption.
    #[doc(hidden)]
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// The task graph, the programs and the forecast. With loops, those of the longest body.
    #[doc(hidden)]
    pub fn compiled(&self) -> Arc<Compiled> {
        self.with_script(|script| script.stages()[script.main_stage()].clone())
    }

    fn with_script<T>(&self, user: impl FnOnce(&CompiledScript) -> T) -> T {
        user(self.function.planned().expect("it was planned when it was made").compiled())
    }

    fn with_prediction<T>(&self, user: impl FnOnce(&CompiledScript) -> T) -> T {
        let planned = self.function.planned().expect("it was planned when it was made");
        user(self.function.predicted(&planned).expect("a checked plan can be simulated"))
    }

    /// The predicted time and memory of one call. The first may time kernels for a moment.
    pub fn forecast(&self) -> Forecast {
        self.with_prediction(CompiledScript::forecast)
    }

    /// The predicted seconds of one call, with one round of each loop.
    pub fn makespan(&self) -> f64 {
        self.forecast().makespan
    }

    /// Seconds that no schedule of these tasks on this cluster can beat.
    pub fn lower_bound(&self) -> f64 {
        self.forecast().lower_bound
    }

    /// The most bytes that each rank allocates.
    pub fn peak_memory(&self) -> Vec<usize> {
        self.with_script(|script| script.checked().peak_memory())
    }

    /// Where calls run.
    pub fn cluster(&self) -> &Cluster {
        self.function.cluster()
    }

    /// How many ranks it is for.
    pub fn ranks(&self) -> usize {
        self.cluster().size()
    }

    /// Where and when each task is planned to run.
    pub fn schedule(&self) -> Vec<Slot> {
        self.with_prediction(|it| it.stages()[it.main_stage()].placement().slots.clone())
    }

    /// Each rank's instructions, which print as text.
    pub fn programs(&self) -> Vec<Program> {
        self.compiled().plan().programs.clone()
    }

    /// The plan and the reasons for it, in words.
    pub fn explain(&self) -> String {
        self.with_prediction(CompiledScript::explain)
    }

    /// What the latest successful call measured.
    pub fn last_run(&self) -> Option<Arc<Run>> {
        self.function.last_run().map(|(_, run)| run)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("cluster", self.cluster()).finish_non_exhaustive()
    }
}
