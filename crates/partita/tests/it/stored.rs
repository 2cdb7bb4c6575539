//! Files that this version writes or reads, and that every later one must still open.
//!
//! Once a format is released, its files here never change. A new version adds its own.

use std::path::{Path, PathBuf};

use partita::schedule::{Machines, Options, json, read_problem, read_schedule, solve};
use partita::site;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name)
}

#[test]
fn the_cluster_file_means_what_it_did() {
    let topology = site::read(&stored("cluster.toml")).unwrap();
    let cores: Vec<_> = topology.ranks.iter().map(|rank| rank.cores).collect();
    assert_eq!(cores, [4, 4, 4, 4, 4, 4, 3, 3]);
    let (first, speed) = (&topology.ranks[0], topology.ranks[0].speed);
    assert_eq!((&*first.host, first.memory), ("big01", Some(32 << 30)));
    let (local, network) = (topology.link(0, 1), topology.link(0, 2));
    let [card] = &topology.ranks[7].devices[..] else { panic!("it has one device") };
    assert_eq!((&*card.name, card.index, card.memory), ("card", 1, 2 << 30));
    assert!(!card.abilities.double);
    for (found, expected) in [
        (card.speed.dense_flops, 9e12),
        (card.download.bandwidth, 20e9),
        (topology.link(0, 7).bandwidth, 1e9),
        (speed.dense_flops, 60e9),
        (speed.map_ops, 15e9),
        (speed.memory_bandwidth, 10e9),
        (first.memory_bandwidth, 25e9),
        (speed.step_seconds, 50e-9),
        (speed.task_seconds, 2e-6),
        (speed.wake_seconds, 40e-6),
        (topology.ranks[7].speed.dense_flops, partita_plan::Speed::default().dense_flops / 2.0),
        (local.latency, 10e-6),
        (local.bandwidth, 4e9),
        (network.latency, 2e-6),
        (network.bandwidth, 12.5e9),
    ] {
        assert!((found / expected - 1.0).abs() < 1e-12, "{found} is not {expected}");
    }
}

#[test]
fn the_hostfile_means_what_it_did() {
    let topology = site::read(&stored("hostfile")).unwrap();
    let hosts: Vec<_> = topology.ranks.iter().map(|rank| rank.host.as_str()).collect();
    assert_eq!(hosts, ["alpha", "alpha", "beta", "beta", "beta", "gamma"]);
}

#[test]
fn the_problem_gives_the_schedule_which_reads_back() {
    let problem = read_problem(&stored("problem.json"), &Machines::Listed).unwrap();
    let solution = solve(&problem, &Options::default()).unwrap();
    let saved = std::fs::read_to_string(stored("schedule.json")).unwrap();
    assert_eq!(json(&problem, &solution), saved.trim_end());
    let read = read_schedule(&stored("schedule.json"), &problem).unwrap();
    assert_eq!((read.schedule, read.makespan), (solution.schedule, 7.25));
}
