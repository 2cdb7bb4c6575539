//! Task graphs, per-rank programs and scripts of them, with their checker and their simulator.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod boundary;
mod check;
mod dependencies;
mod device;
mod distribution;
mod exchange;
mod gather;
mod groups;
mod lasting;
mod part;
mod placement;
mod portions;
mod program;
mod region_map;
mod script;
mod simulate;
mod task;
mod text;
mod topology;
mod workspace;

pub use boundary::{Boundary, Donation, Location};
pub use check::{
    CheckError, Checked, End, MessageError, Origin, Outline, Part, Site, check, check_together,
};
pub use dependencies::{Dependencies, Dependency};
pub use device::{Abilities, DEVICE_ALIGNMENT, Device, Way, least_device_workspace};
pub use distribution::{Cut, Distribution};
pub use exchange::{Bands, Exchange, ExchangeEnd};
pub use gather::{Gather, Team, bands};
pub use groups::Groups;
pub use lasting::{Lasting, Mirror, Mirrors, Port};
pub use part::{CommonPart, OwnPart};
pub use placement::{Placement, Slot};
pub use portions::{Portion, copy_width};
pub use program::{
    ARENA_ALIGNMENT, Action, Buffer, BufferId, BusCopy, Home, Instruction, InstructionId, MAX_TAG,
    Message, Plan, Program,
};
pub use region_map::RegionMap;
pub use script::{CheckedScript, Flow, Pace, Script, Stage, Statement, Variable, check_script};
pub use simulate::{
    Breakdown, CoreTime, Costs, ModelCosts, Simulation, Stalled, Timing, TransferTime, simulate,
};
pub use task::{
    Access, ArrayId, ArrayInfo, KernelId, Loop, Lowering, Mode, Operand, Owner, Role, Step, Task,
    TaskGraph, TaskId, Work,
};
pub use topology::{Link, Machine, Rank, Speed, Topology};
pub use workspace::{KernelMemory, RankWorkspace};
