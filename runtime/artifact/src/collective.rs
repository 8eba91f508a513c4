//! What ranks exchange. A [`Step::Start`](crate::Step::Start) begins a collective, and a
//! [`Step::Finish`](crate::Step::Finish) waits for it.
//!
//! The members of a group start its collectives in the same order, and messages between two ranks arrive in the order
//! in which they were started. Data is dense, and may be empty.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::{BufferId, DType, DimId};

/// The `size` ranks, `stride` apart, of which the rank in hand is one.
///
/// ```
/// let group = onrush_artifact::Group { stride: 2, size: 3 };
/// assert_eq!(group.members(3).collect::<Vec<_>>(), [1, 3, 5]);
/// assert_eq!((group.index(3), group.member(8, 2)), (1, 10));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Group {
    pub stride: u32,
    pub size: u32,
}

impl Group {
    /// Where a rank stands in its group.
    pub const fn index(self, rank: u32) -> u32 {
        rank / self.stride % self.size
    }

    /// The rank at an index of the group that `rank` is in.
    pub const fn member(self, rank: u32, index: u32) -> u32 {
        rank - self.index(rank) * self.stride + index * self.stride
    }

    pub fn members(self, rank: u32) -> impl Iterator<Item = u32> {
        (0..self.size).map(move |index| self.member(rank, index))
    }

    /// Whether so many ranks fall into such groups with none left over.
    pub fn divides(self, ranks: u32) -> bool {
        self.stride.checked_mul(self.size).is_some_and(|span| span > 0 && ranks.is_multiple_of(span))
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ranks", self.size)?;
        if self.stride == 1 { Ok(()) } else { write!(f, " {} apart", self.stride) }
    }
}

/// An entry of [`Plan::collectives`](crate::Plan::collectives).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collective {
    pub group: Group,
    pub exchange: Exchange,
    /// The model's node that this came from, for reports.
    pub node: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exchange {
    /// Adds the members' buffers element by element, in place. Every member gets the same bits, and integers wrap.
    AllReduce { buffer: BufferId, bytes: DimId },
    /// Gives every member the buffers of all, one after another. `bytes` has the size of each.
    AllGather { from: BufferId, to: BufferId, bytes: Vec<DimId> },
    /// Sends, receives, or does both at once. Only the peers take part.
    Messages { send: Option<Message>, receive: Option<Message> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// An index in the group.
    pub peer: u32,
    pub buffer: BufferId,
    pub bytes: DimId,
}

impl Exchange {
    /// The types that an all-reduce can add.
    pub const SUMMED: [DType; 4] = [DType::I32, DType::I64, DType::F32, DType::F64];

    /// The buffer that is read while this is in flight.
    pub fn source(&self) -> Option<BufferId> {
        match *self {
            Self::AllReduce { buffer, .. } | Self::AllGather { from: buffer, .. } => Some(buffer),
            Self::Messages { send, .. } => send.map(|message| message.buffer),
        }
    }

    /// The buffer that is written while this is in flight.
    pub fn destination(&self) -> Option<BufferId> {
        match *self {
            Self::AllReduce { buffer, .. } | Self::AllGather { to: buffer, .. } => Some(buffer),
            Self::Messages { receive, .. } => receive.map(|message| message.buffer),
        }
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> + use<> {
        self.source().into_iter().chain(self.destination())
    }

    /// Every size that the start evaluates.
    pub fn dims(&self) -> impl Iterator<Item = DimId> {
        let (few, many) = match self {
            Self::AllReduce { bytes, .. } => ([Some(*bytes), None], &[][..]),
            Self::AllGather { bytes, .. } => ([None; 2], &bytes[..]),
            Self::Messages { send, receive } => ([send, receive].map(|it| it.map(|message| message.bytes)), &[][..]),
        };
        few.into_iter().flatten().chain(many.iter().copied())
    }

    pub const fn name(&self) -> &'static str {
        match self {
            Self::AllReduce { .. } => "all_reduce",
            Self::AllGather { .. } => "all_gather",
            Self::Messages { receive: None, .. } => "send",
            Self::Messages { send: None, .. } => "receive",
            Self::Messages { .. } => "shift",
        }
    }
}
