//! Ranks as threads of one process. A part is copied once, when its receive has started.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::bell::Bell;
use crate::lock;
use crate::transport::{Event, Note, Part, Span, Ticket, Traits, Transport};

const LONGEST_DELAY_MICROS: u64 = 300;

struct Offer {
    sender: usize,
    bytes: Span,
    ticket: Ticket,
}

enum Packet {
    Note(usize, Note),
    Offer(Offer),
    Copy { offer: Offer, into: Span, ticket: Ticket },
    Done(Ticket),
}

#[derive(Default)]
struct Inbox {
    packets: Mutex<Vec<Packet>>,
    bell: Arc<Bell>,
}

/// Holds each packet back for a random time, but keeps the order of those from one sender.
struct Shuffle {
    random: fastrand::Rng,
    held: BTreeMap<(Instant, u64), Packet>,
    count: u64,
    last_due: HashMap<usize, Instant>,
}

impl Shuffle {
    fn exchange(&mut self, packets: &mut Vec<Packet>) {
        let now = Instant::now();
        for packet in packets.drain(..) {
            let mut due = now + Duration::from_micros(self.random.u64(..LONGEST_DELAY_MICROS));
            if let Packet::Note(sender, _) | Packet::Offer(Offer { sender, .. }) = packet {
                let last = self.last_due.entry(sender).or_insert(due);
                due = due.max(*last);
                *last = due;
            }
            self.count += 1;
            self.held.insert((due, self.count), packet);
        }
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            packets.push(first.remove());
        }
    }
}

pub(crate) struct Threads {
    rank: usize,
    inboxes: Arc<[Inbox]>,
    offers: HashMap<usize, Offer>,
    offers_seen: usize,
    shuffle: Option<Shuffle>,
}

impl Threads {
    pub(crate) fn group(size: usize, seed: Option<u64>) -> Vec<Threads> {
        let inboxes: Arc<[Inbox]> = (0..size).map(|_| Inbox::default()).collect();
        let mut random = seed.map(fastrand::Rng::with_seed);
        (0..size)
            .map(|rank| Threads {
                rank,
                inboxes: inboxes.clone(),
                offers: HashMap::new(),
                offers_seen: 0,
                shuffle: random.as_mut().map(|random| Shuffle {
                    random: random.fork(),
                    held: BTreeMap::new(),
                    count: 0,
                    last_due: HashMap::new(),
                }),
            })
            .collect()
    }

    pub(crate) fn bell(&self) -> Arc<Bell> {
        self.inboxes[self.rank].bell.clone()
    }

    fn post(&self, rank: usize, packet: Packet) {
        let inbox = &self.inboxes[rank];
        lock(&inbox.packets).push(packet);
        inbox.bell.ring();
    }
}

impl Transport for Threads {
    fn send_note(&mut self, peer: usize, note: Note) {
        self.post(peer, Packet::Note(self.rank, note));
    }

    fn follow_note(&mut self, _: Ticket) -> bool {
        false
    }

    unsafe fn send_part(&mut self, peer: usize, bytes: Span, ticket: Ticket) {
        self.post(peer, Packet::Offer(Offer { sender: self.rank, bytes, ticket }));
    }

    unsafe fn receive_part(&mut self, part: Part, into: *mut u8, ticket: Ticket) {
        let offer = self.offers.remove(&part.handle).expect("a part is received once");
        let into = Span { start: into, len: part.len };
        self.post(self.rank, Packet::Copy { offer, into, ticket });
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        let mut packets = std::mem::take(&mut *lock(&self.inboxes[self.rank].packets));
        if let Some(shuffle) = &mut self.shuffle {
            shuffle.exchange(&mut packets);
        }
        for packet in packets {
            events.push(match packet {
                Packet::Note(sender, note) => Event::Note(sender, note),
                Packet::Offer(offer) => {
                    self.offers_seen += 1;
                    let part = Part { len: offer.bytes.len, handle: self.offers_seen };
                    let event = Event::Part(offer.sender, part);
                    self.offers.insert(self.offers_seen, offer);
                    event
                }
                Packet::Copy { offer, into, ticket } => {
                    // SAFETY: both spans have this length and are lent until the two events
                    // below; the target is ours alone, so they do not overlap.
                    unsafe { into.start.copy_from_nonoverlapping(offer.bytes.start, into.len) };
                    self.post(offer.sender, Packet::Done(offer.ticket));
                    Event::Done(ticket)
                }
                Packet::Done(ticket) => Event::Done(ticket),
            });
        }
    }

    fn is_busy(&self) -> bool {
        self.shuffle.as_ref().is_some_and(|shuffle| !shuffle.held.is_empty())
    }

    fn traits(&self) -> Traits {
        Traits { rings: true, buffers: false }
    }
}
