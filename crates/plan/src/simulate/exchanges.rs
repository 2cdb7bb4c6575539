//! Prices an exchange by what it puts on each port, since its messages are too many to play.

use partita_base::Region;
use rustc_hash::FxHashMap;

use super::Costs;
use super::links::Links;
use crate::Exchange;

/// What the thread that drives a rank's messages spends on a send and a receive.
const PAIR_SECONDS: f64 = 2e-6;

/// When the blocks have all arrived if the last member starts `now`, and how many elements have travelled.
pub(super) fn carry(
    exchange: &Exchange,
    costs: &dyn Costs,
    links: &mut Links,
    now: f64,
) -> (f64, usize) {
    let ranks: Vec<usize> = exchange.team.ranks().collect();
    let lengths = |place: usize| [&exchange.given, &exchange.taken].map(|it| it.spans[place].len());
    // For each host, two of its members, and the lengths that all of them give and take.
    let mut hosts = FxHashMap::<usize, ([usize; 2], [usize; 2])>::default();
    for (place, &rank) in ranks.iter().enumerate() {
        let (ends, sums) = hosts.entry(links.host(rank)).or_insert(([rank; 2], [0; 2]));
        (ends[1], *sums) = (rank, [0, 1].map(|side| sums[side] + lengths(place)[side]));
    }
    let [all_given, all_taken] = [exchange.given.length, exchange.taken.length];
    let unit = Region::whole(&[exchange.unit()]);
    let (mut arrival, mut units) = (now, 0);
    for (place, &rank) in ranks.iter().enumerate() {
        let ([given, taken], (ends, [near_given, near_taken])) =
            (lengths(place), hosts[&links.host(rank)]);
        units += given * (all_taken - taken);
        let time_to = |other: usize| costs.transfer(exchange.staging, &unit, rank, other);
        let far = [ranks[0], ranks[ranks.len() / 2], ranks[ranks.len() - 1]].into_iter();
        let far = far.filter(|&other| links.host(other) != links.host(rank)).map(time_to);
        let far = far.max_by(|a, b| a.occupancy.total_cmp(&b.occupancy));
        let near = ends.into_iter().find(|&other| other != rank).map(time_to);
        let loads = [
            (far, links.host(rank), [all_taken - near_taken, all_given - near_given]),
            (near, rank, [near_taken - taken, near_given - given]),
        ];
        for (time, port, [takers, givers]) in loads {
            let Some(time) = time else { continue };
            let seconds = [given * takers, taken * givers].map(|it| it as f64 * time.occupancy);
            arrival = arrival.max(links.load(port, seconds, now) + time.latency);
        }
    }
    (arrival.max(now + ranks.len() as f64 * PAIR_SECONDS), units * exchange.unit())
}
