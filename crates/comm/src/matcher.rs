//! One rank's rules: which message meets which receive, and what happens when a rank leaves.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap as HashMap, FxHashSet as HashSet};

use crate::command::{Callback, Command, Exposure, Receive, Source};
use crate::release::Release;
use crate::transport::{
    Context, DEFAULT_CHUNK_BYTES, Event, Lane, Note, Part, READ_TAG, Span, Ticket, Traits,
    Transport,
};
use crate::{Error, Result};

/// Below the size up to which MPI libraries send without waiting for the receiver.
const INLINE_BYTES: usize = 2048;

enum Message {
    Inline(Vec<u8>),
    Parts(Vec<Part>),
}

/// At most one of the two is not empty.
#[derive(Default)]
struct Queues {
    messages: VecDeque<Message>,
    receives: VecDeque<Receive>,
}

struct Transfer {
    parts_left: usize,
    _source: Option<Source>,
    result: Result<Vec<u8>>,
    /// Where a message that nobody wants goes, so that its sender can finish.
    _discarded: Vec<u8>,
    done: Option<Callback>,
}

impl Transfer {
    fn sending(parts_left: usize, _source: Option<Source>, done: Callback) -> Transfer {
        Transfer {
            parts_left,
            _source,
            result: Ok(Vec::new()),
            _discarded: Vec::new(),
            done: Some(done),
        }
    }
}

struct Assembly {
    lane: Lane,
    expected: usize,
    parts: Vec<Part>,
}

pub(crate) struct Matcher {
    rank: usize,
    size: usize,
    /// Taken away once every rank has said goodbye.
    transport: Option<Box<dyn Transport>>,
    traits: Traits,
    queues: HashMap<(usize, Lane), Queues>,
    waiting_receives: usize,
    assemblies: HashMap<usize, Assembly>,
    transfers: HashMap<Ticket, Transfer>,
    tickets: Ticket,
    /// Who has left each communicator. An entry goes once everybody has.
    leavers: HashMap<Context, HashSet<usize>>,
    closed: HashSet<Context>,
    gone: HashSet<usize>,
    exposed: HashMap<Context, Exposure>,
    releases: HashMap<Context, Release>,
    /// For each communicator, the latest step in which each rank has said that it is present.
    present: HashMap<Context, HashMap<usize, u32>>,
    /// How many messages and notes this rank has sent.
    pub sent: u64,
    /// Why nothing more may start.
    ended: Option<Error>,
    stopping: bool,
    events: Vec<Event>,
    /// Callbacks that are due.
    pub finished: Vec<(Callback, Result<Vec<u8>>)>,
}

