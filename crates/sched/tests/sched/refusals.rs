//! Problems that are not well formed.

use partita_sched::{Builder, Machine, Network, NetworkId};

fn refusal(spoil: impl FnOnce(&mut Builder, NetworkId)) -> String {
    let mut builder = Builder::new(Machine::distinct(["cpu", "gpu"]));
    let network = builder.network(Network::free(2));
    for name in ["a", "b", "c", "d"] {
        builder.task(name, |_| 1.0);
    }
    spoil(&mut builder, network);
    builder.build().unwrap_err().to_string()
}

#[test]
fn a_cycle_is_listed_without_the_tasks_that_merely_follow_it() {
    let edges = |edges: &'static [(usize, usize)]| {
        refusal(|builder, via| edges.iter().for_each(|&(a, b)| builder.edge(a, b, 0.0, via)))
    };
    assert_eq!(
        edges(&[(1, 2), (2, 3), (3, 1), (3, 0)]),
        r#"the tasks form a cycle: "d" -> "b" -> "c" -> "d""#
    );
    assert_eq!(edges(&[(2, 2)]), r#"the tasks form a cycle: "c" -> "c""#);
}

#[test]
fn bad_numbers_are_named_with_their_place() {
    for bad in [-1.0, f64::NAN, f64::NEG_INFINITY, 1e200] {
        let cost = refusal(|builder, _| _ = builder.task("x", |kind| [1.0, bad][kind]));
        assert!(cost.starts_with(r#"the cost of task "x" on "gpu" is"#), "{cost}");
        let release = refusal(|builder, _| builder.release(1, bad));
        assert!(release.starts_with(r#"the release time of task "b" is"#), "{release}");
        let size = refusal(|builder, via| builder.edge(0, 1, bad, via));
        assert!(size.starts_with(r#"the size of the edge "a" -> "b" is"#), "{size}");
        let latency = refusal(|builder, _| builder.edge_with(0, 1, |_, _| bad));
        assert!(latency.starts_with(r#"the latency from "cpu" to "gpu" is"#), "{latency}");
    }
    let bandwidth = refusal(|builder, _| _ = builder.network(Network::uniform(2, 0.0, 0.0)));
    assert!(bandwidth.starts_with(r#"the bandwidth from "cpu" to "gpu" is"#), "{bandwidth}");
}

#[test]
fn missing_parts_are_named() {
    let nowhere = refusal(|builder, _| _ = builder.task("x", |_| f64::INFINITY));
    assert_eq!(nowhere, r#"task "x" can run on no machine"#);
    assert!(refusal(|builder, via| builder.edge(0, 4, 0.0, via)).contains("names task 4"));
    assert!(refusal(|builder, _| _ = builder.network(Network::free(3))).contains("3 sites"));
    assert_eq!(Builder::new(Vec::new()).build().unwrap_err().to_string(), "there are no machines");
}
