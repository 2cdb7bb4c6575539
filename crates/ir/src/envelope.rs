//! What a hand-placed message says about itself.

use std::fmt;

use partita_base::ArrayType;
use serde::{Deserialize, Serialize};

/// Which way a message goes, seen from the rank that places it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    /// To the peer.
    Send,
    /// From the peer.
    Receive,
}

/// One end of a message to or from a rank that runs another graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Envelope {
    /// Which end this is.
    pub direction: Direction,
    /// The rank at the other end.
    pub peer: usize,
    /// Both ends give the same.
    pub tag: u32,
    /// What it carries.
    pub ty: ArrayType,
}

/// The messages of one rank that match in the order in which they start.
pub type Channel = (Direction, usize, u32);

impl Envelope {
    #[doc(hidden)]
    pub fn channel(&self) -> Channel {
        (self.direction, self.peer, self.tag)
    }

    /// Whether this is the sending end.
    pub fn sends(&self) -> bool {
        self.direction == Direction::Send
    }
}

impl fmt::Display for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Envelope { peer, tag, ty, .. } = self;
        match self.direction {
            Direction::Send => write!(f, "send of {ty} to rank {peer} with tag {tag}"),
            Direction::Receive => write!(f, "receive of {ty} from rank {peer} with tag {tag}"),
        }
    }
}
