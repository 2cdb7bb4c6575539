//! Notes as bytes: any payload, then two words and a byte for the kind.

use crate::transport::{Lane, Note};

const INLINE: u8 = 0;
const ANNOUNCE: u8 = 1;
const LEAVE: u8 = 2;
const GOODBYE: u8 = 3;
const ABORT: u8 = 4;
const READ: u8 = 5;
const RELEASE: u8 = 6;
const PRESENT: u8 = 7;

pub(super) fn encode(note: Note) -> Vec<u8> {
    let (kind, Lane { context, tag }, mut bytes) = match note {
        Note::Inline(lane, bytes) => (INLINE, lane, bytes),
        Note::Announce { lane, parts } => (ANNOUNCE, lane, numbers(&[parts])),
        Note::Leave(context) => (LEAVE, Lane { context, tag: 0 }, Vec::new()),
        Note::Read { context, offset, len } => {
            (READ, Lane { context, tag: 0 }, numbers(&[len, offset]))
        }
        Note::Release(context) => (RELEASE, Lane { context, tag: 0 }, Vec::new()),
        Note::Present(context, step) => (PRESENT, Lane { context, tag: step }, Vec::new()),
        Note::Goodbye => (GOODBYE, Lane { context: 0, tag: 0 }, Vec::new()),
        Note::Abort(code) => (ABORT, Lane { context: 0, tag: code as u32 }, Vec::new()),
    };
    bytes.reserve(13);
    bytes.extend(context.to_le_bytes());
    bytes.extend(tag.to_le_bytes());
    bytes.push(kind);
    bytes
}

pub(super) fn decode(mut bytes: Vec<u8>) -> Option<Note> {
    let kind = bytes.pop()?;
    let tag = u32::from_le_bytes(pop(&mut bytes)?);
    let context = u64::from_le_bytes(pop(&mut bytes)?);
    let lane = Lane { context, tag };
    Some(match kind {
        INLINE => Note::Inline(lane, bytes),
        ANNOUNCE => Note::Announce { lane, parts: pop_number(&mut bytes)? },
        READ => {
            Note::Read { context, offset: pop_number(&mut bytes)?, len: pop_number(&mut bytes)? }
        }
        LEAVE => Note::Leave(context),
        RELEASE => Note::Release(context),
        PRESENT => Note::Present(context, tag),
        GOODBYE => Note::Goodbye,
        ABORT => Note::Abort(tag as i32),
        _ => return None,
    })
}

fn numbers(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|&number| (number as u64).to_le_bytes()).collect()
}

fn pop_number(bytes: &mut Vec<u8>) -> Option<usize> {
    u64::from_le_bytes(pop(bytes)?).try_into().ok()
}

fn pop<const N: usize>(bytes: &mut Vec<u8>) -> Option<[u8; N]> {
    let last = *bytes.last_chunk()?;
    bytes.truncate(bytes.len() - N);
    Some(last)
}
