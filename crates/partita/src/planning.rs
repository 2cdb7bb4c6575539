//! Compiling in a way that Ctrl-C can stop.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use partita_compile::{Compiled, Options};
use partita_ir::Graph;
use partita_plan::{Boundary, Topology};
use partita_runtime::RunError;

use crate::{Error, ErrorKind, Result};

const POLL: Duration = Duration::from_millis(50);

static INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Makes every thread that waits for a plan ask `interrupted` now and then, and give up on `true`.
///
/// Only the first function that a process gives counts.
pub fn interrupt_planning_when(interrupted: fn() -> bool) {
    INTERRUPTED.get_or_init(|| interrupted);
}

/// The compiler knows no clock, so it gets a thread of its own, which an interrupt leaves behind.
pub(crate) fn compile(
    graph: Arc<Graph>,
    topology: &Topology,
    boundary: &Boundary,
    options: Options,
) -> Result<Compiled> {
    // The caller's functions must not outlive the call, and they notice an interrupt themselves.
    let pricing = &options.pricing;
    let calls_back =
        pricing.comptime.is_some() || pricing.commtime.is_some() || !options.order.is_empty();
    let (topology, boundary) = (topology.clone(), boundary.clone());
    let compile = move || -> Result<Compiled> {
        Ok(RunError::catch(|| partita_compile::compile(&graph, &topology, &boundary, &options))??)
    };
    let Some(interrupted) = INTERRUPTED.get().filter(|_| !calls_back) else { return compile() };
    let (sender, receiver) = channel();
    let builder = std::thread::Builder::new().name("partita-planner".into()).stack_size(8 << 20);
    let planner = builder.spawn(move || drop(sender.send(compile())));
    let planner =
        planner.map_err(|error| RunError::Internal(format!("cannot start a thread: {error}")))?;
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(compiled) => {
                // So that a fork finds no thread halfway through its exit.
                drop(planner.join());
                return compiled;
            }
            Err(RecvTimeoutError::Timeout) if !interrupted() => {}
            Err(RecvTimeoutError::Timeout) => {
                return Err(Error::new(ErrorKind::Interrupted, "planning was interrupted"));
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(ErrorKind::Internal, "the planner's thread was lost"));
            }
        }
    }
}
