//! The text files that start a bundle's ranks. Partita never reads them back.

use partita_cluster::launch::{self, Starter};
use partita_cluster::site;

use crate::Interface;
use crate::contents::{Seat, Site};

const FIND_BUNDLE: &str = r#"bundle=$(cd "$(dirname "$0")" && pwd)"#;
const LAUNCH: &str = r#"exec partita launch --cluster "$bundle/cluster.toml" partita run"#;

/// In the order of [`LAUNCHING`](crate::folder::LAUNCHING).
pub(crate) fn texts(site: &Site, interface: &Interface) -> [String; 4] {
    let topology = &site.topology;
    let script = launch_script(site, interface);
    [site::to_toml(topology), launch::hostfile(topology), launch::rankfile(topology), script]
}

fn launch_script(Site { topology, seat, .. }: &Site, interface: &Interface) -> String {
    let inputs = interface.inputs.iter().flatten().map(|name| format!("--input {name}=FILE.npy "));
    let arguments = inputs.collect::<String>() + "--output DIR";
    let by_hand =
        [(Starter::OpenMpi, "mpiexec"), (Starter::Mpich, "mpiexec"), (Starter::Srun, "srun")]
            .map(|(starter, program)| {
                let options = launch::shell_words(&starter.options(&launch::Job::on(topology)));
                format!("#   {program} {options} partita run FOLDER ...\n")
            })
            .concat();
    let by_hand = format!("#\n# By hand, that is one of:\n{by_hand}");
    let (usage, command) = match seat {
        None => (format!("sh launch.sh {arguments}\n{by_hand}"), format!("{LAUNCH} \"$bundle\"")),
        Some(Seat { has_external_peers: false, .. }) => (
            format!(
                "sh launch.sh FOLDER {arguments}\n\
                 # Each rank runs its own bundle: in any path, {{rank}} stands for its number.\n{by_hand}"
            ),
            LAUNCH.into(),
        ),
        Some(Seat { has_external_peers: true, rank }) => (
            format!(
                "sh launch.sh {arguments}\n# Start this as rank {rank} of the job of its peers.\n"
            ),
            "exec partita run \"$bundle\"".into(),
        ),
    };
    format!("#!/bin/sh\n# Usage: {usage}{FIND_BUNDLE}\n{command} \"$@\"\n")
}
