//! Plans saved in folders, to be run elsewhere. A bundle holds only data, and is checked when read.
//!
//! Either format is read into `contents`, which becomes a function of the session on a `venue`.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod bundle;
mod call;
mod contents;
mod copying;
mod folder;
mod format1;
mod format2;
mod interface;
mod launching;
mod open;
mod save;
mod timings;
mod venue;

pub use bundle::{Bundle, FileInfo, InputInfo};
#[doc(hidden)]
pub use interface::Interface;
pub use open::load_plan;
#[doc(hidden)]
pub use save::save;
#[doc(hidden)]
pub use timings::TIMINGS;
pub use venue::Venue;

/// The version of the format that is written. Every earlier one is still read.
pub const FORMAT: u32 = 2;

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.into()) }
}
