//! Amounts of memory: as users write them, and as much as there is.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::OnceLock;

use partita_error::{Error, ErrorKind, Result};

use crate::Cluster;

/// The bytes in an amount such as `"256 MiB"`, `"1.5GB"` or `"4096"`.
pub fn parse_bytes(text: &str) -> Result<usize> {
    let number = text.trim_end().trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text[number.len()..].trim().to_ascii_lowercase();
    let power = |prefix: &str| ["k", "m", "g", "t", "p"].iter().position(|known| *known == prefix);
    let scale = match (unit.strip_suffix("ib"), unit.strip_suffix('b')) {
        _ if unit.is_empty() || unit == "b" => Some(1.0),
        (Some(prefix), _) => power(prefix).map(|power| 1024_f64.powi(power as i32 + 1)),
        (_, prefix) => prefix.and_then(power).map(|power| 1000_f64.powi(power as i32 + 1)),
    };
    match number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale) {
        Some(bytes) if bytes >= 1.0 => Ok(bytes as usize),
        _ => Err(Error::new(
            ErrorKind::Option,
            format!("memory must be an amount such as \"256 MiB\" or \"8 GB\", not {text:?}"),
        )),
    }
}

/// The least memory that the cluster's description gives a rank, or else [`share_of_host`].
pub fn default_budget(cluster: &Cluster) -> Option<usize> {
    described(cluster).or_else(|| share_of_host(cluster).filter(|_| cluster.check_reach().is_ok()))
}

fn described(cluster: &Cluster) -> Option<usize> {
    cluster.topology().ranks.iter().filter_map(|rank| rank.memory).min()
}

/// Each rank's share of this host's memory, if that is known. Simulated ranks may stand for other
/// machines, so each is given all of it.
pub fn share_of_host(cluster: &Cluster) -> Option<usize> {
    static HOST: OnceLock<Option<usize>> = OnceLock::new();
    let host = (*HOST.get_or_init(|| limit_under(Path::new("/"))))?;
    let ranks = &cluster.topology().ranks;
    let neighbours = ranks.iter().filter(|rank| rank.host == ranks[cluster.rank()].host).count();
    Some(if cluster.is_collective() { host / neighbours } else { host })
}

/// The machine's memory, or the least limit of a control group that this process is in.
fn limit_under(root: &Path) -> Option<usize> {
    let info = read_to_string(root.join("proc/meminfo")).ok()?;
    let total = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    let mut least = total.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10;
    for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (folder, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read_to_string(root.join(folder).join(group).join(file));
            least = limit
                .ok()
                .and_then(|text| text.trim().parse().ok())
                .map_or(least, |l| least.min(l));
        }
    }
    Some(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_in_binary_and_decimal_units() {
        let amounts =
            [("256 MiB", 256 << 20), ("1.5GB", 1_500_000_000), (" 2 kib ", 2048), ("7", 7)];
        for (text, bytes) in amounts {
            assert_eq!(parse_bytes(text).unwrap(), bytes);
        }
        for text in ["", "MiB", "0", "-1 GiB", "8 G", "inf", "1,5 GB", "2 GiB each", "8 ГБ"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_least_limit_of_any_enclosing_group_counts() {
        let root = std::env::temp_dir().join(format!("partita-groups-{}", std::process::id()));
        let write = |path: &str, text: &str| {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), text).unwrap();
            limit_under(&root).unwrap()
        };
        assert_eq!(write("proc/meminfo", "MemTotal:    8 kB\n"), 8192);
        assert_eq!(write("proc/self/cgroup", "4:cpu,memory:/old\n0::/job/step\n"), 8192);
        assert_eq!(write("sys/fs/cgroup/job/step/memory.max", "max\n"), 8192);
        assert_eq!(write("sys/fs/cgroup/job/memory.max", "5000\n"), 5000);
        assert_eq!(write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "3000\n"), 3000);
        std::fs::remove_dir_all(root).unwrap();
    }
}
