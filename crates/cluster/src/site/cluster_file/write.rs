//! Writing a cluster file.

use partita_plan::{Link, Rank, Topology};

use super::{FIGURES, devices};
use crate::site::is_named;
use crate::site::units::Quantity;

/// A cluster file that describes `topology`, to four digits.
pub fn to_toml(topology: &Topology) -> String {
    let figures = |rank: &Rank| (rank.speed, rank.memory_bandwidth, rank.memory);
    let Topology { ranks, groups, .. } = topology;
    let name = |group: usize| quoted(&groups.names()[group]);
    let kind = |at: usize| (&ranks[at].host, figures(&ranks[at]), groups.of_rank(at));
    let node = |run: &[usize]| {
        let named = groups.of_rank(run[0]).map(|group| format!("name = {}\n", name(group)));
        let ranks = &ranks[run[0]..][..run.len()];
        (ranks[0].host.as_str(), named.unwrap_or_default() + &node_keys(ranks))
    };
    let numbers: Vec<_> = (0..ranks.len()).collect();
    let nodes: Vec<_> = numbers.chunk_by(|&a, &b| kind(a) == kind(b)).map(node).collect();
    let mut text = String::new();
    for group in nodes.chunk_by(|a, b| a.1 == b.1) {
        let hosts: Vec<_> = group.iter().map(|node| node.0).collect();
        text += &match hosts.iter().all(|host| is_named(host)) {
            true => format!("[[nodes]]\nhosts = {hosts:?}\n{}\n", group[0].1),
            false => format!("[[nodes]]\ncount = {}\n{}\n", hosts.len(), group[0].1),
        };
    }
    text += &format!("[links.local]\n{}", link_keys(topology.local_link));
    text += &format!("\n[links.network]\n{}", link_keys(topology.network_link));
    for (pair, link) in groups.links() {
        let [first, second] = pair.map(name);
        text += &format!("\n[[links.between]]\ngroups = [{first}, {second}]\n{}", link_keys(link));
    }
    text
}

pub(super) fn link_keys(link: Link) -> String {
    let latency = Quantity::Time.show(link.latency);
    let bandwidth = Quantity::Bandwidth.show(link.bandwidth);
    format!("latency = \"{latency}\"\nbandwidth = \"{bandwidth}\"\n")
}

/// `text` as a TOML string.
pub(super) fn quoted(text: &str) -> String {
    let escaped = |c: char| match c.is_control() || matches!(c, '"' | '\\') {
        true => format!("\\u{:04X}", u32::from(c)),
        false => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

fn node_keys(ranks: &[Rank]) -> String {
    let Rank { mut speed, memory, memory_bandwidth, .. } = ranks[0];
    let cores: usize = ranks.iter().map(|rank| rank.cores).sum();
    let mut text = format!("cores = {cores}\nranks = {}\n", ranks.len());
    if let Some(bytes) = memory {
        text +=
            &format!("memory = \"{} MiB\"\n", bytes.saturating_mul(ranks.len()).div_ceil(1 << 20));
    }
    let together = Quantity::Bandwidth.show(memory_bandwidth * ranks.len() as f64);
    text += &format!("memory_bandwidth = \"{together}\"\n");
    for (key, kind, field) in FIGURES {
        text += &format!("{key} = \"{}\"\n", kind.show(*field(&mut speed)));
    }
    text + &devices::tables(ranks)
}
