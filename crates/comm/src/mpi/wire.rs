//! Notes as bytes: any payload, then two words and a byte for the kind.

use crate::transport::{Lane, Note};

const INLINE: u8 = 0;
const ANNOUNCE: u8 = 1;
const LEAVE: u8 = 2;
const GOODBYE: u8 = 3;
const ABORT: u8 = 4;

pub fn encode(note: Note) -> Vec<u8> {
    let (kind, Lane { context, tag }, mut bytes) = match note {
        Note::Inline(lane, bytes) => (INLINE, lane, bytes),
        Note::Announce { lane, parts } => (ANNOUNCE, lane, (parts as u64).to_le_bytes().into()),
        Note::Leave(context) => (LEAVE, Lane { context, tag: 0 }, Vec::new()),
        Note::Goodbye => (GOODBYE, Lane { context: 0, tag: 0 }, Vec::new()),
        Note::Abort(code) => (ABORT, Lane { context: 0, tag: code as u32 }, Vec::new()),
    };
    bytes.reserve(13);
    bytes.extend(context.to_le_bytes());
    bytes.extend(tag.to_le_bytes());
    bytes.push(kind);
    bytes
}

pub fn decode(mut bytes: Vec<u8>) -> Option<Note> {
    let kind = bytes.pop()?;
    let tag = u32::from_le_bytes(pop(&mut bytes)?);
    let context = u64::from_le_bytes(pop(&mut bytes)?);
    let lane = Lane { context, tag };
    Some(match kind {
        INLINE => Note::Inline(lane, bytes),
        ANNOUNCE => Note::Announce { lane, parts: u64::from_le_bytes(pop(&mut bytes)?) as usize },
        LEAVE => Note::Leave(context),
        GOODBYE => Note::Goodbye,
        ABORT => Note::Abort(tag as i32),
        _ => return None,
    })
}

fn pop<const N: usize>(bytes: &mut Vec<u8>) -> Option<[u8; N]> {
    let last = *bytes.last_chunk()?;
    bytes.truncate(bytes.len() - N);
    Some(last)
}
