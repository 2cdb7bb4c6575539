//! The messages between master and workers, received in the background and in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use partita_cluster::Interrupt;
use partita_cluster::lock;
use partita_cluster::watch;
use partita_comm::Communicator;
use partita_error::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

const TAG: u32 = 0;

/// Bytes that are sent from where they lie.
pub type Attachment = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Encoded values. Their large arrays go beside the body, so that nothing copies them.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct Parcel<A = Attachment> {
    pub body: Vec<u8>,
    pub attachments: Vec<A>,
}

/// A parcel that has arrived.
pub type Delivery = Parcel<Vec<u8>>;

impl Parcel {
    pub(super) fn empty() -> Parcel {
        Parcel { body: Vec::new(), attachments: Vec::new() }
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let attachments = self.attachments.iter().map(|attachment| (**attachment).as_ref());
        [&self.body[..]].into_iter().chain(attachments)
    }
}

pub(super) struct Letter<H> {
    pub header: H,
    pub parcel: Delivery,
}

struct Inbox<H> {
    /// An error is the last thing that comes from its sender.
    letters: VecDeque<(usize, Result<Letter<H>, partita_comm::Error>)>,
    sending: usize,
}

/// Takes letters with headers of type `H` from some peers, until it is dropped.
pub(super) struct Post<H> {
    comm: Communicator,
    inbox: Arc<Mutex<Inbox<H>>>,
}

impl<H: DeserializeOwned + Send + 'static> Post<H> {
    pub(crate) fn open(comm: Communicator, peers: impl Iterator<Item = usize>) -> Self {
        let inbox = Arc::new(Mutex::new(Inbox { letters: VecDeque::new(), sending: 0 }));
        for peer in peers {
            Listener { comm: comm.clone(), inbox: inbox.clone(), peer }.listen(None);
        }
        Post { comm, inbox }
    }

    /// A send fails only if the peer is gone, which its listener reports.
    pub(crate) fn send(&self, peer: usize, header: &impl Serialize, parcel: Parcel) -> Result<()> {
        let mut first = postcard::to_stdvec(&(header, parcel.attachments.len()))?;
        first.extend_from_slice(&parcel.body);
        let done = || {
            let inbox = self.inbox.clone();
            lock(&inbox).sending += 1;
            move |_| lock(&inbox).sending -= 1
        };
        self.comm.send_bytes(peer, TAG, first, done());
        for attachment in parcel.attachments {
            self.comm.send_held(peer, TAG, attachment, done());
        }
        if !self.comm.has_progress_thread() {
            self.comm.progress()?;
        }
        Ok(())
    }

    /// Waits until the memory of every attachment is free to change.
    pub(crate) fn flush(&self, interrupted: Interrupt) -> Result<()> {
        Ok(self.comm.wait_until(|| lock(&self.inbox).sending == 0, &watch(interrupted))?)
    }

    pub(crate) fn receive(
        &self,
        interrupted: Interrupt,
    ) -> Result<(usize, Result<Letter<H>, partita_comm::Error>)> {
        let mut next = None;
        let ready = || {
            next = lock(&self.inbox).letters.pop_front();
            next.is_some()
        };
        self.comm.wait_until(ready, &watch(interrupted))?;
        Ok(next.expect("the wait ended with a letter"))
    }
}

impl<H> Drop for Post<H> {
    fn drop(&mut self) {
        self.comm.close();
        // Without a progress thread, this is what tells the peers.
        let _ = self.comm.progress();
    }
}

struct Listener<H> {
    comm: Communicator,
    inbox: Arc<Mutex<Inbox<H>>>,
    peer: usize,
}

impl<H: DeserializeOwned + Send + 'static> Listener<H> {
    /// `begun` is a letter whose attachments are still coming, and how many it has in all.
    fn listen(self, begun: Option<(Letter<H>, usize)>) {
        self.comm.clone().recv_bytes(self.peer, TAG, move |bytes| {
            match bytes.and_then(|bytes| extend(begun, bytes)) {
                Ok((letter, count)) if letter.parcel.attachments.len() < count => {
                    self.listen(Some((letter, count)));
                }
                Ok((letter, _)) => {
                    lock(&self.inbox).letters.push_back((self.peer, Ok(letter)));
                    self.listen(None);
                }
                Err(error) => lock(&self.inbox).letters.push_back((self.peer, Err(error))),
            }
        });
    }
}

fn extend<H: DeserializeOwned>(
    begun: Option<(Letter<H>, usize)>,
    mut bytes: Vec<u8>,
) -> partita_comm::Result<(Letter<H>, usize)> {
    if let Some((mut letter, count)) = begun {
        letter.parcel.attachments.push(bytes);
        return Ok((letter, count));
    }
    let ((header, count), body) = postcard::take_from_bytes(&bytes).map_err(|error| {
        partita_comm::Error::Invalid(partita_error::Error::from(error).to_string())
    })?;
    bytes.drain(..bytes.len() - body.len());
    Ok((Letter { header, parcel: Parcel { body: bytes, attachments: Vec::new() } }, count))
}
