//! The `partita` command, which both the cargo binary and the Python package's script run.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod bundle;
mod check;
mod doctor;
mod fitting;
mod launch;
mod measure;
mod report;
mod schedule;
mod script;
mod supervisor;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use clap::{Parser, Subcommand};
use partita_error::{Error, ErrorKind};

/// Plans array programs and task graphs for cores and clusters.
#[derive(Parser)]
#[command(name = "partita", bin_name = "partita", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Schedule(schedule::Arguments),
    Launch(launch::Arguments),
    Measure(measure::Arguments),
    #[command(about = script::ABOUT, override_usage = script::USAGE, after_help = script::OPTIONS)]
    Run(bundle::Run),
    Check(check::Check),
    Report(report::Arguments),
    Doctor(doctor::Arguments),
}

/// Why a command did not succeed, and its exit status.
struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// The arguments or a file are at fault.
    fn bad_input(message: impl ToString) -> Failure {
        Failure { status: 2, message: message.to_string() }
    }

    /// What was asked is well formed, but cannot be had.
    fn unmet(message: impl ToString) -> Failure {
        Failure { status: 1, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error.kind() {
            ErrorKind::File(_) | ErrorKind::Format | ErrorKind::Option | ErrorKind::Argument => {
                Failure::bad_input(error)
            }
            _ => Failure::unmet(error),
        }
    }
}

/// Runs a command line, whose first word is the program's name, and gives the exit status.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let args: Vec<_> = args.into_iter().collect();
    let outcome = match script::hand_over(&args).map(|()| Arguments::try_parse_from(args)) {
        Err(failure) => Err(failure),
        Ok(Ok(Arguments { command })) => match &command {
            Command::Schedule(arguments) => schedule::run(arguments),
            Command::Launch(arguments) => launch::run(arguments),
            Command::Measure(arguments) => measure::run(arguments),
            Command::Run(arguments) => bundle::run(arguments),
            Command::Check(arguments) => check::check(arguments),
            Command::Report(arguments) => report::run(arguments),
            Command::Doctor(arguments) => doctor::run(arguments),
        },
        Ok(Err(usage)) => {
            _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let Err(Failure { status, message }) = outcome else { return 0 };
    eprintln!("partita: {message}");
    status
}

/// Prints a line. A reader that has left, as `head` does, is no failure.
fn print(text: &str) -> Result<(), Failure> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure::unmet(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

fn write_file(path: &Path, text: &str) -> Result<(), Failure> {
    std::fs::write(path, text)
        .map_err(|error| Failure::bad_input(format!("cannot write {}: {error}", path.display())))
}
