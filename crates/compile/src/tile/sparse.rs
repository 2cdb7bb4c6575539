//! Where to cut a group that has the product of a sparse matrix.

use partita_base::{Outline, Region, Span, SparseFormat};

use super::stream::Tile;

/// With fewer bands for each tile, their borders are too coarse to cut at.
const BANDS_OF_TILE: usize = 4;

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
