use super::units::Quantity;
use super::*;

const FILE: &str = r#"
[[nodes]]
hosts = ["fast[08-09]"]
cores = 5
ranks = 2
memory = "64 GiB"
flops = "60 GFLOP/s"

[[nodes]]
count = 2
cores = 8
speed = 0.5

[links.network]
latency = "2 us"
bandwidth = "10 Gbit/s"
"#;

fn seats(topology: &Topology) -> Vec<(&str, usize)> {
    topology.ranks.iter().map(|rank| (rank.host.as_str(), rank.cores)).collect()
}

#[test]
fn a_cluster_file_gives_each_rank_its_share_of_its_node() {
    let topology = cluster_file::parse(FILE).unwrap();
    assert_eq!(seats(&topology)[..4], [("fast08", 3), ("fast08", 2), ("fast09", 3), ("fast09", 2)]);
    let [first, .., slow, last] = &topology.ranks[..] else { panic!("too few ranks") };
    assert_eq!((first.memory, first.speed.dense_flops), (Some(32 << 30), 60e9));
    assert_eq!((last.memory, last.speed.map_ops), (None, Speed::default().map_ops / 2.0));
    assert!(slow.host != last.host && !is_named(&last.host));
    assert_eq!((topology.link(0, 2).latency, topology.link(0, 2).bandwidth), (2e-6, 1.25e9));
    assert_eq!(topology.link(0, 1), Topology::uniform(2, 1).local_link);
}

#[test]
fn a_written_file_reads_back() {
    let topology = cluster_file::parse(FILE).unwrap();
    let again = cluster_file::parse(&to_toml(&topology)).unwrap();
    assert_eq!(seats(&again), seats(&topology));
    assert_eq!(to_toml(&again), to_toml(&topology));
}

#[test]
fn a_mistake_names_its_line() {
    for (right, wrong, line, words) in [
        ("cores = 5", "coers = 5", 4, "did you mean `cores`"),
        ("cores = 5", "cores = 0", 4, "whole number"),
        ("cores = 5", "cores = 2.5", 4, "whole number"),
        ("cores = 5", "cores = ", 4, ""),
        ("cores = 8", "", 9, "need `cores`"),
        ("cores = 8", "cores = 260000", 9, "at most 262144 cores"),
        ("\"64 GiB\"", "64", 6, "needs a unit"),
        ("[08-09]", "[09-08]", 3, "not a list of hosts"),
        ("[08-09]", "[0-99999999999]", 3, "more than"),
        ("fast[08-09]", "-oProxyCommand", 3, "not a host name"),
        ("ranks = 2", "count = 3", 3, "count is 3"),
        ("speed = 0.5", "speed = nan", 12, "a factor"),
        ("links.network", "links.netwrok", 14, "did you mean `network`"),
        ("\"2 us\"", "2", 15, "a time such as"),
        ("Gbit/s", "GB", 16, "a rate such as"),
    ] {
        let mistake = cluster_file::parse(&FILE.replace(right, wrong)).unwrap_err();
        assert!(mistake.line == line && mistake.problem.contains(words), "{wrong}: {mistake:?}");
    }
}

const SITES: &str = r#"
nodes = [
    { name = "here", count = 2, cores = 2, ranks = 2 },
    { name = 'the "far" one', count = 2, cores = 1 },
    { cores = 1 },
    { name = "here", cores = 4 },
]
links.network = { latency = "7 us", bandwidth = "1 GB/s" }

[[links.between]]
groups = "here"
bandwidth = "10 GB/s"

[[links.between]]
groups = ['the "far" one', "here"]
latency = "5 ms"
bandwidth = "0.1 GB/s"
"#;

#[test]
fn named_groups_have_links_of_their_own() {
    let read = cluster_file::parse(SITES).unwrap();
    for topology in [cluster_file::parse(&to_toml(&read)).unwrap(), read] {
        let pairs = [(0, 1), (0, 2), (7, 3), (0, 4), (5, 7), (4, 5), (0, 6)];
        let rates = pairs.map(|(from, to)| topology.link(from, to).bandwidth);
        assert_eq!(rates, [5e9, 10e9, 10e9, 0.1e9, 0.1e9, 1e9, 1e9]);
        assert_eq!(topology.link(0, 2).latency, topology.network_link.latency);
        assert!((topology.link(4, 0).latency - 5e-3).abs() < 1e-12);
    }
    for (wrong, line, words) in [
        ("groups = 'hear'", 11, "no nodes are named `hear`; the names are here, the"),
        ("groups = []", 11, "two names"),
        ("groups = [1, 2]", 11, "in quotes"),
        ("", 10, "needs `groups`"),
        ("groups = ['here', 'the \"far\" one']", 15, "already have a link"),
    ] {
        let mistake = cluster_file::parse(&SITES.replace("groups = \"here\"", wrong)).unwrap_err();
        assert!(mistake.line == line && mistake.problem.contains(words), "{wrong}: {mistake:?}");
    }
}

#[test]
fn bits_are_told_from_bytes() {
    for text in ["8 Gbit/s", "8Gbps", "8 Gb/s", "8gbit", "1 GB/s", "1e3 MB/s", "1 GByte/s"] {
        assert_eq!(Quantity::Bandwidth.parse(text), Some(1e9), "{text}");
    }
    assert_eq!(Quantity::Bandwidth.parse("1 KiB/s"), Some(1024.0));
    for text in ["8 gb/s", "8", "1,5 GB/s", "-1 GB/s", "0 GB/s", "inf GB/s", "GB/s"] {
        assert_eq!(Quantity::Bandwidth.parse(text), None, "{text}");
    }
}

#[test]
fn hostfiles_of_both_families_give_a_rank_for_each_slot() {
    for text in ["a slots=2 max_slots=4 # two\n\nb\n", "a:2\r\nb:1 ifhn=b-ib", "a\na\nb slots = 1"]
    {
        assert_eq!(seats(&hostfile::parse(text).unwrap()), [("a", 1), ("a", 1), ("b", 1)]);
    }
    for (text, words) in [("a\nb slot=2", "`slots`"), ("a\nb 2", "expected"), ("a\nb:x", "colon")] {
        let mistake = hostfile::parse(text).unwrap_err();
        assert!(mistake.line == 2 && mistake.problem.contains(words), "{mistake:?}");
    }
    assert!(hostfile::parse("# nothing\n").is_err());
}

#[test]
fn slurm_gives_its_nodes_and_tasks() {
    let read = |more: &str| {
        let all =
            format!("SLURM_JOB_NODELIST=r[1-2]n[09],x SLURM_JOB_CPUS_PER_NODE=8(x2),4 {more}");
        let pairs = || all.split(' ').filter_map(|pair| pair.split_once('='));
        slurm::parse(&|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    };
    let whole = read("SLURM_TASKS_PER_NODE=8(x2),4 SLURM_MEM_PER_CPU=2").unwrap();
    assert_eq!(seats(&whole), [("r1n09", 8), ("r2n09", 8), ("x", 4)]);
    assert_eq!(whole.ranks[2].memory, Some(8 << 20));
    let split = read("SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=2,1(x2)").unwrap();
    assert_eq!(seats(&split), [("r1n09", 4), ("r1n09", 4), ("r2n09", 8), ("x", 4)]);
    assert!(read("SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=2").unwrap_err().contains("3 nodes"));
    assert!(slurm::parse(&|_| None).unwrap_err().contains("not a Slurm job"));
}
