//! The hostfiles of Open MPI (`node slots=4`) and MPICH (`node:4`). A slot is a rank of one core.

use partita_plan::Topology;

use super::{Mistake, Node, Roster, count, host_list, unknown_key};

const SLOTS: [&str; 3] = ["slots", "cpu", "count"];
const MOST_SLOTS: [&str; 2] = ["max_slots", "max-slots"];
/// These concern only the launcher.
const OTHERS: [&str; 5] = ["binding", "ifhn", "user", "username", "port"];

pub(super) fn parse(text: &str) -> Result<Topology, Mistake> {
    let mut entries: Vec<(usize, &str, usize)> = Vec::new();
    for (line, content) in (1..).zip(text.lines()) {
        let content = content.split('#').next().unwrap_or_default().trim();
        if content.is_empty() {
            continue;
        }
        let (host, slots) = entry(content).map_err(|problem| Mistake { line, problem })?;
        match entries.last_mut() {
            Some((_, last, sum)) if *last == host => *sum += slots,
            _ => entries.push((line, host, slots)),
        }
    }
    if entries.is_empty() {
        return Err(Mistake { line: 1, problem: "the file names no host".into() });
    }
    let mut roster = Roster::default();
    for (line, host, slots) in entries {
        let node = Node::typical(slots, slots);
        roster.add(host, &node).map_err(|problem| Mistake { line, problem })?;
    }
    Ok(Topology::new(roster.ranks))
}

fn entry(content: &str) -> Result<(&str, usize), String> {
    let (first, rest) = content.split_once(char::is_whitespace).unwrap_or((content, ""));
    let (host, mut slots) = match first.split_once(':') {
        Some((host, slots)) => (host, Some(count("the number after the colon", slots)?)),
        None => (first, None),
    };
    host_list::check_name(host)?;
    let mut most = None;
    let rest = rest.replace('=', " = ");
    for setting in rest.split_whitespace().collect::<Vec<_>>().chunks(3) {
        match *setting {
            [key, "=", _] if SLOTS.contains(&key) && slots.is_some() => {
                return Err(format!("the slots of {host} are given twice"));
            }
            [key, "=", value] if SLOTS.contains(&key) => slots = Some(count(key, value)?),
            [key, "=", value] if MOST_SLOTS.contains(&key) => most = Some(count(key, value)?),
            [key, "=", _] if OTHERS.contains(&key) => {}
            [key, "=", _] => {
                return Err(unknown_key(key, &[&SLOTS[..], &MOST_SLOTS, &OTHERS].concat()));
            }
            _ => return Err(format!("expected `HOST slots=N` or `HOST:N`, not `{content}`")),
        }
    }
    Ok((host, slots.or(most).unwrap_or(1)))
}
