//! The devices of a group of nodes: a count of typical ones, or a table for each kind.

use partita_plan::{Abilities, Device, Rank};
use toml::de::DeTable;

use super::write::{link_keys, quoted};
use super::{FIGURES, Figure, Reader, Value, items};
use crate::parse_bytes;
use crate::site::units::Quantity;
use crate::site::{Mistake, count};

/// No node has more.
const MOST_DEVICES: usize = 256;

const KEYS: [&str; 12] = [
    "name",
    "index",
    "count",
    "rank",
    "memory",
    "bus",
    "upload",
    "download",
    "double",
    "products",
    "factors",
    "transforms",
];

/// The keys for a device's speeds, which are those of a core where they mean the same.
const SPEEDS: [Figure; 5] = [
    FIGURES[0],
    FIGURES[1],
    ("memory_bandwidth", Quantity::Bandwidth, |speed| &mut speed.memory_bandwidth),
    FIGURES[3],
    FIGURES[4],
];

impl Reader<'_> {
    /// The devices of each node in `group`, each with the one of its `ranks` that owns it.
    pub(super) fn devices(
        self,
        group: &DeTable,
        ranks: usize,
    ) -> Result<Vec<(usize, Device)>, Mistake> {
        let Some(listed) = group.get("devices") else { return Ok(Vec::new()) };
        let too_many = || format!("a node may have at most {MOST_DEVICES} devices");
        if listed.get_ref().as_integer().is_some() {
            let count = self.get(group, "devices", |text| match text.parse::<usize>() {
                Ok(count @ ..=MOST_DEVICES) => Ok(count),
                Ok(_) => Err(too_many()),
                Err(_) => Err(format!("devices must be a count or tables, not {text}")),
            })?;
            let typical = |index| (index % ranks, Device::typical("", index));
            return Ok((0..count.unwrap_or(0)).map(typical).collect());
        }
        let mut devices: Vec<(usize, Device)> = Vec::new();
        for value in items(listed) {
            let next = devices.last().map_or(0, |(_, last)| last.index + 1);
            let (owner, count, device) = self.device(value, next, ranks)?;
            if devices.len().max(device.index) + count > MOST_DEVICES {
                return Err(self.mistake(value.span(), too_many()));
            }
            for index in (device.index..).take(count) {
                let owner = owner.unwrap_or(devices.len() % ranks);
                devices.push((owner, Device { index, ..device.clone() }));
            }
        }
        Ok(devices)
    }

    /// One table: its rank if it names one, its count, and its first device.
    fn device(
        self,
        value: &Value,
        index: usize,
        ranks: usize,
    ) -> Result<(Option<usize>, usize, Device), Mistake> {
        let keys = [&KEYS[..], &SPEEDS.map(|figure| figure.0)].concat();
        let table = self.table("each of devices", value, &keys)?;
        let below = |key: &str, limit: usize| {
            self.get(table, key, |text| {
                let number = text.parse().ok().filter(|&number| number < limit);
                let last = limit - 1;
                number.ok_or_else(|| format!("{key} must be from 0 to {last}, not {text}"))
            })
        };
        let name = self.name(table)?.unwrap_or_default();
        let mut device = Device::typical(name, below("index", MOST_DEVICES)?.unwrap_or(index));
        let memory = self.get(table, "memory", |text| match text.parse::<f64>() {
            Ok(_) => Err(format!("memory needs a unit, as in \"{text} GiB\"")),
            Err(_) => parse_bytes(text).map_err(|error| error.to_string()),
        })?;
        device.memory = memory.unwrap_or(device.memory);
        for (key, kind, field) in SPEEDS {
            let figure = field(&mut device.speed);
            *figure = self.figure(table, key, kind)?.unwrap_or(*figure);
        }
        for (key, link) in [("upload", &mut device.upload), ("download", &mut device.download)] {
            self.link(table, "bus", link)?;
            self.link(table, key, link)?;
        }
        let Abilities { double, products, factors, transforms } = &mut device.abilities;
        let abilities = [
            ("double", double),
            ("products", products),
            ("factors", factors),
            ("transforms", transforms),
        ];
        for (key, has) in abilities {
            if let Some(value) = table.get(key) {
                let wrong = || self.mistake(value.span(), format!("{key} must be true or false"));
                *has = value.get_ref().as_bool().ok_or_else(wrong)?;
            }
        }
        let count = self.get(table, "count", |text| count("count", text))?.unwrap_or(1);
        Ok((below("rank", ranks)?, count, device))
    }
}

