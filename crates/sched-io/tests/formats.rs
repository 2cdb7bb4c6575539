//! Each format, in the ways that people write it and get it wrong.

use partita_sched::{Options, Problem, solve};
use partita_sched_io::{Machines, gantt, json, parse_problem, parse_schedule, read_problem};

const TWO: Machines = Machines::Alike { count: 2, latency: None, bandwidth: None };

/// Each task with its cost on machine 0, and its inputs with their transfer times to machine 1.
fn outline(problem: &Problem) -> String {
    let task = |task| {
        let input = |edge: &partita_sched::Edge| {
            format!(" <{}:{}", problem.name(edge.task()), problem.transfer(edge, 0, 1))
        };
        let inputs: String = problem.inputs(task).iter().map(input).collect();
        format!("{}={}{inputs}", problem.name(task), problem.cost(task, 0))
    };
    (0..problem.task_count()).map(task).collect::<Vec<_>>().join(", ")
}

fn read(text: &str) -> String {
    outline(&parse_problem(text, &TWO).unwrap())
}

#[track_caller]
fn assert_refused(text: &str, machines: &Machines, expected: &str) {
    let error = parse_problem(text, machines).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

const JSON: &str = r#"{"machines": ["cpu", "gpu"], "latency": [[0, 1], [1, 0]], "bandwidth": 10,
 "tasks": [{"id": "a", "cost": [3, null]}, {"id": "b", "cost": [9, 2], "release": 1}],
 "edges": [{"from": "a", "to": "b", "size": 50}]}"#;

const DOT: &str = "digraph {\n a [Weight=2];\n b [Weight=3];\n a -> b [Weight=4];\n}\n";

const STG: &str = "2\n0 0 0\n1 7 1 0\n2 6 1 0\n3 0 2 1 2\n# a comment\n";

const WORKFLOW: &str = r#"{"workflow": {"specification": {
 "tasks": [{"id": "a", "children": ["b"], "outputFiles": ["x", "y"]},
           {"id": "b", "parents": ["a"], "inputFiles": ["x", "z"]}],
 "files": [{"id": "x", "sizeInBytes": 2500000000}, {"id": "y", "sizeInBytes": 7}]},
 "execution": {"tasks": [{"id": "b", "runtimeInSeconds": 3}, {"id": "a", "runtimeInSeconds": 1.5}]}}}"#;

#[test]
fn each_format_is_read() {
    assert_eq!(outline(&parse_problem(JSON, &Machines::Listed).unwrap()), "a=3, b=9 <a:6");
    assert_eq!(read(DOT), "a=2, b=3 <a:4");
    assert_eq!(read(STG), "0=0, 1=7 <0:0, 2=6 <0:0, 3=0 <1:0 <2:0");
    assert_eq!(read("1\n0 0 0\n1 7 1\n0 5\n2 0 1\n1 8\n"), "0=0, 1=7 <0:5, 2=0 <1:8");
    assert_eq!(read(WORKFLOW), "a=1.5, b=3 <a:2");
}

#[test]
fn comments_quoting_and_case_make_no_difference() {
    let json = r#"// "tasks"
        {"Tasks": [{"ID": 1, "cost": "2"}, /* "x" */ {"id": "N#/\"", "COST": 3e0}], # more
         "edges" : [{"from": "1", "to": "N#/\"", "time": [[0, 4], [null, 0]]}]}"#;
    assert_eq!(read(json), "1=2, N#/\"=3 <1:4");
    let dot = r#"/* x */ STRICT DiGraph "g" { graph ["No of nodes"=2, size="7,7"]; rankdir=LR
        "a" [label=<<b>a</b>>, "WEIGHT" = "2"] // one
        # two
        a:e -> "b" [size ="4e0"] b [color=red][weight=3.] }"#;
    assert_eq!(read(dot), read(DOT));
}

