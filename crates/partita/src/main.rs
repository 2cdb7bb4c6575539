//! The `partita` command.

fn main() -> std::process::ExitCode {
    partita::cli::run(std::env::args_os()).into()
}
