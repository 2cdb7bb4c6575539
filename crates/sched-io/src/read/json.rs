//! Partita's own JSON.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::draft::{self, Draft, End, Place, Transfer};
use super::json_values::{Format, Name, Numbers, from_plain, normalise, present};
use super::platform::Listing;
use super::{Result, fail, wfformat};

/// Unknown keys are refused, since a misspelt one would silently change the problem.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: Option<Format>,
    #[serde(rename = "name")]
    _name: Option<IgnoredAny>,
    #[serde(rename = "description", alias = "comment")]
    _description: Option<IgnoredAny>,
    machines: Option<Vec<Name>>,
    #[serde(default, deserialize_with = "present")]
    speed: Option<Numbers>,
    #[serde(default, deserialize_with = "present")]
    latency: Option<Numbers>,
    #[serde(default, deserialize_with = "present")]
    bandwidth: Option<Numbers>,
    tasks: Vec<Task>,
    #[serde(default)]
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a task with an id and a cost")]
struct Task {
    id: Name,
    cost: Numbers,
    release: Option<Numbers>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an edge with from, to and size")]
struct Edge {
    from: Name,
    to: Name,
    size: Option<Numbers>,
    #[serde(default, deserialize_with = "present")]
    time: Option<Numbers>,
}

#[derive(Deserialize)]
struct Probe {
    workflow: Option<IgnoredAny>,
}

pub(super) fn parse(text: &str) -> Result<Draft> {
    let plain = normalise(text);
    if plain.contains("\"workflow\"") && from_plain::<Probe>(&plain)?.workflow.is_some() {
        return wfformat::parse(&plain);
    }
    let File { machines, speed, latency, bandwidth, tasks, edges, .. } = from_plain(&plain)?;
    if machines.is_none() && (speed.is_some() || latency.is_some() || bandwidth.is_some()) {
        return fail("speed, latency and bandwidth need a list of machines");
    }
    let task = |(index, Task { id, cost, release })| {
        let place = Place::Entry("tasks", index);
        let release =
            release.map_or(Ok(0.0), |time| time.one("release").map_err(|e| e.within(place)))?;
        Ok(draft::Task { id: id.0, cost, release, place })
    };
    let edge = |(index, Edge { from, to, size, time })| {
        let place = Place::Entry("edges", index);
        let transfer = match (size, time) {
            (None, None) => Transfer::Size(0.0),
            (Some(size), None) => Transfer::Size(size.one("size").map_err(|e| e.within(place))?),
            (None, Some(time)) => Transfer::Times(time),
            (Some(_), Some(_)) => return fail(format!("{place}: give a size or a time, not both")),
        };
        Ok(draft::Edge { from: End::Id(from.0), to: End::Id(to.0), transfer, place })
    };
    Ok(Draft {
        tasks: tasks.into_iter().enumerate().map(task).collect::<Result<_>>()?,
        edges: edges.into_iter().enumerate().map(edge).collect::<Result<_>>()?,
        listing: machines.map(|machines| Listing { machines, speed, latency, bandwidth }),
        bandwidth: None,
    })
}