/// The tables for the devices of one node's `ranks`.
pub(super) fn tables(ranks: &[Rank]) -> String {
    let mut text = String::new();
    for (rank, owner) in ranks.iter().enumerate() {
        for device in &owner.devices {
            let Device { ref name, index, mut speed, memory, upload, download, abilities } =
                *device;
            text += &format!("\n[[nodes.devices]]\nname = {}\nindex = {index}\n", quoted(name));
            text += &format!("rank = {rank}\nmemory = \"{} KiB\"\n", (memory >> 10).max(1));
            text += &format!("double = {}\nproducts = {}\n", abilities.double, abilities.products);
            text += if abilities.factors { "factors = true\n" } else { "" };
            text += if abilities.transforms { "transforms = true\n" } else { "" };
            for (key, kind, field) in SPEEDS {
                text += &format!("{key} = \"{}\"\n", kind.show(*field(&mut speed)));
            }
            for (key, link) in [("upload", upload), ("download", download)] {
                text += &format!("{key} = {{ {} }}\n", link_keys(link).trim().replace('\n', ", "));
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::super::{parse, to_toml};

    const FILE: &str = r#"
[[nodes]]
cores = 4
ranks = 2
devices = 3

[[nodes]]
count = 2
cores = 4
ranks = 2

[[nodes.devices]]
name = 'the "big" one'
index = 1
count = 2
memory = "2 GiB"
flops = "9 TFLOP/s"
bus = { bandwidth = "20 GB/s" }
download = { bandwidth = "5 GB/s" }

[[nodes.devices]]
rank = 1
double = false
factors = true
"#;

    #[test]
    fn a_node_deals_its_devices_to_its_ranks() {
        let read = parse(FILE).unwrap();
        for topology in [parse(&to_toml(&read)).unwrap(), read] {
            let indices = topology.ranks.iter().map(|rank| rank.devices.iter().map(|it| it.index));
            let indices: Vec<Vec<_>> = indices.map(Iterator::collect).collect();
            assert_eq!(indices, [&[0, 2][..], &[1], &[1], &[2, 3], &[1], &[2, 3]]);
            let [big, small] = &topology.ranks[5].devices[..] else { panic!() };
            assert_eq!((big.name.as_str(), big.memory), ("the \"big\" one", 2 << 30));
            assert_eq!([big.upload.bandwidth, big.download.bandwidth], [20e9, 5e9]);
            assert_eq!(big.speed.dense_flops, 9e12);
            assert!(big.abilities.double && !small.abilities.double && small.abilities.products);
            assert!(
                small.abilities.factors && !small.abilities.transforms && !big.abilities.factors
            );
        }
    }

    #[test]
    fn a_mistake_in_a_device_names_its_line() {
        for (right, wrong, line, words) in [
            ("devices = 3", "devices = 3000", 5, "at most 256"),
            ("devices = 3", "devices = 200\ncount = 1400", 2, "at most 262144 devices"),
            ("index = 1", "index = 255", 12, "at most 256"),
            ("big", &"x".repeat(200), 13, "at most 200 characters"),
            ("devices = 3", "devices = -1", 5, "a count or tables"),
            ("devices = 3", "devices = 'gpu'", 5, "must be a table"),
            ("\"2 GiB\"", "2", 16, "needs a unit"),
            ("flops", "flop", 17, "did you mean `flops`"),
            ("rank = 1", "rank = 2", 22, "from 0 to 1"),
            ("false", "'no'", 23, "true or false"),
        ] {
            let mistake = parse(&FILE.replace(right, wrong)).unwrap_err();
            assert!(mistake.line == line && mistake.problem.contains(words), "{mistake:?}");
        }
    }
}
