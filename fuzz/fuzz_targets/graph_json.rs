//! Problems, WfFormat, lists of machines and saved schedules.

#![no_main]

use partita::schedule::{Machines, parse_problem, parse_schedule};
use partita_fuzz::{file, schedules, seed};

const PROBLEM: &str = include_str!("../../crates/partita/tests/stored/problem.json");
const SEEDS: [&str; 5] = [
    PROBLEM,
    include_str!("../../crates/partita/tests/stored/schedule.json"),
    r#"// x
       {"Tasks": [{"ID": 1, "cost": "2"}, /* "y" */ {"id": "\u00e9", "cost": [3e0, Infinity]}], # z
        "edges": [{"from": "1", "to": "é", "time": [[0, 4], [null, NaN]]}]}"#,
    r#"{"machines": ["a", 2], "speed": [1, 2], "latency": 1, "bandwidth": [[1, 2], [3, 4]]}"#,
    r#"{"workflow": {"specification": {
        "tasks": [{"id": "a", "children": ["b"], "outputFiles": ["x"]},
                  {"id": "b", "parents": ["a"], "inputFiles": ["x", "z"]}],
        "files": [{"id": "x", "sizeInBytes": 2500000000}]}, "execution": {
        "tasks": [{"id": "b", "runtimeInSeconds": 3}, {"id": "a", "runtimeInSeconds": 1.5}]}}}"#,
];

libfuzzer_sys::fuzz_target!(init: seed("graph_json", SEEDS), |bytes: &[u8]| {
    schedules::read_and_use(bytes);
    let machines = Machines::File(file("machines", bytes));
    if let Ok(problem) = parse_problem("digraph { node [size=2] a -> {b c} [size=1] }", &machines) {
        schedules::use_problem(&problem);
    }
    if let Ok(text) = std::str::from_utf8(bytes) {
        _ = parse_schedule(text, &parse_problem(PROBLEM, &Machines::Listed).unwrap());
    }
});
