//! Host names, and Slurm's way to list many: `node[01-04,07],login`.

use super::MOST_MACHINES;

/// Names go onto launchers' command lines, so none may look like an option or a list.
pub(super) fn check_name(host: &str) -> Result<(), String> {
    let is_plain = host.starts_with(|c: char| c.is_ascii_alphanumeric())
        && host.len() < 256
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    if is_plain { Ok(()) } else { Err(format!("{host:?} is not a host name")) }
}

pub(super) fn expand(list: &str) -> Result<Vec<String>, String> {
    let malformed = || format!("{list:?} is not a list of hosts such as \"node[01-04,07]\"");
    let too_many = || format!("{list:?} names more than {MOST_MACHINES} hosts");
    let mut in_brackets = false;
    let patterns = list.split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    });
    let mut hosts = Vec::new();
    for pattern in patterns {
        let (mut rest, mut names) = (pattern.trim(), vec![String::new()]);
        while let Some((stem, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']').ok_or_else(malformed)?;
            let mut longer = Vec::new();
            for name in &names {
                for range in ranges.split(',') {
                    let (first, last) = range.split_once('-').unwrap_or((range, range));
                    let (first, last) = (first.trim(), last.trim());
                    let bounds = first.parse::<u64>().ok().zip(last.parse::<u64>().ok());
                    let (from, to) = bounds.filter(|(a, b)| a <= b).ok_or_else(malformed)?;
                    if to - from
                        >= (MOST_MACHINES - hosts.len()).saturating_sub(longer.len()) as u64
                    {
                        return Err(too_many());
                    }
                    let width = first.len().min(64);
                    check_name(&format!("{name}{stem}{first}"))?;
                    longer
                        .extend((from..=to).map(|number| format!("{name}{stem}{number:0width$}")));
                }
            }
            (rest, names) = (after, longer);
        }
        for name in names {
            let host = name + rest;
            check_name(&host)?;
            if hosts.len() == MOST_MACHINES {
                return Err(too_many());
            }
            hosts.push(host);
        }
    }
    Ok(hosts)
}
