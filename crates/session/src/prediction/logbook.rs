//! What has been timed on this kind of processor, kept on disk for a day.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use partita_cache::Cache;
use partita_cluster::lock;
use partita_compile::BUILD;

use crate::planned::digest;

/// A figure from a moment when the machine was busy must not last.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MOST_FIGURES: usize = 10_000;

/// Each with the time at which it was taken.
type Figures = BTreeMap<u128, (f64, SystemTime)>;

/// A process keeps to its figures, so that it gives one answer for one plan.
static KNOWN: Mutex<Figures> = Mutex::new(Figures::new());

/// While it is open no other process times anything: they would slow each other, and disagree.
pub(super) struct Logbook {
    stored: Figures,
    cache: Option<(Cache, u128)>,
    has_news: bool,
    _turn: Option<File>,
}

impl Logbook {
    pub(super) fn open() -> Logbook {
        let cache = Cache::named("speeds").map(|cache| (cache, digest((BUILD, processor()))));
        let _turn = cache.as_ref().and_then(|(cache, _)| cache.turn());
        let bytes = cache.as_ref().and_then(|(cache, key)| cache.read(*key)).unwrap_or_default();
        let mut stored: Figures = postcard::from_bytes(&bytes).unwrap_or_default();
        stored.retain(|_, (_, taken)| taken.elapsed().unwrap_or_default() < LIFETIME);
        Logbook { stored, cache, has_news: false, _turn }
    }

    pub(super) fn figure(
        &mut self,
        key: u128,
        measure: impl FnOnce() -> Option<f64>,
    ) -> Option<f64> {
        let known = lock(&KNOWN).get(&key).copied();
        let entry = match known.or(self.stored.get(&key).copied()) {
            Some(entry) => entry,
            None => {
                let entry = (measure().filter(|it| it.is_normal())?, SystemTime::now());
                if self.stored.len() >= MOST_FIGURES {
                    self.stored.clear();
                }
                self.stored.insert(key, entry);
                self.has_news = true;
                entry
            }
        };
        Some(lock(&KNOWN).entry(key).or_insert(entry).0)
    }

    pub(super) fn close(self) {
        let news = self.cache.filter(|_| self.has_news);
        if let Some(((cache, key), bytes)) = news.zip(postcard::to_stdvec(&self.stored).ok()) {
            cache.write(key, &bytes);
        }
    }
}

/// Hosts that share a home folder may differ.
fn processor() -> Vec<String> {
    let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let names = ["model", "cache size", "cpu cores", "CPU implementer", "CPU part"];
    let first = text.lines().take_while(|line| !line.is_empty());
    first.filter(|line| names.iter().any(|it| line.starts_with(it))).map(String::from).collect()
}
