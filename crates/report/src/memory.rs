//! How many bytes are in use at each moment.

use std::collections::BTreeMap;

use partita_plan::Timing;
use partita_plan::{Action, BufferId, Home};

use super::timeline::Track;

/// The use of one memory: a rank's, or a device's.
pub(crate) struct Curve {
    pub name: String,
    /// The bytes that are set aside for the whole stage.
    pub allocated: usize,
    /// From each time on, the bytes in use.
    pub steps: Vec<(f64, usize)>,
}

fn buffers(action: &Action) -> Vec<BufferId> {
    match action {
        Action::Compute { buffers, .. } | Action::Launch { buffers, .. } => buffers.clone(),
        Action::Copy { from, to, .. } => vec![*from, *to],
        Action::StartSend(message) | Action::StartReceive(message) => vec![message.buffer],
        Action::StartUpload(copy) | Action::StartDownload(copy) => vec![copy.host, copy.device],
        Action::StartGather(gather) => vec![gather.buffer],
        Action::StartExchange(end) => end.buffers.into_iter().chain(end.staging).collect(),
        Action::Wait(_) => Vec::new(),
    }
}

/// A buffer counts from its first use to its last. Results and scratch count throughout.
pub(crate) fn curves(track: &Track, times: &[Timing]) -> Vec<Curve> {
    let program = track.program;
    let mut lives = vec![(f64::INFINITY, 0.0_f64); program.buffers.len()];
    for (instruction, time) in program.instructions.iter().zip(times) {
        let action = match instruction.action {
            Action::Wait(start) => &program.instructions[start.index()].action,
            ref action => action,
        };
        for buffer in buffers(action) {
            let life = &mut lives[buffer.index()];
            *life = (life.0.min(time.start), life.1.max(time.end));
        }
    }
    let mut changes = BTreeMap::from([(None, Vec::new())]);
    for (index, (buffer, (first, last))) in program.buffers.iter().zip(lives).enumerate() {
        if buffer.home != Home::External && first < last {
            let bytes = track.bytes(BufferId::new(index), &buffer.region) as i128;
            changes
                .entry(buffer.home.device())
                .or_default()
                .extend([(first, bytes), (last, -bytes)]);
        }
    }
    let curve = |(device, mut changes): (Option<usize>, Vec<(f64, i128)>)| {
        let (name, arena, rest) = match device {
            Some(device) => (
                format!("{} device {device}", track.name()),
                program.device_arenas[device],
                track.compiled.plan().device_scratch(track.index, device),
            ),
            None => {
                let peak = track.compiled.checked().peak_memory()[track.index];
                (track.name(), program.arena_bytes, peak - program.arena_bytes)
            }
        };
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut used, mut steps) = (rest as i128, vec![(0.0, rest)]);
        for together in changes.chunk_by(|a, b| a.0 == b.0) {
            used += together.iter().map(|change| change.1).sum::<i128>();
            steps.push((together[0].0, used as usize));
        }
        Curve { name, allocated: arena.saturating_add(rest), steps }
    };
    changes.into_iter().map(curve).collect()
}
