//! The cluster file, in TOML: groups of alike nodes, and the links between them.

mod devices;
mod write;

use std::ops::Range;

use partita_plan::{Groups, Link, Speed, Topology};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
pub use write::to_toml;

use super::units::Quantity;
use super::{MOST_MACHINES, Mistake, Node, Roster, count, host_list, placeholder, unknown_key};
use crate::parse_bytes;

/// The version of the format, and of a file that gives none.
const FORMAT: &str = "1";
/// Each of a group's ranks holds a copy of its name.
const LONGEST_NAME: usize = 200;

type Value<'a> = Spanned<DeValue<'a>>;
type Figure = (&'static str, Quantity, fn(&mut Speed) -> &mut f64);

/// The keys that describe one core.
const FIGURES: [Figure; 6] = [
    ("flops", Quantity::Flops, |speed| &mut speed.dense_flops),
    ("elementwise", Quantity::Operations, |speed| &mut speed.map_ops),
    ("core_bandwidth", Quantity::Bandwidth, |speed| &mut speed.memory_bandwidth),
    ("kernel_overhead", Quantity::Time, |speed| &mut speed.step_seconds),
    ("task_overhead", Quantity::Time, |speed| &mut speed.task_seconds),
    ("wake_overhead", Quantity::Time, |speed| &mut speed.wake_seconds),
];
const GROUP_KEYS: [&str; 9] =
    ["name", "count", "hosts", "cores", "ranks", "memory", "speed", "memory_bandwidth", "devices"];

/// The file's text, by which a mistake finds its line.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a str);

pub(super) fn parse(text: &str) -> Result<Topology, Mistake> {
    let reader = Reader(text);
    let root = DeTable::parse(text).map_err(|error| {
        let mut mistake = reader.mistake(error.span().unwrap_or_default(), error.message());
        // Text that was pasted from a page has spaces and quotes that only look right.
        let line = text.lines().nth(mistake.line - 1).unwrap_or_default();
        let is_alike = |c: &char| !c.is_ascii() && c.is_whitespace() || "“”‘’".contains(*c);
        if let Some(c) = line.chars().find(is_alike) {
            mistake.problem += &format!("; type a plain space or quote in place of {c:?}");
        }
        mistake
    })?;
    let root = root.get_ref();
    reader.get(root, "format", |version| match version {
        FORMAT => Ok(()),
        _ => Err(format!("this Partita reads only format {FORMAT}; upgrade it to read {version}")),
    })?;
    reader.check_keys(root, &["format", "nodes", "links"])?;
    let groups = root.get("nodes").map_or(&[][..], items);
    if groups.is_empty() {
        return Err(reader.mistake(0..0, "the file needs at least one [[nodes]] table"));
    }
    let (mut roster, mut named) = (Roster::default(), Groups::default());
    for (index, group) in groups.iter().enumerate() {
        let first = roster.ranks.len();
        if let Some(name) = reader.group(index, group, &mut roster)? {
            named.add(&name, first..roster.ranks.len());
        }
    }
    let mut topology = Topology { groups: named, ..Topology::new(roster.ranks) };
    if let Some(links) = root.get("links") {
        let links = reader.table("links", links, &["local", "network", "between"])?;
        reader.link(links, "local", &mut topology.local_link)?;
        reader.link(links, "network", &mut topology.network_link)?;
        for link in links.get("between").map_or(&[][..], items) {
            reader.link_between(link, &mut topology)?;
        }
    }
    Ok(topology)
}

/// An array's items, or a value that stands alone.
fn items<'v, 'a>(value: &'v Value<'a>) -> &'v [Value<'a>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| &array[..])
}

