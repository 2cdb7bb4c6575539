//! The transport to programs that know only MPI: one message of bytes for each transfer, with its
//! own tag, on the host program's communicator.
//!
//! It probes only for messages that a receive waits for, so the host program's own stay queued.

use std::collections::BTreeMap;

use super::link::Link;
use crate::transport::{
    Context, Event, Lane, MAX_TAG, Note, Part, Span, Ticket, Traits, Transport,
};

pub(super) struct Plain {
    link: Link,
    /// How many receives wait on each communicator, for each peer and tag.
    wanted: BTreeMap<(Context, usize, u32), usize>,
    /// The tag of the part that is about to be sent.
    announced: u32,
    /// Peers take no notes, so those of leaving are answered here in their name.
    answers: Vec<Event>,
    note_was_sent: bool,
}

impl Plain {
    pub(super) fn new(link: Link) -> Plain {
        let (wanted, answers) = Default::default();
        Plain { link, wanted, announced: 0, answers, note_was_sent: false }
    }
}

impl Transport for Plain {
    fn send_note(&mut self, peer: usize, note: Note) {
        self.note_was_sent = false;
        match note {
            Note::Inline(lane, bytes) if lane.tag <= MAX_TAG => {
                self.link.send_owned(peer, lane.tag, bytes);
                self.note_was_sent = true;
            }
            Note::Announce { lane, .. } => self.announced = lane.tag,
            Note::Leave(context) => {
                self.wanted.retain(|key, _| key.0 != context);
                self.answers.push(Event::Note(peer, note));
            }
            Note::Goodbye => {
                self.wanted.clear();
                self.answers.push(Event::Note(peer, note));
            }
            Note::Inline(..)
            | Note::Read { .. }
            | Note::Release(_)
            | Note::Present(..)
            | Note::Abort(_) => {}
        }
    }

    fn follow_note(&mut self, ticket: Ticket) -> bool {
        self.note_was_sent && self.link.follow_note(ticket)
    }

    unsafe fn send_part(&mut self, peer: usize, bytes: Span, ticket: Ticket) {
        if self.announced > MAX_TAG {
            return self.answers.push(Event::Done(ticket));
        }
        // SAFETY: the caller's promise.
        unsafe { self.link.send_lent(peer, self.announced, bytes, ticket) }
    }

    unsafe fn receive_part(&mut self, part: Part, into: *mut u8, ticket: Ticket) {
        // SAFETY: the caller's promise.
        unsafe { self.link.receive_part(part, into, ticket) }
    }

    fn expect(&mut self, peer: usize, lane: Lane) {
        if lane.tag > MAX_TAG {
            // The peer will never take part in a collective step.
            return self.answers.push(Event::Note(peer, Note::Leave(lane.context)));
        }
        *self.wanted.entry((lane.context, peer, lane.tag)).or_default() += 1;
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        events.append(&mut self.answers);
        self.wanted.retain(|&(context, peer, tag), count| {
            while *count > 0
                && let Some(part) = self.link.probe_for(peer, tag)
            {
                let announcement = Note::Announce { lane: Lane { context, tag }, parts: 1 };
                events.extend([Event::Note(peer, announcement), Event::Part(peer, part)]);
                *count -= 1;
            }
            *count > 0
        });
        self.link.report_finished(events);
    }

    fn is_busy(&self) -> bool {
        self.link.is_busy() || !self.answers.is_empty()
    }

    fn traits(&self) -> Traits {
        Traits { rings: false, buffers: false }
    }
}
