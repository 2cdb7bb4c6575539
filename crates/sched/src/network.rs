//! Transfer times between sites.

/// A transfer between two sites takes `latency + size / bandwidth`. Within one it is free.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    sites: usize,
    latency: Vec<f64>,
    bandwidth: Vec<f64>,
}

impl Network {
    /// `link(from, to)` gives the latency and the bandwidth between two different sites. An
    /// infinite latency means that there is no link.
    pub fn from_fn(sites: usize, mut link: impl FnMut(usize, usize) -> (f64, f64)) -> Network {
        let pairs = (0..sites).flat_map(|from| (0..sites).map(move |to| (from, to)));
        let (latency, bandwidth) =
            pairs.map(|(a, b)| if a == b { (0.0, f64::INFINITY) } else { link(a, b) }).unzip();
        Network { sites, latency, bandwidth }
    }

    /// The same link between every two sites.
    pub fn uniform(sites: usize, latency: f64, bandwidth: f64) -> Network {
        Network::from_fn(sites, |_, _| (latency, bandwidth))
    }

    /// Links that take no time.
    pub fn free(sites: usize) -> Network {
        Network::uniform(sites, 0.0, f64::INFINITY)
    }

    /// How many sites it joins.
    pub fn site_count(&self) -> usize {
        self.sites
    }

    /// The latency and the bandwidth.
    pub fn link(&self, from: usize, to: usize) -> (f64, f64) {
        let index = from * self.sites + to;
        (self.latency[index], self.bandwidth[index])
    }

    /// How long a value of `size` takes from one site to another.
    #[inline]
    pub fn seconds(&self, size: f64, from: usize, to: usize) -> f64 {
        let index = from * self.sites + to;
        self.latency[index] + size / self.bandwidth[index]
    }

    /// Raises each site's `ready` time to when data that leaves `from` at `sent` arrives there.
    pub(crate) fn deliver(&self, size: f64, from: usize, sent: f64, ready: &mut [f64]) {
        let row = from * self.sites..(from + 1) * self.sites;
        let links = self.latency[row.clone()].iter().zip(&self.bandwidth[row]);
        for (ready, (latency, bandwidth)) in ready.iter_mut().zip(links) {
            *ready = ready.max(sent + (latency + size / bandwidth));
        }
    }

    /// Every ordered pair of different sites.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let sites = self.sites;
        (0..sites).flat_map(move |a| (0..sites).filter(move |&b| a != b).map(move |b| (a, b)))
    }

    /// A link no slower than any of these.
    pub(crate) fn best_link(&self) -> (f64, f64) {
        let links = self.pairs().map(|(from, to)| self.link(from, to));
        links.fold((f64::INFINITY, f64::MIN_POSITIVE), |a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The mean latency and seconds per unit of size, over linked pairs of different machines.
    pub(crate) fn mean_link(&self, machines_at: &[usize]) -> (f64, f64) {
        let mut pairs: f64 = machines_at.iter().map(|&n| (n * n.saturating_sub(1)) as f64).sum();
        let (mut latencies, mut rates) = (0.0, 0.0);
        for (from, to) in self.pairs() {
            let (latency, bandwidth) = self.link(from, to);
            if latency.is_finite() {
                let weight = (machines_at[from] * machines_at[to]) as f64;
                pairs += weight;
                latencies += weight * latency;
                rates += weight / bandwidth;
            }
        }
        (latencies / pairs.max(1.0), rates / pairs.max(1.0))
    }
}
