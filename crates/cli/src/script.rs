//! `partita run` on a script, which the Python package carries out.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Failure;
use super::launch::python;

pub(super) const ABOUT: &str = "Run an unedited NumPy script, or a saved plan on .npy files";

pub(super) const USAGE: &str = "\
partita run [SCRIPT OPTIONS] <SCRIPT.py | -m MODULE | -> [ARGUMENTS]...
       partita run [OPTIONS] --output <DIR> <FOLDER>";

pub(super) const OPTIONS: &str = "\
Script options, which go before the script:
  -m MODULE                 Run a module, as `python -m` does
      --explain             At exit, print where the time went, line by line
      --report <FILE>       At exit, draw that as an HTML page
      --verify              Compare each plan's results with NumPy's
      --memory <SIZE>       What a plan may use on each rank, such as 4GiB
      --devices <WHICH>     Also use these devices, such as gpu
  -n, --ranks <N>           Start this many ranks
      --cluster <FILE>      Start the ranks of this cluster file or hostfile
      --launcher <PROGRAM>  The mpiexec or srun that starts them
      --dry-run             Print the command that would start them

A script may also be a folder or a zip file with __main__.py, or - for standard input.";

/// Whether the word after `run` belongs to a script. `partita._scripts.command_line` must agree,
/// or each would hand the command to the other for ever.
fn is_for_script(first: &Path) -> bool {
    let word = first.to_string_lossy();
    if word.starts_with("--") {
        let name = word.split('=').next();
        return OPTIONS.split_whitespace().any(|option| Some(option) == name);
    }
    if word.starts_with('-') {
        return word == "-" || word.starts_with("-m") || word.starts_with("-n");
    }
    if first.is_dir() {
        return first.join("__main__.py").is_file();
    }
    word.ends_with(".py") || first.exists()
}

/// If the command line runs a script, Python takes this process's place.
pub(super) fn hand_over(args: &[OsString]) -> Result<(), Failure> {
    let [_, command, first, ..] = args else { return Ok(()) };
    if command != "run" || !is_for_script(first.as_ref()) {
        return Ok(());
    }
    let python = python();
    let error = Command::new(&python).args(["-m", "partita"]).args(&args[1..]).exec();
    Err(Failure::unmet(format!(
        "cannot run {python}: {error}; set PARTITA_PYTHON to a Python that has Partita"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_word_tells_a_script_from_a_bundle() {
        let folder = env!("CARGO_MANIFEST_DIR");
        let file = format!("{folder}/Cargo.toml");
        for word in ["absent.py", "-", "-m", "-n4", "--explain", "--memory=1GiB", &file] {
            assert!(is_for_script(word.as_ref()), "{word}");
        }
        for word in ["absent", "-o", "-h", "--", "--help", "--output=a.py", "--simulate", folder] {
            assert!(!is_for_script(word.as_ref()), "{word}");
        }
    }
}