#[test]
fn a_time_of_null_keeps_both_tasks_on_one_machine() {
    for time in ["null", "[[0, null], [null, 0]]"] {
        let text = JSON.replace(r#""size": 50"#, &format!(r#""time": {time}"#));
        let problem = parse_problem(&text, &Machines::Listed).unwrap();
        assert_eq!(outline(&problem), "a=3, b=9 <a:inf");
        assert_eq!(solve(&problem, &Options::default()).unwrap().makespan, 12.0);
    }
}

#[test]
fn null_means_the_same_for_every_link_as_for_one() {
    let with = |from, to| parse_problem(&JSON.replace(from, to), &Machines::Listed);
    let makespan =
        |from, to| solve(&with(from, to).unwrap(), &Options::default()).unwrap().makespan;
    assert_eq!(makespan("[[0, 1], [1, 0]]", "null"), 12.0);
    assert_eq!(makespan(r#""bandwidth": 10"#, r#""bandwidth": null"#), 6.0);
    assert_refused(
        &JSON.replace("bandwidth\": 10", "speed\": null"),
        &Machines::Listed,
        "speed of",
    );

    let apart = JSON.replace("[[0, 1], [1, 0]]", "null").replace("[9, 2]", "[null, 2]");
    let error = solve(&parse_problem(&apart, &Machines::Listed).unwrap(), &Options::default());
    assert!(error.unwrap_err().to_string().contains("missing links"));
}

#[test]
fn dot_has_defaults_chains_and_subgraphs() {
    let dot = "digraph { node [Weight=1] edge [Weight=2] a -> { node [Weight=5] b c } -> d }";
    assert_eq!(read(dot), "a=1, b=5 <a:2, c=5 <a:2, d=1 <b:2 <c:2");
}

#[test]
fn files_may_have_any_byte_order_mark_and_line_end() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("encoded");
    for text in [DOT, STG, WORKFLOW] {
        let marked = format!("\u{feff}# é\n{text}");
        let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            marked.replace('\n', "\r\n").into_bytes(),
            marked.replace('\n', "\r").into_bytes(),
            wide,
        ] {
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(outline(&read_problem(&path, &TWO).unwrap()), read(text));
        }
    }
}

#[test]
fn mistakes_are_named_with_their_place() {
    for (from, to, expected) in [
        (
            r#""id": "b""#,
            r#""id": "a""#,
            r#"tasks[1]: the id "a" is a duplicate of that at tasks[0]"#,
        ),
        (
            r#""to": "b""#,
            r#""to": "c""#,
            r#"edges[0]: the edge "a" -> "c" names the unknown task "c""#,
        ),
        (r#""to": "b""#, r#""to": "a""#, r#"cycle: "a" -> "a""#),
        ("[3, null]", "[null, null]", r#"task "a" can run on no machine"#),
        ("[9, 2]", "[9, NaN]", r#"the cost of task "b" on "gpu" is NaN"#),
        ("[9, 2]", "[-Infinity, 2]", r#"the cost of task "b" on "cpu" is -inf"#),
        ("[9, 2]", "[9]", r#"tasks[1], task "b": cost has 1 entries, but there are 2 machines"#),
        ("[1, 0]]", "[1]]", "latency[1] has 1 entries"),
        ("\"gpu\"", "\"cpu\"", r#"machine "cpu" is listed twice"#),
        ("release", "relase", "unknown field `relase`"),
        ("50", "true", "at line 3"),
    ] {
        assert_refused(&JSON.replace(from, to), &Machines::Listed, expected);
    }
    for (text, from, to, expected) in [
        (DOT, "=3", "=-3", r#"line 3: the Weight of task "b" is "-3""#),
        (DOT, "=4", "=NaN", r#"line 4: the Weight of the edge from "a" is "NaN""#),
        (DOT, "=3", "=3,5", r#"line 3: expected "=" after "5""#),
        (
            DOT,
            " b [Weight=3]",
            " a [Weight=3]",
            r#"line 3: the id "a" is a duplicate of that at line 2"#,
        ),
        (DOT, "-> b", "-> c", r#"line 4: task "c" is unknown"#),
        (DOT, "->", "--", "line 4: expected \"->\""),
        (STG, "2 1 2", "2 1", "line 5: task 3 should list 2 predecessors, not 1"),
        (STG, "2 1 2", "2 1 9", r#"line 5: the edge "9" -> "3" names the unknown task "9""#),
        (STG, "3 0 2 1 2", "", "line 1: expected 2 tasks"),
        (WORKFLOW, "1.5", "-1", r#"runtimeInSeconds of "a" is -1"#),
        (WORKFLOW, r#"["b"]"#, r#"["c"]"#, r#"tasks[0]: task "a" names the unknown task "c""#),
    ] {
        assert_refused(&text.replace(from, to), &TWO, expected);
    }
}

#[test]
fn machines_come_from_exactly_one_place_and_limits_hold() {
    assert_refused(JSON, &TWO, "lists its own machines");
    assert_refused(DOT, &Machines::Listed, "lists no machines");
    let many = Machines::Alike { count: usize::MAX, latency: None, bandwidth: None };
    assert_refused(DOT, &many, "the limits are 1 and 1024");
    assert_refused(&format!("digraph {}", "{".repeat(100_000)), &TWO, "limit of 64");
    let names: String = (0..5000).map(|task| format!("{task} ")).collect();
    assert_refused(&format!("digraph {{ {{{names}}} -> {{{names}}} }}"), &TWO, "25000000 edges");
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for text in [DOT.trim_end(), "1\n0 0 0\n1 7 1 0\n2 0 1 1", WORKFLOW] {
        assert!((0..text.len()).all(|end| parse_problem(&text[..end], &TWO).is_err()));
    }
}

#[test]
fn the_chart_escapes_names() {
    let problem = parse_problem(r#"digraph { "a<b&c" [Weight=1] }"#, &TWO).unwrap();
    let chart = gantt(&problem, &solve(&problem, &Options::default()).unwrap());
    assert!(chart.contains("<title>a&lt;b&amp;c: 0 to 1</title>"));
}

#[test]
fn small_files_make_no_great_work() {
    // These would take minutes or gigabytes with a table for each edge, a search from each `/*`, or a
    // copy of both ids for each edge.
    let edges = (0..3000).map(|time| format!(r#"{{"from": 0, "to": 1, "time": {time}}}"#));
    let tasks = r#""tasks": [{"id": 0, "cost": 1}, {"id": 1, "cost": 1}]"#;
    let text = format!(r#"{{{tasks}, "edges": [{}]}}"#, edges.collect::<Vec<_>>().join(","));
    let most = Machines::Alike { count: 1024, latency: Some(9.0), bandwidth: Some(9.0) };
    let problem = parse_problem(&text, &most).unwrap();
    let edge = &problem.inputs(1)[2999];
    assert_eq!((problem.transfer(edge, 5, 1023), problem.transfer(edge, 5, 5)), (2999.0, 0.0));

    assert_refused(&format!("{{{}", "/* ".repeat(2_000_000)), &TWO, "at line 1 column 2");

    let (long, names) = ("x".repeat(5 << 20), (0..100_000).map(|task| format!("{task} ")));
    let text = format!("digraph {{ node [size=1] {long} -> {{{}}} }}", names.collect::<String>());
    assert_eq!(parse_problem(&text, &TWO).unwrap().edge_count(), 100_000);
}

#[test]
fn depth_size_and_newer_formats_are_refused() {
    let deep = format!(r#"{{"tasks": [{{"id": 1, "cost": {}"#, "[".repeat(100_000));
    assert_refused(&deep, &TWO, "recursion limit exceeded at line 1");
    assert_refused("5000001\n0 0 0\n", &TWO, "the limit is 5000000");
    assert_refused(r#"{"format": 2, "jobs": []}"#, &TWO, "reads only format 1; upgrade");
    assert_refused(
        &JSON.replace(r#""size": 50"#, r#""time": -1"#),
        &Machines::Listed,
        "time is -1",
    );

    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("sparse");
    std::fs::File::create(&path).unwrap().set_len((1 << 30) + 1).unwrap();
    let error = read_problem(&path, &TWO).unwrap_err().to_string();
    std::fs::remove_file(path).unwrap();
    assert!(error.ends_with("sparse: it is larger than the limit of 1024 MiB"), "{error}");
}

#[test]
fn a_schedule_reads_back_only_if_it_suits_the_problem() {
    let problem = parse_problem(JSON, &Machines::Listed).unwrap();
    let solution = solve(&problem, &Options::default()).unwrap();
    let saved = json(&problem, &solution);
    assert_eq!(parse_schedule(&saved, &problem), Ok(solution));
    for (from, to, expected) in [
        (r#""id":"b""#, r#""id":"c""#, r#"tasks[1]: the problem has no task "c""#),
        (r#""id":"b""#, r#""id":"a""#, r#"tasks[1]: task "a" is listed twice"#),
        ("gpu", "tpu", r#"tasks[1]: the problem has no machine "tpu""#),
        (r#""start":9.0,"end":11.0"#, r#""start":8,"end":10"#, "reaches it at 9"),
        (r#""start":9.0"#, r#""start":NaN"#, "runs from NaN"),
        (r#""tasks":"#, r#""tasks":[],"old":"#, r#"task "a" is missing"#),
        (r#""format":1"#, r#""format":2"#, "upgrade"),
    ] {
        let error = parse_schedule(&saved.replace(from, to), &problem).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
