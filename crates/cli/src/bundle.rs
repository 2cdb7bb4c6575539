//! `partita run`, for a bundle.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use partita_bundle::{Bundle, FileInfo, InputInfo, TIMINGS, Venue};
use partita_comm::{Communicator, Launcher};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::Location;
use partita_runtime::{NewFile, StoredArray, Values};
use partita_session::{Input, Output, Resident, settle_saves};

use super::{Failure, print};

/// In a path, each rank reads this as its own number.
const RANK: &str = "{rank}";

/// Run a saved plan on .npy files, alone or under a launcher.
#[derive(Clone, clap::Args)]
pub(super) struct Run {
    /// The bundle that `plan.save` wrote; in any path, {rank} stands for each rank's number
    folder: PathBuf,
    /// The file of one input; `partita check` lists their names
    #[arg(long, short, value_name = "NAME=FILE.npy", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// Where one of the files that the plan saves goes [default: DIR/NAME.npy]
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = named_file)]
    save: Vec<(String, PathBuf)>,
    /// The folder that gets a .npy file for each result, and the times for `partita report`
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Run all of the plan's ranks as threads of this process
    #[arg(long)]
    simulate: bool,
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected NAME=FILE.npy")?;
    Ok((name.into(), path.into()))
}

impl Run {
    fn for_this_rank(&self) -> Result<Run> {
        let mut own = self.clone();
        let files = own.input.iter_mut().chain(&mut own.save).map(|(_, path)| path);
        for path in files.chain([&mut own.folder, &mut own.output]) {
            if let Some(text) = path.to_str().filter(|text| text.contains(RANK)) {
                *path = text.replace(RANK, &launched_rank()?.to_string()).into();
            }
        }
        Ok(own)
    }
}

/// It involves no other rank, since those may run programs that are not Partita's.
fn launched_rank() -> Result<usize> {
    Ok(match partita_comm::launcher() {
        None => 0,
        Some(Launcher { rank: Some(rank), .. }) => rank,
        Some(_) => Communicator::plain_world()?.rank(),
    })
}

pub(super) fn run(arguments: &Run) -> Result<(), Failure> {
    if arguments.folder.is_file() {
        let advice = "a saved plan is a folder, and a script takes none of a plan's options";
        return Err(Failure::bad_input(format!(
            "{} is a file: {advice}",
            arguments.folder.display()
        )));
    }
    let venue = if arguments.simulate { Venue::Threads } else { Venue::Job };
    if arguments.simulate && partita_comm::launcher().is_some_and(|job| job.size != Some(1)) {
        return Err(Failure::bad_input(
            "--simulate runs every rank itself, so it needs no launcher",
        ));
    }
    // If the bundle is unreadable on this rank alone, exiting must end the others.
    partita_comm::preload_mpi().map_err(Error::from)?;
    let mut arguments = arguments.for_this_rank()?;
    let bundle = Bundle::open(&arguments.folder, venue)?;
    let cluster = bundle.cluster();
    cluster
        .check_reach()
        .map_err(|error| Failure::bad_input(format!("{error}, or pass --simulate")))?;
    if let Some(rank) = bundle.own_rank() {
        arguments.output.push(format!("rank{rank}"));
    }
    let (output, leads) = (&arguments.output, bundle.own_rank().is_some() || cluster.rank() == 0);
    let prepare = || {
        bundle.check_reach()?;
        let inputs = (file_paths(&bundle, &arguments)?, read_inputs(&bundle, &arguments.input)?);
        let writes = leads || bundle.output_locations().any(|location| writes(&bundle, location));
        let made = if writes { std::fs::create_dir_all(output) } else { Ok(()) };
        made.map(|()| inputs).map_err(|error| Error::at_path(output, &error))
    };
    let ([loads, saves], inputs) = prepare().map_err(|error| bundle.function().abstain(error))?;
    let inputs =
        inputs.into_iter().zip(bundle.inputs()).map(|(read, input)| match (read, input.grid) {
            (Read::Opened(file), Some(grid)) => bundle.load_resident(&file, grid).map(Read::Spread),
            (other, _) => Ok(other),
        });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let given: Vec<_> = inputs.iter().map(Read::as_input).collect();
    let outputs = bundle.run(&given, &loads, &saves, None)?;
    let timings = bundle.timings();
    write_outputs(&bundle, outputs, output)?;
    if !leads {
        return Ok(());
    }
    let path = output.join(TIMINGS);
    std::fs::write(&path, timings?).map_err(|error| Error::at_path(&path, &error))?;
    let run = bundle.last_run().expect("the call has succeeded");
    let has_rounds = run.stages.iter().any(|stage| stage.rounds != 1);
    let scope = if has_rounds { " with one round of each loop" } else { "" };
    let [taken, predicted] =
        [run.seconds, bundle.forecast().makespan].map(partita_compile::seconds);
    print(&format!("ran in {taken}; {predicted} was predicted{scope}"))
}

/// Refuses names that are not `known`, or that are given twice.
fn check_names(given: &[(String, PathBuf)], what: &str, known: &[&str]) -> Result<()> {
    for (index, (name, _)) in given.iter().enumerate() {
        let message = if !known.contains(&name.as_str()) {
            format!("the plan has no {what} `{name}`; its {what}s are {known:?}")
        } else if given[..index].iter().any(|(earlier, _)| earlier == name) {
            format!("the {what} `{name}` is given twice")
        } else {
            continue;
        };
        return Err(Error::new(ErrorKind::Argument, message));
    }
    Ok(())
}

