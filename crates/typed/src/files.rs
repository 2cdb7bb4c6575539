//! Rust closures that load and save `.npy` files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use partita_array::{Array, Tracer};
use partita_base::ArrayType;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::StoredArray;
use partita_session::{Argument, Arguments, Function, Input, Options, Results, Roles, with_inputs};

use crate::plan::{Plan, read_only_inputs};

/// The files that a traced closure loads and saves. See [`compile_with_files`].
pub struct Files {
    tracer: Tracer,
    paths: Paths,
    saved: Vec<Array>,
}

/// What a plan remembers of its files.
#[derive(Default)]
pub(crate) struct Paths {
    /// Each with whether its input is the file's transpose, as for one in Fortran order.
    pub loads: Vec<(PathBuf, bool)>,
    pub saves: Vec<PathBuf>,
    /// For each load, how many saves come before it.
    saves_before: Vec<usize>,
}

impl Files {
    /// The array in a `.npy` file. Only the header is read now; each call reads what it needs.
    /// Writing to the array never changes the file. After a save to that file, it is the saved array.
    #[track_caller]
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Array> {
        let path = path.as_ref();
        if let Some(earlier) = last_save_to(path, &self.paths.saves) {
            return Ok(self.saved[earlier].copy()?);
        }
        let file = StoredArray::open(path)?;
        let is_transposed = file.is_fortran_order();
        let file = if is_transposed { file.transposed() } else { file };
        let input = self.tracer.input(file.ty().dtype, &file.ty().shape)?;
        self.paths.loads.push((path.into(), is_transposed));
        self.paths.saves_before.push(self.saved.len());
        Ok(if is_transposed { input.t() } else { input })
    }

    /// Makes each call write `array`, as it is now, to a `.npy` file, which appears only when the
    /// whole call has succeeded.
    #[track_caller]
    pub fn save(&mut self, path: impl Into<PathBuf>, array: &Array) -> Result<()> {
        self.saved.push(self.tracer.copy_here(array)?);
        self.paths.saves.push(path.into());
        Ok(())
    }
}

/// As [`compile`](crate::compile), for a closure that also loads and saves files.
///
/// ```no_run
/// use partita::{Options, Over};
///
/// let options = Options::default().with_memory(256 << 20);
/// let centre = |files: &mut partita::Files, []: [_; 0]| {
///     let x = files.load("monday.npy")?;
///     let means = x.mean(&Over::axis(0))?;
///     files.save("monday-centred.npy", &(&x - &means)?)?;
///     Ok([means])
/// };
/// let plan = partita::compile_with_files(centre, [], &options)?;
/// let monday = plan.call(&[])?;
/// let tuesday = plan.call_with_files(&[], &["tuesday.npy"], &["tuesday-centred.npy"])?;
/// # Ok::<(), partita::Error>(())
/// ```
pub fn compile_with_files<const N: usize, Returned: AsRef<[Array]>>(
    function: impl FnOnce(&mut Files, [Array; N]) -> Result<Returned>,
    inputs: [ArrayType; N],
    options: &Options,
) -> Result<Plan> {
    let mut files = Files { tracer: Tracer::new(), paths: Paths::default(), saved: Vec::new() };
    let inputs = read_only_inputs(&files.tracer, &inputs)?;
    let returned = function(&mut files, inputs)?;
    let Files { tracer, paths, saved } = files;
    let graph = tracer.finish(&[returned.as_ref(), &saved].concat())?;
    let loaded = (N..N + paths.loads.len()).collect();
    let roles = Roles { loaded, saved: saved.len(), ..Roles::default() };
    Plan::of(Function::new(Arc::new(graph), options, roles)?, paths)
}

impl Paths {
    /// Those that were traced.
    pub(crate) fn traced(&self) -> (Vec<&Path>, Vec<&Path>) {
        let loads = self.loads.iter().map(|(path, _)| path.as_path());
        (loads.collect(), self.saves.iter().map(PathBuf::as_path).collect())
    }

    fn open(
        &self,
        paths: &[impl AsRef<Path>],
        saves: &[impl AsRef<Path>],
    ) -> Result<Vec<StoredArray>> {
        if paths.len() != self.loads.len() {
            let (wanted, given) = (self.loads.len(), paths.len());
            let message = format!("the function loads {wanted} files, but got {given} paths");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        for (path, &count) in paths.iter().map(AsRef::as_ref).zip(&self.saves_before) {
            if last_save_to(path, &saves[..count.min(saves.len())]).is_some() {
                let message = format!(
                    "{} would be loaded after it is saved, which the plan was not made for: \
                     compile again with these paths",
                    path.display()
                );
                return Err(Error::new(ErrorKind::Argument, message));
            }
        }
        let open = |(path, &(_, is_transposed))| {
            let file = StoredArray::open(path)?;
            Ok(if is_transposed { file.transposed() } else { file })
        };
        paths.iter().zip(&self.loads).map(open).collect()
    }
}

/// The position of the last of `saves` that replaces the file at `path`, however either is spelt.
fn last_save_to(path: &Path, saves: &[impl AsRef<Path>]) -> Option<usize> {
    let real = |path: &Path| {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let in_real_folder =
            || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
        absolute.canonicalize().ok().or_else(in_real_folder).unwrap_or(absolute)
    };
    saves.iter().rposition(|saved| real(saved.as_ref()) == real(path))
}

impl Plan {
    /// As [`Plan::call`], with other files in place of those that were traced, in the order of
    /// their loads and saves. A loaded file must have the dtype and shape that the plan is for.
    pub fn call_with_files(
        &self,
        arguments: &[&dyn Argument],
        loads: &[impl AsRef<Path>],
        saves: &[impl AsRef<Path>],
    ) -> Result<Results> {
        let function = self.function();
        let opened = check_types(function, arguments).and_then(|()| self.paths.open(loads, saves));
        let opened = opened.map_err(|error| function.abstain(error))?;
        let saves: &Vec<_> = &saves.iter().map(|path| path.as_ref().into()).collect();
        with_inputs(arguments, |given| {
            let inputs =
                &given.iter().copied().chain(opened.iter().map(Input::File)).collect::<Vec<_>>();
            function.call(&Arguments { inputs, saves, ..Arguments::default() }).map(Results)
        })
    }
}

fn check_types(function: &Function, arguments: &[&dyn Argument]) -> Result<()> {
    for (index, (wanted, argument)) in function.input_types().iter().zip(arguments).enumerate() {
        let given = argument.spec();
        if *wanted != given {
            let message = format!("input {index} was planned as {wanted}, but is {given}");
            return Err(Error::new(ErrorKind::Argument, message));
        }
    }
    Ok(())
}
