//! Finding out that every rank has dropped a window: a barrier in which nobody waits.
//!
//! It follows the route of the collective steps, so it is over no later than the next of those.

use std::sync::Arc;

use crate::routes::Route;

#[derive(Default)]
pub(crate) struct Release {
    /// Present once this rank has dropped the window.
    route: Option<Arc<Route>>,
    heard: Vec<usize>,
    /// How many partners have been told.
    told: usize,
}

impl Release {
    pub(crate) fn join(&mut self, route: Arc<Route>) {
        self.route = Some(route);
    }

    pub(crate) fn hear(&mut self, peer: usize) {
        self.heard.push(peer);
    }

    /// Tells the ranks whose turn has come, and says whether all have dropped the window.
    pub(crate) fn advance(&mut self, mut tell: impl FnMut(usize)) -> bool {
        let Some(Route { children, partners }) = self.route.as_deref() else { return false };
        let has_heard = |peers: &[usize]| peers.iter().all(|peer| self.heard.contains(peer));
        while has_heard(children) && has_heard(&partners[..self.told]) {
            let Some(&partner) = partners.get(self.told) else {
                children.iter().copied().for_each(tell);
                return true;
            };
            tell(partner);
            self.told += 1;
        }
        false
    }
}
