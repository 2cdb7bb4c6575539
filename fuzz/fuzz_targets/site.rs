//! Cluster files, hostfiles, Slurm's variables, and options that are given as text.

#![no_main]

use partita::topology::Topology;
use partita::{Inputs, Outputs, Rewrites, Scheduler, parse_bytes, site};
use partita_fuzz::{file, seed};

const SEEDS: [&str; 8] = [
    " 1.5 GiB",
    "random:7",
    include_str!("../../crates/partita/tests/stored/cluster.toml"),
    include_str!("../../crates/partita/tests/stored/hostfile"),
    "[[nodes]]\nname = 'a'\ncores = 2\n[[nodes]]\nname = 'b'\nhosts = 'r[1-2]n[08,10]'\ncores = 1\n\
     [[links.between]]\ngroups = ['a', 'b']\nbandwidth = '1 GiB/s'\nlatency = '3 µs'\n",
    "[[nodes]]\ncores = 1\ndevices = 2\n[[nodes]]\ncores = 2\nranks = 2\n[[nodes.devices]]\nname = 'x'\n\
     index = 1\ncount = 2\nrank = 1\nmemory = '2 GB'\ndouble = false\nbus = { latency = '1 us' }\n",
    "a cpu = 2 port=22\r\nb:1 ifhn=b-ib\r\n",
    "r[1-2]n[09],x\n8(x2),4\n2,1(x2)\n4\n1024\n2",
];

/// Each takes one line of the input.
const VARIABLES: [&str; 6] = [
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_TASKS_PER_NODE",
    "SLURM_NTASKS",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_NODE",
];

fn from_slurm(text: &str) -> partita::Result<Topology> {
    let mut lines = text.split(['\n', '\0']);
    for name in VARIABLES {
        // SAFETY: no other thread reads the environment.
        unsafe {
            match lines.next() {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
    site::from_slurm()
}

fn cores(topology: &Topology) -> (usize, usize) {
    (topology.ranks.len(), topology.ranks.iter().map(|rank| rank.cores).sum())
}

fn read_as_options(text: &str) {
    assert!(!matches!(parse_bytes(text), Ok(0)));
    if let Ok(scheduler) = text.parse::<Scheduler>() {
        assert_eq!(scheduler.to_string().parse::<Scheduler>().unwrap(), scheduler);
    }
    _ = (text.parse::<Rewrites>(), text.parse::<Inputs>(), text.parse::<Outputs>());
}

libfuzzer_sys::fuzz_target!(init: seed("site", SEEDS), |bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    read_as_options(&text);
    let read = [site::read(&file("site", bytes)), from_slurm(&text)];
    for topology in read.iter().flatten().filter(|topology| topology.ranks.len() < 100) {
        topology.validate().unwrap();
        let written = file("written.toml", site::to_toml(topology).as_bytes());
        // A `speed` may take a rate past what a file can state.
        match site::read(&written) {
            Ok(again) => assert_eq!(cores(&again), cores(topology)),
            Err(error) => assert!(error.message().contains("must be a rate"), "{error}"),
        }
    }
});
