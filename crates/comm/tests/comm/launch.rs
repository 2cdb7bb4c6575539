//! Runs one test of this binary again, as the ranks of a job.

use std::process::Command;

use partita_comm::Family;

/// The status that `timeout` gives to a job that hung.
const HUNG: [i32; 2] = [124, 137];

pub struct Outcome {
    pub family: Family,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn expect(&self, holds: bool) {
        let Outcome { family, status, stdout, stderr } = self;
        assert!(holds, "{family} ended with status {status}\n{stdout}\n{stderr}");
    }

    pub fn expect_success(&self, ranks: usize) {
        let passed = self.stdout.matches("1 passed").count();
        self.expect(self.status == 0 && passed == ranks && self.stderr.is_empty());
    }

    pub fn expect_failure(&self, reason: &str) {
        self.expect(self.status != 0 && self.stderr.contains(reason));
    }
}

pub fn is_rank() -> bool {
    std::env::var_os("PARTITA_TEST_RANK").is_some()
}

/// Launches the running test once for each family, and gives `configure` the `mpiexec` command.
pub fn launch(ranks: usize, configure: impl Fn(Family, &mut Command)) -> Vec<Outcome> {
    let test = std::thread::current().name().expect("tests run on named threads").to_owned();
    let mut outcomes = Vec::new();
    for (family, program, package) in [
        (Family::OpenMpi, "mpiexec.openmpi", "openmpi-bin"),
        (Family::Mpich, "mpiexec.mpich", "mpich"),
    ] {
        if Command::new(program).arg("--version").output().is_err() {
            assert!(
                std::env::var("PARTITA_TEST_WITHOUT_MPI").is_ok_and(|value| value == "1"),
                "{program} is missing: install Debian's {package}, or leave these tests out with \
                 `cargo test -- --skip real_mpi` or PARTITA_TEST_WITHOUT_MPI=1"
            );
            eprintln!("SKIPPED {test} on {family}: {program} is missing");
            continue;
        }
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "240", program, "-n", &ranks.to_string()]);
        if family == Family::OpenMpi {
            command.args(["--oversubscribe", "--allow-run-as-root"]);
        }
        configure(family, &mut command);
        command.arg(std::env::current_exe().unwrap()).env("PARTITA_TEST_RANK", "1");
        let output = command.args([&test, "--exact", "--nocapture"]).output().unwrap();
        let outcome = Outcome {
            family,
            status: output.status.code().unwrap_or(HUNG[1]),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        };
        outcome.expect(!HUNG.contains(&outcome.status));
        outcomes.push(outcome);
    }
    outcomes
}

/// In a rank, runs `rank`. In the test itself, launches ranks and checks how each job ended.
pub fn job(ranks: usize, rank: impl FnOnce(), check: impl Fn(&Outcome)) {
    if is_rank() { rank() } else { launch(ranks, |_, _| {}).iter().for_each(check) }
}

pub fn succeeds(sizes: &[usize], rank: impl FnOnce()) {
    if is_rank() {
        return rank();
    }
    for &ranks in sizes {
        launch(ranks, |_, _| {}).iter().for_each(|outcome| outcome.expect_success(ranks));
    }
}
