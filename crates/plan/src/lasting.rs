//! Inputs and outputs that stay on a device from one run to the next.
//!
//! A program always lists every transfer, so it is right whatever a device holds when it starts.
//! This finds the buffers that can outlive a run, and the transfers that are then needless.

use partita_base::Region;
use serde::{Deserialize, Serialize};

use crate::{
    Action, ArrayId, Boundary, BufferId, DEVICE_ALIGNMENT, Donation, Home, Program, RegionMap,
    Role, TaskGraph, Way,
};

/// Which of a plan's inputs and outputs other runs will use, by position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lasting {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The inputs that are priced as if an earlier run had uploaded them.
    pub settled: Vec<usize>,
    /// Each output that the plan's own next run takes, and as which input.
    pub carried: Vec<(usize, usize)>,
    /// The outputs that the host need not get from a device until somebody reads them.
    pub left: Vec<usize>,
}

impl Lasting {
    pub fn includes(&self, role: &Role) -> bool {
        match *role {
            Role::Input(input) => self.inputs.contains(&(input as usize)),
            Role::Output(output) => self.outputs.contains(&(output as usize)),
            Role::Constant(_) | Role::Temporary | Role::Loaded(_) | Role::Saved(_) => false,
        }
    }

    /// The same, but for arrays that are changed where the host has them.
    pub fn without(mut self, donations: &[Donation]) -> Lasting {
        for &Donation { input, output } in donations {
            self.inputs.retain(|&it| it != input);
            self.settled.retain(|&it| it != input);
            self.outputs.retain(|&it| it != output);
            self.left.retain(|&it| it != output);
            self.carried.retain(|pair| pair.0 != output && pair.1 != input);
        }
        self
    }

    /// Whether a run may end with `output` only on the device that made it.
    pub fn leaves(&self, output: usize) -> bool {
        self.left.contains(&output) || self.carried.iter().any(|pair| pair.0 == output)
    }

    /// Whether a run may find `input` on the device that needs it.
    pub fn expects(&self, input: usize) -> bool {
        self.settled.contains(&input) || self.carried.iter().any(|pair| pair.1 == input)
    }
}

/// An input or an output, by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Input(usize),
    Output(usize),
}

/// A device's buffer for all that a rank has of a lasting array. It shares no bytes with another.
#[derive(Clone)]
pub struct Mirror {
    pub buffer: BufferId,
    pub device: usize,
    pub port: Port,
    /// The boxes in which it equals the host's array when a run ends.
    pub filled: RegionMap<()>,
    /// Whether the host's array is needless: an input's once the mirror is full, and an output's
    /// for as long as only that device reads it.
    pub suffices: bool,
}

/// The mirrors of one rank's program.
pub struct Mirrors {
    pub list: Vec<Mirror>,
}

impl Mirrors {
    /// `program` is that of `rank`, and would pass the checker.
    pub fn of(graph: &TaskGraph, boundary: &Boundary, program: &Program, rank: usize) -> Mirrors {
        let mut list = Vec::new();
        if boundary.lasting == Lasting::default() {
            return Mirrors { list };
        }
        let port = |id: BufferId| {
            let buffer = &program.buffers[id.index()];
            let info = &graph.arrays[buffer.array.index()];
            let port = match info.role {
                Role::Input(at) => Port::Input(at as usize),
                Role::Output(at) => Port::Output(at as usize),
                _ => return None,
            };
            let is_whole = boundary.is_external(&info.role, rank)
                && buffer.region == boundary.external_box(info, rank);
            (is_whole && boundary.lasting.includes(&info.role)).then_some(port)
        };
        for device in 0..program.device_arenas.len() {
            for buffer in topmost(graph, program, device) {
                let is_new = |port: &Port| {
                    !list.iter().any(|it: &Mirror| (it.device, it.port) == (device, *port))
                };
                let port = port(buffer).filter(is_new);
                let Some(mirror) = port.and_then(|it| follow(graph, program, buffer, device, it))
                else {
                    break;
                };
                list.push(mirror);
            }
        }
        let mut mirrors = Mirrors { list };
        for index in 0..mirrors.list.len() {
            let Mirror { port: Port::Output(output), device, .. } = mirrors.list[index] else {
                continue;
            };
            let mut takers = boundary.lasting.carried.iter().filter(|pair| pair.0 == output);
            let takes = |&(_, input): &(usize, usize)| {
                mirrors.find(device, Port::Input(input)).is_some_and(|taker| taker.suffices)
            };
            let stays = boundary.lasting.leaves(output) && takers.all(takes);
            mirrors.list[index].suffices &= stays;
        }
        mirrors
    }

    fn find(&self, device: usize, port: Port) -> Option<&Mirror> {
        self.list.iter().find(|mirror| (mirror.device, mirror.port) == (device, port))
    }

