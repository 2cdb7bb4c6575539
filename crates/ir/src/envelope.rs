//! What a hand-placed message says about itself.

use std::fmt;

use partita_base::ArrayType;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    Send,
    Receive,
}

/// One end of a message to or from a rank that runs another graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Envelope {
    pub direction: Direction,
    pub peer: usize,
    pub tag: u32,
    pub ty: ArrayType,
}

/// The messages of one rank that match in the order in which they start.
pub type Channel = (Direction, usize, u32);

impl Envelope {
    pub fn channel(&self) -> Channel {
        (self.direction, self.peer, self.tag)
    }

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
