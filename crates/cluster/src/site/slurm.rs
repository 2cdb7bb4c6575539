//! The allocation that Slurm describes in a job's environment.

use partita_plan::Topology;

use super::{Node, Roster, count, host_list};

pub(super) fn parse(variable: &dyn Fn(&str) -> Option<String>) -> Result<Topology, String> {
    let variable = |name: &str| {
        variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let required = |name: &str| {
        variable(name).ok_or_else(|| format!("{name} is not set, so this is not a Slurm job"))
    };
    let hosts = host_list::expand(&required("SLURM_JOB_NODELIST")?)
        .map_err(|problem| format!("SLURM_JOB_NODELIST: {problem}"))?;
    let per_node = |name: &str| repeated(name, &required(name)?, hosts.len());
    let cores = per_node("SLURM_JOB_CPUS_PER_NODE")?;
    // A job that asked for no number of tasks is told that it has one for each CPU.
    let ranks = match variable("SLURM_NTASKS") {
        Some(_) => per_node("SLURM_TASKS_PER_NODE")?,
        None => vec![1; hosts.len()],
    };
    // Zero stands for all of a node's memory.
    let bytes = |name| {
        let text = variable(name).unwrap_or("0".into());
        let mebibytes: usize =
            text.parse().map_err(|_| format!("{name} must be a number of MiB, not {text:?}"))?;
        Ok::<_, String>((mebibytes > 0).then(|| mebibytes.saturating_mul(1 << 20)))
    };
    let (of_node, of_core) = (bytes("SLURM_MEM_PER_NODE")?, bytes("SLURM_MEM_PER_CPU")?);
    let mut roster = Roster::default();
    for ((host, cores), ranks) in hosts.iter().zip(cores).zip(ranks) {
        let memory = of_node.or(of_core.map(|bytes| bytes.saturating_mul(cores)));
        roster.add(host, &Node { memory, ..Node::typical(ranks, cores) })?;
    }
    Ok(Topology::new(roster.ranks))
}

/// One count for each of `nodes`, from a list such as `72(x2),36`.
fn repeated(name: &str, list: &str, nodes: usize) -> Result<Vec<usize>, String> {
    let mut counts = Vec::new();
    for item in list.split(',').map(str::trim) {
        let run = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (value, times) = run.unwrap_or((item, "1"));
        counts.extend(std::iter::repeat_n(count(name, value)?, count(name, times)?));
        if counts.len() > nodes {
            break;
        }
    }
    match counts.len() == nodes {
        true => Ok(counts),
        false => Err(format!("{name} is {list:?}, which does not cover the job's {nodes} nodes")),
    }
}