    /// Whether `action` starts a transfer that is not due once the plan has run before.
    pub fn waives(&self, lasting: &Lasting, action: &Action) -> bool {
        let Some((way, copy)) = action.bus_copy() else { return false };
        let Some(mirror) = self.list.iter().find(|it| it.buffer == copy.device) else {
            return false;
        };
        match (way, mirror.port) {
            (Way::Up, Port::Input(input)) => {
                let leaves = |&(output, taker): &(usize, usize)| {
                    let made = self.find(mirror.device, Port::Output(output));
                    taker == input && made.is_some_and(|it| it.filled.gaps(&copy.region).is_empty())
                };
                lasting.settled.contains(&input) || lasting.carried.iter().any(leaves)
            }
            (Way::Down, Port::Output(_)) => mirror.suffices,
            (Way::Up, Port::Output(_)) | (Way::Down, Port::Input(_)) => false,
        }
    }

    /// The bytes of a device's arena that lie below its mirrors.
    pub fn arena_bytes(&self, program: &Program, device: usize) -> usize {
        let offset = |mirror: &Mirror| match program.buffers[mirror.buffer.index()].home {
            Home::Device { device: own, offset } if own == device => Some(offset),
            _ => None,
        };
        self.list.iter().filter_map(offset).min().unwrap_or(program.device_arenas[device])
    }
}

/// A device's buffers from the top of its arena down, for as long as they share no bytes.
fn topmost(graph: &TaskGraph, program: &Program, device: usize) -> Vec<BufferId> {
    let mut spans = Vec::new();
    for (index, buffer) in program.buffers.iter().enumerate() {
        if let Home::Device { device: own, offset } = buffer.home
            && own == device
        {
            let bytes =
                graph.bytes(buffer.array, &buffer.region).next_multiple_of(DEVICE_ALIGNMENT);
            spans.push((offset, offset + bytes, BufferId::new(index)));
        }
    }
    spans.sort_unstable();
    let (mut reached, mut apart) = (0, Vec::new());
    for (start, end, buffer) in spans {
        if start < reached {
            apart.clear();
        } else {
            apart.push(buffer);
        }
        reached = reached.max(end);
    }
    apart.reverse();
    apart
}

/// Follows where `buffer` equals the host's array. Edges order a transfer between the two with
/// every write to its box in either, so the listed order is theirs in every run.
fn follow(
    graph: &TaskGraph,
    program: &Program,
    buffer: BufferId,
    device: usize,
    port: Port,
) -> Option<Mirror> {
    let own = &program.buffers[buffer.index()];
    let is_hosts = |id: BufferId, array: ArrayId| {
        let other = &program.buffers[id.index()];
        other.array == array && other.home == Home::External
    };
    let is_input = matches!(port, Port::Input(_));
    let (mut filled, mut suffices) = (RegionMap::default(), true);
    for instruction in &program.instructions {
        if let Some((way, copy)) = instruction.action.bus_copy()
            && copy.device == buffer
        {
            let is_direct = is_hosts(copy.host, own.array);
            suffices &= is_direct && (way == Way::Up) == is_input;
            if is_direct {
                filled.assign(copy.region.clone(), ());
                continue;
            }
        }
        for (used, region, writes) in uses(graph, &instruction.action) {
            let on_host = is_hosts(used, own.array);
            suffices &= !on_host;
            if writes && (on_host || used == buffer) {
                if is_input {
                    return None;
                }
                filled.cut(region);
            }
        }
    }
    suffices &= is_input || filled.gaps(&own.region).is_empty();
    Some(Mirror { buffer, device, port, filled, suffices })
}

/// Each box that `action` uses, and whether it writes that.
fn uses<'a>(graph: &'a TaskGraph, action: &'a Action) -> Vec<(BufferId, &'a Region, bool)> {
    match action {
        Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
            let accesses = graph.tasks[task.index()].accesses.iter().zip(buffers);
            accesses.map(|(access, &id)| (id, &access.region, access.mode.writes())).collect()
        }
        Action::Copy { from, to, region } => vec![(*from, region, false), (*to, region, true)],
        Action::StartSend(message) => vec![(message.buffer, &message.region, false)],
        Action::StartReceive(message) => vec![(message.buffer, &message.region, true)],
        Action::StartGather(gather) => vec![(gather.buffer, &gather.region, true)],
        Action::StartExchange(end) => {
            let accesses = graph.tasks[end.task.index()].accesses.iter().zip(end.buffers);
            accesses.map(|(access, id)| (id, &access.region, access.mode.writes())).collect()
        }
        Action::StartUpload(it) => {
            vec![(it.host, &it.region, false), (it.device, &it.region, true)]
        }
        Action::StartDownload(it) => {
            vec![(it.device, &it.region, false), (it.host, &it.region, true)]
        }
        Action::Wait(_) => Vec::new(),
    }
}