impl Matcher {
    pub(crate) fn new(rank: usize, size: usize, transport: Box<dyn Transport>) -> Self {
        Matcher {
            rank,
            size,
            traits: transport.traits(),
            transport: Some(transport),
            queues: HashMap::default(),
            waiting_receives: 0,
            assemblies: HashMap::default(),
            transfers: HashMap::default(),
            tickets: 0,
            leavers: HashMap::default(),
            closed: HashSet::default(),
            gone: HashSet::default(),
            exposed: HashMap::default(),
            releases: HashMap::default(),
            present: HashMap::default(),
            sent: 0,
            ended: None,
            stopping: false,
            events: Vec::new(),
            finished: Vec::new(),
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.transport.is_none()
    }

    pub(crate) fn is_transferring(&self) -> bool {
        !self.transfers.is_empty()
    }

    pub(crate) fn needs_polls(&self) -> bool {
        let waits = self.waiting_receives > 0
            || self.is_transferring()
            || self.stopping
            || !self.exposed.is_empty();
        self.transport.as_ref().is_some_and(|t| t.is_busy() || waits && !self.traits.rings)
    }

    pub(crate) fn apply(&mut self, command: Command) {
        match command {
            Command::Send { peer, lane, source, chunk, done } => match self.refusal(lane) {
                Some(error) => self.finished.push((done, Err(error))),
                None => self.send(peer, lane, source, chunk, done),
            },
            Command::Receive { peer, lane, receive } => match self.refusal(lane) {
                Some(error) => self.finished.push((receive.done, Err(error))),
                None => self.receive(peer, lane, receive),
            },
            Command::Read { peer, context, offset, into, done } => {
                let lane = Lane { context, tag: READ_TAG };
                if let Some(error) = self.refusal(lane) {
                    return self.finished.push((done, Err(error)));
                }
                self.send_note(peer, Note::Read { context, offset, len: into.len });
                self.receive(peer, lane, Receive { into: Some(into), done });
            }
            Command::Expose(context, bytes) => drop(self.exposed.insert(context, bytes)),
            Command::Finish(done, result) => self.finished.push((done, result.map(|()| vec![]))),
            Command::Close(context) if !self.stopping => {
                self.closed.insert(context);
                self.tell_all(&Note::Leave(context));
                self.purge(|lane| lane.context == context, &Error::Closed);
            }
            Command::Release(context, route) => self.release(context, |it| it.join(route)),
            Command::Present(context, step)
                if !self.stopping && !self.closed.contains(&context) =>
            {
                self.tell_all(&Note::Present(context, step));
            }
            Command::Abort(code) if !self.stopping => {
                self.tell_all(&Note::Abort(code));
                self.end(Error::Aborted { rank: self.rank, code });
            }
            Command::Stop if !self.stopping => {
                self.stopping = true;
                self.tell_all(&Note::Goodbye);
                self.end(Error::Closed);
            }
            Command::Close(_) | Command::Present(..) | Command::Abort(_) | Command::Stop => {}
        }
    }

    /// The ranks that have said that they are in this collective step.
    pub(crate) fn present(&self, context: Context, step: u32) -> HashSet<usize> {
        let heard = self.present.get(&context).into_iter().flatten();
        heard.filter(|(_, theirs)| **theirs == step).map(|(&rank, _)| rank).collect()
    }

    /// Returns whether anything happened.
    pub(crate) fn poll(&mut self) -> bool {
        let Some(transport) = &mut self.transport else { return false };
        let mut events = std::mem::take(&mut self.events);
        transport.poll(&mut events);
        let moved = !events.is_empty();
        for event in events.drain(..) {
            match event {
                Event::Note(peer, note) => self.take_note(peer, note),
                Event::Part(peer, part) => self.take_part(peer, part),
                Event::Done(ticket) => self.finish_part(ticket),
            }
        }
        self.events = events;
        let all_gone = self.stopping && self.gone.len() == self.size && self.waiting_receives == 0;
        if all_gone && !self.is_transferring() && !self.transport().is_busy() {
            self.transport = None;
        }
        moved
    }

    fn transport(&mut self) -> &mut dyn Transport {
        self.transport.as_deref_mut().expect("nothing starts once the engine is stopping")
    }

    fn refusal(&self, lane: Lane) -> Option<Error> {
        self.ended.clone().or_else(|| self.closed.contains(&lane.context).then_some(Error::Closed))
    }

    fn send_note(&mut self, peer: usize, note: Note) {
        self.sent += 1;
        self.transport().send_note(peer, note);
    }

    /// After its goodbye a rank passes nothing on, and windows last until the group ends.
    fn release(&mut self, context: Context, change: impl FnOnce(&mut Release)) {
        if self.stopping {
            return;
        }
        let mut release = self.releases.remove(&context).unwrap_or_default();
        change(&mut release);
        if release.advance(|peer| self.send_note(peer, Note::Release(context))) {
            self.exposed.remove(&context);
        } else {
            self.releases.insert(context, release);
        }
    }

    fn tell_all(&mut self, note: &Note) {
        for peer in 0..self.size {
            self.send_note(peer, note.clone());
        }
    }

    fn send(&mut self, peer: usize, lane: Lane, source: Source, chunk: usize, done: Callback) {
        let (bytes, may_inline) = match &source {
            Source::Lent(span) => (*span, self.traits.buffers),
            Source::Owned(bytes) => {
                let span = Span { start: bytes.as_ptr().cast_mut(), len: bytes.len() };
                (span, true)
            }
        };
        if may_inline && bytes.len <= INLINE_BYTES.min(chunk) {
            let bytes = match source {
                Source::Owned(bytes) => Arc::unwrap_or_clone(bytes),
                Source::Lent(_) => {
                    // SAFETY: the memory is lent until `done` runs.
                    unsafe { std::slice::from_raw_parts(bytes.start, bytes.len) }.into()
                }
            };
            self.send_note(peer, Note::Inline(lane, bytes));
            // Without a progress thread, a note that is not followed could stay here for good.
            let ticket = self.open(Transfer::sending(1, None, done));
            if !self.transport().follow_note(ticket) {
                self.finish_part(ticket);
            }
            return;
        }
        let parts = bytes.len.div_ceil(chunk).max(1);
        let ticket = self.open(Transfer::sending(parts, Some(source), done));
        self.send_note(peer, Note::Announce { lane, parts });
        for offset in (0..parts).map(|index| index * chunk) {
            let part = bytes.part(offset, chunk.min(bytes.len - offset));
            // SAFETY: the transfer owns or has been lent the bytes until its last part is done.
            unsafe { self.transport().send_part(peer, part, ticket) };
        }
    }

    fn receive(&mut self, peer: usize, lane: Lane, receive: Receive) {
        if let Some(message) = self.take_from((peer, lane), |queues| queues.messages.pop_front()) {
            return self.deliver(peer, lane, message, receive);
        }
        let left = self.leavers.get(&lane.context).is_some_and(|ranks| ranks.contains(&peer));
        if (left || self.gone.contains(&peer)) && lane.ends_on_leaving() {
            return self.finished.push((receive.done, Err(Error::Left(peer))));
        }
        self.waiting_receives += 1;
        self.transport().expect(peer, lane);
        self.queues.entry((peer, lane)).or_default().receives.push_back(receive);
    }

    fn arrive(&mut self, peer: usize, lane: Lane, message: Message) {
        if self.refusal(lane).is_some() && lane.ends_on_leaving() {
            self.discard(message, Error::Closed, None);
        } else if let Some(receive) = self.take_from((peer, lane), |q| q.receives.pop_front()) {
            self.waiting_receives -= 1;
            self.deliver(peer, lane, message, receive);
        } else {
            self.queues.entry((peer, lane)).or_default().messages.push_back(message);
        }
    }

    fn take_from<T>(
        &mut self,
        key: (usize, Lane),
        take: fn(&mut Queues) -> Option<T>,
    ) -> Option<T> {
        let Entry::Occupied(mut entry) = self.queues.entry(key) else { return None };
        let taken = take(entry.get_mut());
        if entry.get().messages.is_empty() && entry.get().receives.is_empty() {
            entry.remove();
        }
        taken
    }

    fn deliver(&mut self, peer: usize, lane: Lane, message: Message, receive: Receive) {
        let sent = match &message {
            Message::Inline(bytes) => bytes.len(),
            Message::Parts(parts) => parts.iter().map(|part| part.len).sum(),
        };
        let Receive { into, done } = receive;
        match (message, into) {
            (message, Some(into)) if into.len != sent => {
                let error = Error::SizeMismatch { peer, tag: lane.tag, sent, expected: into.len };
                self.discard(message, error, Some(done));
            }
            (Message::Inline(bytes), None) => self.finished.push((done, Ok(bytes))),
            (Message::Inline(bytes), Some(into)) => {
                // SAFETY: the lengths are equal, and the memory is lent until `done` runs.
                unsafe { into.start.copy_from_nonoverlapping(bytes.as_ptr(), sent) };
                self.finished.push((done, Ok(Vec::new())));
            }
            (Message::Parts(parts), into) => {
                let mut owned = vec![0; if into.is_some() { 0 } else { sent }];
                let into = into.unwrap_or(Span { start: owned.as_mut_ptr(), len: sent });
                self.fetch(parts, into, Ok(owned), Vec::new(), Some(done));
            }
        }
    }

    fn discard(&mut self, message: Message, error: Error, done: Option<Callback>) {
        match message {
            Message::Inline(_) => self.finished.extend(done.map(|done| (done, Err(error)))),
            Message::Parts(parts) => {
                let mut scratch = vec![0; parts.iter().map(|part| part.len).sum()];
                let into = Span { start: scratch.as_mut_ptr(), len: scratch.len() };
                self.fetch(parts, into, Err(error), scratch, done);
            }
        }
    }

    fn fetch(
        &mut self,
        parts: Vec<Part>,
        into: Span,
        result: Result<Vec<u8>>,
        _discarded: Vec<u8>,
        done: Option<Callback>,
    ) {
        let parts_left = parts.len();
        let ticket = self.open(Transfer { parts_left, _source: None, result, _discarded, done });
        let mut offset = 0;
        for part in parts {
            let place = into.part(offset, part.len);
            offset += part.len;
            // SAFETY: the transfer owns or has been lent `into` until its last part is done.
            unsafe { self.transport().receive_part(part, place.start, ticket) };
        }
    }

    fn open(&mut self, transfer: Transfer) -> Ticket {
        self.tickets += 1;
        self.transfers.insert(self.tickets, transfer);
        self.tickets
    }

    fn finish_part(&mut self, ticket: Ticket) {
        let Entry::Occupied(mut entry) = self.transfers.entry(ticket) else {
            unreachable!("a transfer stays open until its last part is done")
        };
        entry.get_mut().parts_left -= 1;
        if entry.get().parts_left == 0 {
            let Transfer { result, done, .. } = entry.remove();
            let aborted = self.ended.clone().filter(|error| *error != Error::Closed);
            self.finished.extend(done.map(|done| (done, aborted.map_or(result, Err))));
        }
    }

    fn take_note(&mut self, peer: usize, note: Note) {
        match note {
            Note::Inline(lane, bytes) => self.arrive(peer, lane, Message::Inline(bytes)),
            Note::Announce { lane, parts } => {
                self.assemblies.insert(peer, Assembly { lane, expected: parts, parts: Vec::new() });
            }
            Note::Read { context, offset, len } => {
                let mapping = self.exposed[&context].mapping.clone();
                let start = mapping.bytes()[offset..][..len].as_ptr().cast_mut();
                let (lane, source) =
                    (Lane { context, tag: READ_TAG }, Source::Lent(Span { start, len }));
                self.send(peer, lane, source, DEFAULT_CHUNK_BYTES, Box::new(|_| drop(mapping)));
            }
            Note::Leave(context) => {
                let leavers = self.leavers.entry(context).or_default();
                leavers.insert(peer);
                if leavers.len() == self.size {
                    self.leavers.remove(&context);
                    self.closed.remove(&context);
                    self.exposed.remove(&context);
                    self.present.remove(&context);
                }
                self.give_up_on(peer, |lane| lane.context == context);
            }
            Note::Release(context) => self.release(context, |it| it.hear(peer)),
            Note::Present(context, step) => {
                self.present.entry(context).or_default().insert(peer, step);
            }
            Note::Goodbye => {
                self.gone.insert(peer);
                self.give_up_on(peer, |_| true);
            }
            Note::Abort(code) => self.end(Error::Aborted { rank: peer, code }),
        }
    }

    fn take_part(&mut self, peer: usize, part: Part) {
        let Entry::Occupied(mut entry) = self.assemblies.entry(peer) else {
            unreachable!("parts follow their announcement")
        };
        entry.get_mut().parts.push(part);
        if entry.get().parts.len() == entry.get().expected {
            let Assembly { lane, parts, .. } = entry.remove();
            self.arrive(peer, lane, Message::Parts(parts));
        }
    }

    /// Fails the receives that wait for `peer`. What it sent before it left can still be had.
    fn give_up_on(&mut self, peer: usize, covers: impl Fn(Lane) -> bool) {
        let hopeless = self.queues.extract_if(|&(from, lane), queues| {
            from == peer && covers(lane) && lane.ends_on_leaving() && queues.messages.is_empty()
        });
        for receive in hopeless.flat_map(|(_, queues)| queues.receives) {
            self.waiting_receives -= 1;
            self.finished.push((receive.done, Err(Error::Left(peer))));
        }
    }

    fn end(&mut self, error: Error) {
        let error = self.ended.get_or_insert(error).clone();
        self.purge(|_| true, &error);
    }

    fn purge(&mut self, covers: impl Fn(Lane) -> bool, error: &Error) {
        let purged: Vec<_> = self
            .queues
            .extract_if(|&(_, lane), _| covers(lane) && lane.ends_on_leaving())
            .collect();
        for (_, Queues { messages, receives }) in purged {
            self.waiting_receives -= receives.len();
            self.finished.extend(receives.into_iter().map(|r| (r.done, Err(error.clone()))));
            messages.into_iter().for_each(|message| self.discard(message, Error::Closed, None));
        }
    }
}
