//! The machines and links that a problem runs on.

use std::path::PathBuf;

use partita_sched::{Machine, Network};
use rustc_hash::FxHashSet;
use serde::Deserialize;

use super::json_values::{Name, Numbers, from_json, present};
use super::{Result, fail, read_text};

const MOST_MACHINES: usize = 1024;

/// Where a problem's machines come from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Machines {
    /// The problem's own file lists them.
    #[default]
    Listed,
    /// Machines of speed 1. The default bandwidth is 1, or 10 Gbit/s for WfFormat.
    Alike {
        /// How many there are.
        count: usize,
        /// Of the link between any two.
        latency: Option<f64>,
        /// Of the link between any two.
        bandwidth: Option<f64>,
    },
    /// A JSON file with the keys `machines`, `speed`, `latency` and `bandwidth`.
    File(PathBuf),
    /// Groups of machines, with the links between the groups.
    Sites(Vec<Site>, Network),
}

/// Alike machines that share values for free.
#[derive(Clone, Debug)]
pub struct Site {
    /// What its machines are named after.
    pub name: String,
    /// How many it has.
    pub machines: usize,
    /// A task's work is divided by this.
    pub speed: f64,
}

/// Machines as a file gives them.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a list of machines")]
pub(super) struct Listing {
    pub machines: Vec<Name>,
    #[serde(default, deserialize_with = "present")]
    pub speed: Option<Numbers>,
    #[serde(default, deserialize_with = "present")]
    pub latency: Option<Numbers>,
    #[serde(default, deserialize_with = "present")]
    pub bandwidth: Option<Numbers>,
}

pub(super) struct Platform {
    pub machines: Vec<Machine>,
    pub speeds: Vec<f64>,
    pub network: Network,
}

impl Machines {
    /// `own` is what the problem's file lists, and `bandwidth` suits the units of its format.
    pub(super) fn platform(&self, own: Option<Listing>, bandwidth: f64) -> Result<Platform> {
        match (self, own) {
            (Machines::Listed, Some(own)) => own.platform(bandwidth),
            (Machines::Listed, None) => fail(
                "it lists no machines, so give their number (--machines) or a cluster (--cluster)",
            ),
            (_, Some(_)) => fail("it lists its own machines, so it takes no others"),
            (&Machines::Alike { count, latency, bandwidth: given }, None) => {
                check_count(count)?;
                let machines = (0..count).map(|index| Name(format!("m{index}"))).collect();
                let (latency, given) = (latency.map(Numbers::One), given.map(Numbers::One));
                Listing { machines, speed: None, latency, bandwidth: given }.platform(bandwidth)
            }
            (Machines::Sites(sites, network), None) => {
                check_count(sites.iter().fold(0, |sum, site| site.machines.saturating_add(sum)))?;
                let (mut machines, mut speeds) = (Vec::new(), Vec::new());
                for (site, Site { name, machines: count, speed }) in sites.iter().enumerate() {
                    for index in 0..*count {
                        let (name, kind) = (format!("{name}.{index}"), machines.len());
                        machines.push(Machine { name, kind, site });
                        speeds.push(*speed);
                    }
                }
                Ok(Platform { machines, speeds, network: network.clone() })
            }
            (Machines::File(path), None) => read_text(path)
                .and_then(|text| from_json::<Listing>(&text)?.platform(bandwidth))
                .map_err(|error| error.within(path.display())),
        }
    }
}

fn check_count(count: usize) -> Result<()> {
    match count {
        1..=MOST_MACHINES => Ok(()),
        _ => fail(format!("there are {count} machines; the limits are 1 and {MOST_MACHINES}")),
    }
}

impl Listing {
    fn platform(self, usual_bandwidth: f64) -> Result<Platform> {
        let count = self.machines.len();
        check_count(count)?;
        let mut seen = FxHashSet::default();
        if let Some(Name(name)) = self.machines.iter().find(|name| !seen.insert(&name.0)) {
            return fail(format!("machine {name:?} is listed twice"));
        }
        let speeds = self.speed.unwrap_or(Numbers::One(1.0)).list(count, "speed")?;
        if let Some(index) = speeds.iter().position(|speed| !(*speed > 0.0 && speed.is_finite())) {
            let (name, speed) = (&self.machines[index].0, speeds[index]);
            return fail(format!("the speed of {name:?} is {speed}; it must be above zero"));
        }
        let latency = self.latency.unwrap_or(Numbers::One(0.0)).matrix(count, "latency")?;
        let bandwidth = self.bandwidth.unwrap_or(Numbers::One(usual_bandwidth));
        let bandwidth = bandwidth.matrix(count, "bandwidth")?;
        Ok(Platform {
            machines: Machine::distinct(self.machines.into_iter().map(|name| name.0)),
            speeds,
            network: Network::from_fn(count, |a, b| (latency[a][b], bandwidth[a][b])),
        })
    }
}