/// The files to load, by default those that were traced, and the files to save. A bundle never
/// chooses where this command writes.
fn file_paths<'a>(
    bundle: &'a Bundle,
    Run { input, save, output, .. }: &Run,
) -> Result<[Vec<PathBuf>; 2]> {
    let inputs =
        bundle.inputs().map(|input| input.name).chain(bundle.loads().map(|file| file.name));
    check_names(input, "input", &inputs.collect::<Vec<_>>())?;
    check_names(save, "saved file", &bundle.saves().map(|file| file.name).collect::<Vec<_>>())?;
    let find = |given: &[(String, PathBuf)], name: &str| {
        given.iter().find(|file| file.0 == name).map(|file| file.1.clone())
    };
    let loads = bundle.loads().map(|file| find(input, file.name).unwrap_or(file.path.into()));
    // The saves to one path have names such as `state` and `state_2`, and stay one file.
    let owner = |own: FileInfo<'a>| {
        let is_first = |first: &FileInfo| {
            let number = own.name.strip_prefix(first.name).and_then(|it| it.strip_prefix('_'));
            first.path == own.path && number.is_some_and(|it| it.parse::<u32>().is_ok())
        };
        bundle.saves().find(is_first).filter(|_| find(save, own.name).is_none()).unwrap_or(own).name
    };
    let names: Vec<_> = bundle.saves().map(owner).collect();
    let path = |&name| find(save, name).unwrap_or_else(|| output.join(format!("{name}.npy")));
    let saves: Vec<_> = names.iter().map(path).collect();
    let results = bundle.outputs().map(|(name, _)| (name, output.join(format!("{name}.npy"))));
    check_apart(names.into_iter().zip(saves.iter().cloned()).chain(results))?;
    Ok([loads.collect(), saves])
}

/// Refuses to write two arrays to one file, which would lose the first.
fn check_apart<'a>(files: impl Iterator<Item = (&'a str, PathBuf)>) -> Result<()> {
    let mut names = HashMap::new();
    for (name, path) in files {
        // The file, or even its folder, may not exist yet.
        let full = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        let resolve = |it: &Path| Some(it.canonicalize().ok()?.join(full.strip_prefix(it).ok()?));
        if let Some(other) = names.insert(full.ancestors().find_map(resolve), name)
            && other != name
        {
            let message = format!("`{other}` and `{name}` would both go to {}", path.display());
            return Err(Error::new(ErrorKind::Argument, message));
        }
    }
    Ok(())
}

/// What this rank has of an input.
enum Read {
    Nothing,
    Whole(Values),
    /// The ranks have yet to read their pieces together.
    Opened(StoredArray),
    Spread(Resident),
}

impl Read {
    fn as_input(&self) -> Input<'_> {
        match self {
            Read::Nothing => Input::Absent,
            Read::Whole(values) => Input::Bytes(values.bytes()),
            Read::Opened(file) => Input::File(file),
            Read::Spread(array) => Input::Resident(array),
        }
    }
}

fn read_inputs(bundle: &Bundle, files: &[(String, PathBuf)]) -> Result<Vec<Read>> {
    let refuse = |message: String| Error::new(ErrorKind::Argument, message);
    let read = |InputInfo { name, ty, rank, grid, .. }| {
        let path = match files.iter().filter(|file| file.0 == name).collect::<Vec<_>>()[..] {
            [(_, path)] => path,
            _ => return Err(refuse(format!("give --input {name}=FILE.npy once, with a {ty}"))),
        };
        if !bundle.has(rank) {
            return Ok(Read::Nothing);
        }
        let file = StoredArray::open(path)?;
        if file.ty() != ty {
            let (path, found) = (path.display(), file.ty());
            return Err(refuse(format!("`{name}` was planned as {ty}, but {path} holds {found}")));
        }
        Ok(if grid.is_some() { Read::Opened(file) } else { Read::Whole(file.read_all()?) })
    };
    bundle.inputs().map(read).collect()
}

/// Whether this process writes a result that ends whole at `location`.
fn writes(bundle: &Bundle, location: &Location) -> bool {
    bundle.own_rank().is_some() || bundle.has(location.only_rank().or(Some(0)))
}

fn write_outputs(bundle: &Bundle, outputs: Vec<Option<Output>>, folder: &Path) -> Result<()> {
    let (mut files, mut arrays) = (Vec::new(), Vec::new());
    let ends = bundle.outputs().zip(bundle.output_locations());
    for (((name, ty), location), output) in ends.zip(outputs) {
        let path = folder.join(format!("{name}.npy"));
        arrays.push(match output {
            Some(Output::Resident(array)) if array.is_spread() => {
                bundle.save_resident(&array, &path)?;
                continue;
            }
            Some(Output::Resident(array)) if writes(bundle, location) => {
                array.read(&ty.shape.iter().map(|&len| 0..len).collect::<Vec<_>>(), None)?
            }
            Some(Output::Values(values)) if writes(bundle, location) => values,
            Some(_) | None => continue,
        });
        files.push(NewFile::new(path));
    }
    let written = files.iter().zip(&arrays).try_for_each(|(file, values)| file.write_all(values));
    let whole: Vec<_> = (0..files.len()).filter(|_| written.is_ok()).collect();
    let settled = settle_saves(&files, &whole);
    written.map_err(Error::from).and(settled)
}
