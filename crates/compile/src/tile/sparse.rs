//! Where to cut a group that has the product of a sparse matrix.

use partita_base::{Outline, Region, Span, SparseFormat};
use partita_plan::Owner;

use super::stream::Tile;

/// With fewer bands for each tile, their borders are too coarse to cut at.
const BANDS_OF_TILE: usize = 4;

/// The parts of a tile that are tried for its border, the thinnest first.
const BORDERS: [usize; 3] = [64, 16, 4];

/// The most tiles that repay what they read in vain: each goes through every band of columns or of
/// coordinates that may reach its rows.
pub(super) fn most_tiles(outline: &Outline) -> usize {
    match outline.format {
        SparseFormat::Rows | SparseFormat::Diagonals => usize::MAX,
        SparseFormat::Columns | SparseFormat::Coordinates => {
            let reached: usize = outline.bands.iter().map(|band| band.rows.len()).sum();
            1 << (outline.rows / (2 * reached / outline.bands.len())).max(2).ilog2()
        }
    }
}

/// Moves the cuts along the matrix's rows, so that a tile's share of the rows becomes its share of
/// the entries. Those are spread evenly, so a rank then finds nearly all of its own at home.
pub(super) fn share_by_entries(outline: &Outline, domain: &Region, tiles: &mut Vec<Tile>) {
    let (bands, all) = (&outline.bands, Span::new(0, outline.rows));
    let is_fine =
        outline.format == SparseFormat::Rows && bands.len() >= BANDS_OF_TILE * tiles.len();
    let Some(axis) = domain.iter().position(|&span| span == all).filter(|_| is_fine) else {
        return;
    };
    let entries = bands[bands.len() - 1].entries.end;
    let moved = |row: usize| {
        let entry = (row as u128 * entries as u128 / all.end as u128) as usize;
        let before = bands.partition_point(|it| it.entries.start.midpoint(it.entries.end) < entry);
        bands.get(before).filter(|_| row < all.end).map_or(all.end, |band| band.rows.start)
    };
    tiles.retain_mut(|Tile { region, .. }| {
        region[axis] = Span::new(moved(region[axis].start), moved(region[axis].end));
        !region.is_empty()
    });
}

/// Makes a task of the rows that need another rank's part of an array. A task that reaches beyond
/// its rank's piece gets a copy of all that it reads, and must wait for the message.
pub(super) fn split_borders(
    outline: &Outline,
    domain: &Region,
    tiles: &mut Vec<Tile>,
    ranks: usize,
) {
    let all = Span::new(0, outline.rows);
    let Some(axis) = domain.iter().position(|&span| span == all) else { return };
    for tile in std::mem::take(tiles) {
        let (rows, Owner { part, parts }) = (tile.region[axis], tile.owner);
        let is_elsewhere =
            |part| part < parts && Owner { part, parts }.among(ranks) != tile.owner.among(ranks);
        let thicknesses = BORDERS.map(|share| rows.len() / share).into_iter();
        let reaches = |inside| outline.reach(inside).zip(outline.reach(rows));
        let start = thicknesses.clone().map(|it| rows.start + it).find(|&start| {
            is_elsewhere(part.wrapping_sub(1))
                && reaches(Span::new(start, rows.end)).is_some_and(|(inside, all)| {
                    inside.columns.start >= rows.start && inside.entries.start > all.entries.start
                })
        });
        let end = thicknesses.map(|it| rows.end - it).find(|&end| {
            is_elsewhere(part + 1)
                && reaches(Span::new(rows.start, end)).is_some_and(|(inside, all)| {
                    inside.columns.end <= rows.end && inside.entries.end < all.entries.end
                })
        });
        let cuts: Vec<_> =
            [Some(rows.start), start, end, Some(rows.end)].into_iter().flatten().collect();
        tiles.extend(cuts.windows(2).map(|pair| Tile {
            region: tile.region.with(axis, Span::new(pair[0], pair[1])),
            block: tile.block.clone(),
            ..tile
        }));
    }
}
