//! Planning a Rust closure, and calling the plan with `ndarray` values.

use std::sync::Arc;

use ndarray::{ArrayBase, ArrayViewD, CowArray, Data, Dimension, IxDyn};
use partita_array::{Array, Tracer};
use partita_base::ArrayType;
use partita_compile::Compiled;
use partita_ir::Graph;
use partita_plan::{Program, Slot};
use partita_runtime::{Element, Values, as_bytes};

use crate::files::Paths;
use crate::{
    Arguments, CallFiles, Error, ErrorKind, Function, Options, Output, Resident, Result, Roles, Run,
};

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
        function.compiled()?;
        Ok(Plan { function, paths })
    }

    /// Runs the plan. On an MPI cluster every rank must make the call; ranks other than 0 may pass
    /// an [`ArrayType`] in place of an array, which then comes from rank 0.
    pub fn call(&self, arguments: &[&dyn Argument]) -> Result<Results> {
        let (loads, saves) = self.paths.traced();
        self.call_with_files(arguments, &loads, &saves)
    }

    pub(crate) fn run(&self, arguments: &[&dyn Argument], files: CallFiles) -> Result<Results> {
        if let Err(error) = self.check_types(arguments) {
            return Err(self.function.abstain(error));
        }
        let held: Vec<_> = arguments.iter().map(|argument| argument.elements()).collect();
        let mut inputs: Vec<_> =
            held.iter().map(|held| held.as_deref().map(AsRef::as_ref)).collect();
        inputs.resize(inputs.len().max(files.loads.len()), None);
        let residents =
            arguments.iter().enumerate().filter_map(|(at, x)| Some((at, x.resident()?)));
        let arguments = Arguments { inputs: &inputs, files, ..Arguments::default() };
        self.function.call(&arguments, &residents.collect::<Vec<_>>()).map(Results)
    }

    fn check_types(&self, arguments: &[&dyn Argument]) -> Result<()> {
        let graph = self.function.graph();
        for (index, (&input, argument)) in graph.inputs().iter().zip(arguments).enumerate() {
            let (wanted, given) = (graph.ty(input), argument.spec());
            if *wanted != given {
                let message = format!("input {index} was planned as {wanted}, but is {given}");
                return Err(Error::new(ErrorKind::Argument, message));
            }
        }
        Ok(())
    }

    /// The function, for calls with bytes, host functions or interruption.
    #[doc(hidden)]
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// The task graph, the programs and the forecast. With loops, those of the longest body.
    pub fn compiled(&self) -> Arc<Compiled> {
        self.function.compiled().expect("it was planned when it was made")
    }

    fn forecast(&self) -> crate::Forecast {
        self.function.forecast().expect("it was planned when it was made")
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
        self.forecast().peak_memory
    }

    /// How many ranks it is for.
    pub fn ranks(&self) -> usize {
        self.function.cluster().size()
    }

    /// Where and when each task is planned to run.
    pub fn schedule(&self) -> Vec<Slot> {
        self.compiled().placement().slots.clone()
    }

    /// One for each rank.
    pub fn programs(&self) -> Vec<Program> {
        self.compiled().plan().programs.clone()
    }

    /// The plan and the reasons for it, in words.
    pub fn explain(&self) -> String {
        self.function.explain().expect("it was planned when it was made")
    }

    /// What the latest successful call measured.
    pub fn last_run(&self) -> Option<Arc<Run>> {
        self.function.last_run()
    }
}

/// What a call accepts: an `ndarray` array in any layout, a [`Resident`], or only an [`ArrayType`].
pub trait Argument {
    /// The dtype and shape.
    fn spec(&self) -> ArrayType;

    /// The elements in C order, aligned.
    #[doc(hidden)]
    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>>;

    #[doc(hidden)]
    fn resident(&self) -> Option<&Resident> {
        None
    }
}

impl Argument for Resident {
    fn spec(&self) -> ArrayType {
        self.ty().clone()
    }

    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>> {
        None
    }

    fn resident(&self) -> Option<&Resident> {
        Some(self)
    }
}

impl Argument for ArrayType {
    fn spec(&self) -> ArrayType {
        self.clone()
    }

    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>> {
        None
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> Argument for ArrayBase<S, D> {
    fn spec(&self) -> ArrayType {
        ArrayType::new(T::DTYPE, self.shape())
    }

    fn elements(&self) -> Option<Box<dyn AsRef<[u8]> + '_>> {
        Some(Box::new(InOrder(self.as_standard_layout().into_dyn())))
    }
}

struct InOrder<'a, T>(CowArray<'a, T, IxDyn>);

impl<T: Element> AsRef<[u8]> for InOrder<'_, T> {
    fn as_ref(&self) -> &[u8] {
        as_bytes(self.0.as_slice().expect("the layout is standard"))
    }
}

/// What a call returns. Dropping it lets later calls reuse the memory.
#[derive(Debug)]
pub struct Results(pub(crate) Vec<Option<Output>>);

impl Results {
    /// The result at `index`, whose elements must be `T`s.
    pub fn view<T: Element>(&self, index: usize) -> Result<ArrayViewD<'_, T>> {
        let Output::Values(values) = self.output(index)? else {
            return Err(refusal(index, "is resident"));
        };
        let (ty, elements) = (values.ty(), values.as_slice());
        let elements =
            elements.ok_or_else(|| refusal(index, format!("is {ty}, not {}", T::DTYPE)))?;
        ArrayViewD::from_shape(&ty.shape[..], elements).map_err(|error| refusal(index, error))
    }

    /// The result at `index` of a call with [`Outputs::Resident`](crate::Outputs::Resident).
    pub fn resident(&self, index: usize) -> Result<Resident> {
        match self.output(index)? {
            Output::Resident(array) => Ok(array.clone()),
            Output::Values(_) => Err(refusal(index, "is not resident")),
        }
    }

    fn output(&self, index: usize) -> Result<&Output> {
        let output = self.0.get(index).ok_or_else(|| refusal(index, "does not exist"))?;
        output.as_ref().ok_or_else(|| refusal(index, "went only to another rank"))
    }

    /// Each result, or `None` for those that went only to another rank or are resident.
    pub fn into_values(self) -> Vec<Option<Values>> {
        self.0.into_iter().map(|output| output?.into_values()).collect()
    }
}

fn refusal(index: usize, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Argument, format!("result {index} {reason}"))
}