impl Reader<'_> {
    fn mistake(self, span: Range<usize>, problem: impl Into<String>) -> Mistake {
        let line = 1 + self.0.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Mistake { line, problem: problem.into() }
    }

    fn check_keys(self, table: &DeTable, known: &[&str]) -> Result<(), Mistake> {
        let unknown = table.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        match unknown.min_by_key(|key| key.span().start) {
            Some(key) => Err(self.mistake(key.span(), unknown_key(key.get_ref(), known))),
            None => Ok(()),
        }
    }

    fn table<'v, 'a>(
        self,
        key: &str,
        value: &'v Value<'a>,
        known: &[&str],
    ) -> Result<&'v DeTable<'a>, Mistake> {
        let table = value.get_ref().as_table();
        let table =
            table.ok_or_else(|| self.mistake(value.span(), format!("{key} must be a table")))?;
        self.check_keys(table, known).map(|()| table)
    }

    /// Reads the text of a string or a number, if the key is there.
    fn get<T>(
        self,
        table: &DeTable,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Mistake> {
        let Some(value) = table.get(key) else { return Ok(None) };
        let read = match value.get_ref() {
            DeValue::String(text) => read(text.trim()),
            DeValue::Integer(_) | DeValue::Float(_) => read(&self.0[value.span()].replace('_', "")),
            other => {
                Err(format!("{key} must be a string or a number, not this {}", other.type_str()))
            }
        };
        read.map(Some).map_err(|problem| self.mistake(value.span(), problem))
    }

    fn name(self, table: &DeTable) -> Result<Option<String>, Mistake> {
        self.get(table, "name", |name| match name.chars().count() {
            ..=LONGEST_NAME => Ok(name.to_owned()),
            _ => Err(format!("a name may have at most {LONGEST_NAME} characters")),
        })
    }

    fn figure(self, table: &DeTable, key: &str, kind: Quantity) -> Result<Option<f64>, Mistake> {
        self.get(table, key, |text| {
            kind.parse(text).ok_or_else(|| format!("{key} must be {}, not {text:?}", kind.wanted()))
        })
    }

    fn link(self, links: &DeTable, key: &str, link: &mut Link) -> Result<(), Mistake> {
        let Some(value) = links.get(key) else { return Ok(()) };
        self.link_figures(self.table(key, value, &["latency", "bandwidth"])?, link)
    }

    fn link_between(self, value: &Value, topology: &mut Topology) -> Result<(), Mistake> {
        let table = self.table("each of between", value, &["groups", "latency", "bandwidth"])?;
        let names = table.get("groups");
        let names = names.ok_or_else(|| self.mistake(value.span(), "this link needs `groups`"))?;
        let here = |problem: String| self.mistake(names.span(), problem);
        let groups = &mut topology.groups;
        let find = |name: &Value| {
            let name = name.get_ref().as_str().ok_or("groups must be names in quotes")?.trim();
            groups.find(name).ok_or_else(|| match groups.names() {
                [] => format!("no nodes are named `{name}`: give a [[nodes]] table that `name`"),
                known => format!("no nodes are named `{name}`; the names are {}", known.join(", ")),
            })
        };
        let found: Result<Vec<_>, String> = items(names).iter().map(find).collect();
        let pair = match found.map_err(here)?[..] {
            [only] => [only, only],
            [first, second] => [first, second],
            _ => return Err(here("groups must be two names, or one".into())),
        };
        let mut link = topology.network_link;
        self.link_figures(table, &mut link)?;
        match groups.join(pair, link) {
            Some(_) => Err(here("these groups already have a link".into())),
            None => Ok(()),
        }
    }

    fn link_figures(self, table: &DeTable, link: &mut Link) -> Result<(), Mistake> {
        link.latency = self.figure(table, "latency", Quantity::Time)?.unwrap_or(link.latency);
        let bandwidth = self.figure(table, "bandwidth", Quantity::Bandwidth)?;
        link.bandwidth = bandwidth.unwrap_or(link.bandwidth);
        Ok(())
    }

    /// Adds the group's ranks, and gives its name.
    fn group(
        self,
        index: usize,
        group: &Value,
        roster: &mut Roster,
    ) -> Result<Option<String>, Mistake> {
        let keys = [&GROUP_KEYS[..], &FIGURES.map(|figure| figure.0)].concat();
        let table = self.table("each of nodes", group, &keys)?;
        let here = |problem: String| self.mistake(group.span(), problem);
        let counted = |key| self.get(table, key, |text| count(key, text));
        let cores = counted("cores")?.ok_or_else(|| here("these nodes need `cores`".into()))?;
        let mut node = Node::typical(counted("ranks")?.unwrap_or(1), cores);
        node.memory = self.get(table, "memory", |text| match text.parse::<f64>() {
            Ok(_) => Err(format!("memory needs a unit, as in \"{text} GiB\"")),
            Err(_) => parse_bytes(text).map_err(|error| error.to_string()),
        })?;
        for (key, kind, field) in FIGURES {
            let figure = field(&mut node.speed);
            *figure = self.figure(table, key, kind)?.unwrap_or(*figure);
        }
        node.memory_bandwidth = self.figure(table, "memory_bandwidth", Quantity::Bandwidth)?;
        let factor = self.get(table, "speed", |text| {
            let factor = text.parse::<f64>().ok().filter(|factor| (1e-6..=1e6).contains(factor));
            factor.ok_or_else(|| format!("speed must be a factor such as 0.5, not {text:?}"))
        })?;
        if let Some(factor) = factor {
            let speed = &mut node.speed;
            let rates = [&mut speed.dense_flops, &mut speed.map_ops, &mut speed.memory_bandwidth];
            rates.into_iter().chain(&mut node.memory_bandwidth).for_each(|rate| *rate *= factor);
        }

        let given = self.name(table)?;
        let name = given.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
        let name = format!("{name}group {}, node", index + 1);
        let hosts = match (table.get("hosts"), counted("count")?) {
            (None, count) => (0..count.unwrap_or(1)).map(|node| placeholder(&name, node)).collect(),
            (Some(hosts), count) => self.hosts(hosts, count)?,
        };
        let devices = self.devices(table, node.ranks)?;
        roster.devices += devices.len() * hosts.len();
        if roster.devices > MOST_MACHINES {
            return Err(here(format!("a cluster may have at most {MOST_MACHINES} devices in all")));
        }
        for host in &hosts {
            let first = roster.ranks.len();
            roster.add(host, &node).map_err(here)?;
            for (rank, device) in &devices {
                roster.ranks[first + rank].devices.push(device.clone());
            }
        }
        Ok(given)
    }

    fn hosts(self, value: &Value, count: Option<usize>) -> Result<Vec<String>, Mistake> {
        let here = |problem: String| self.mistake(value.span(), problem);
        let lists: Option<Vec<_>> =
            items(value).iter().map(|list| list.get_ref().as_str()).collect();
        let lists = lists.ok_or_else(|| here("hosts must be names in quotes".into()))?;
        let hosts = host_list::expand(&lists.join(",")).map_err(here)?;
        match count.filter(|&count| count != hosts.len()) {
            Some(count) => {
                Err(here(format!("count is {count}, but there are {} hosts", hosts.len())))
            }
            None => Ok(hosts),
        }
    }
}
