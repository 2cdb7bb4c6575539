//! Solves with a triangular factor that lies on several ranks, none of which holds all of it.
//!
//! Few right-hand sides pass from panel to panel. Many are shared out by columns, and the panels pass them.

use partita_base::{IndexMap, Kernel, Region, Span, Triangle};
use partita_ir::{Linalg, Node, Op};
use partita_plan::Owner;

use super::builder::{Body, Builder, array_view};
use super::factor::SUBTRACT_PRODUCT;
use super::panels::{FEWEST_ROWS, Panels, STRIP, panel_width};
use super::rounds::tile;
use super::stages::resolve;
use super::{Analysed, Tiling, grid};

/// A smaller factor costs less to fetch.
const SMALLEST_SOLVED: usize = 1024;
/// Each share of the right-hand sides is sent every panel, which fewer cannot repay.
const FEWEST_SIDES: usize = 64;
const MOST_SHARES: usize = 128;
const MOST_STEPS: usize = 64;

/// Appends the tasks of `node` and gives true, if it is such a solve.
pub(super) fn solve<'a>(
    program: &'a Analysed,
    builder: &mut Builder<'a>,
    node: &'a Node,
    tiling: &Tiling,
) -> bool {
    let sweeps = match node.op {
        Op::Linalg(Linalg::LuSolve) => vec![(Triangle::Lower, true), (Triangle::Upper, false)],
        Op::Linalg(Linalg::TriangularSolve { triangle, unit_diagonal }) => {
            vec![(triangle, unit_diagonal)]
        }
        _ => return false,
    };
    let graph = &program.graph;
    let &[order, sides @ (1..)] = graph.shape(node.result()) else { return false };
    if !tiling.is_wide || order < SMALLEST_SOLVED {
        return false;
    }
    let (factor, view) = resolve(graph, node.args[0], IndexMap::identity(&[order, order]));
    let (factor, mut x, all) =
        (builder.array(factor), builder.array(node.result()), Span::new(0, order));
    let window =
        |rows, columns| view.compose(&IndexMap::window(&Region::from_iter([rows, columns])));
    let (are_many, mut width) = (sides * tiling.ranks.min(8) > order, panel_width(order, tiling));
    let mut shares = vec![Span::new(0, sides)];
    if are_many {
        width = order.div_ceil(MOST_STEPS).next_multiple_of(width);
        let count = (sides / FEWEST_SIDES).clamp(1, tiling.ranks.min(MOST_SHARES));
        shares = grid::parts(shares[0], sides.div_ceil(count));
    }
    let keeper = |part: usize| Owner { part, parts: shares.len() };
    let mut this = Panels::new(builder, node, (order, width), tiling);
    if are_many {
        let share = |(at, &sides)| (Region::from_iter([all, sides]), keeper(at));
        x = this.copy_of(x, shares.iter().enumerate().map(share));
        this.builder.assign(node.result(), x);
    }
    let push = |this: &mut Panels, body: Body, [share, panel]: [usize; 2]| {
        let owner = if are_many { keeper(share) } else { this.owner(panel) };
        this.builder.push(body, &this.label, owner);
    };
    if let [_, pivots, _] = node.args[..] {
        let pivots = this.builder.array(pivots);
        for (share, &sides) in shares.iter().enumerate() {
            let (mut body, (swap, operands)) =
                (Body::default(), this.swap([x, pivots], all, sides));
            this.shared(&mut body, (sides, STRIP), &|sides| {
                vec![(swap.clone(), vec![operands[0].clone(), tile(x, all, sides)])]
            });
            push(&mut this, body, [share, 0]);
        }
    }
    for (triangle, unit_diagonal) in sweeps {
        let mut panels: Vec<_> = this.spans.iter().copied().enumerate().collect();
        if triangle == Triangle::Upper {
            panels.reverse();
        }
        let solve = Kernel::TriangularSolve { triangle, unit_diagonal };
        let rest = |panel: Span| match triangle {
            Triangle::Lower => Span::new(panel.end, order),
            Triangle::Upper => Span::new(0, panel.start),
        };
        // The sweeps meet on the diagonal, so a rank would keep each panel of the first for the second.
        let mut factor = factor;
        if are_many && this.builder.ty(factor).shape.len() == 2 {
            let needed = |&(k, panel): &(usize, Span)| {
                let [own, rest] = [panel, rest(panel)];
                let rows = Span::new(own.start.min(rest.start), own.end.max(rest.end));
                Some((window(rows, panel).footprint()?, this.owner(k)))
            };
            let needed: Vec<_> = panels.iter().filter_map(needed).collect();
            factor = this.copy_of(factor, needed);
        }
        let part = |rows, columns| array_view(factor, window(rows, columns));
        for (k, panel) in panels {
            for (share, &sides) in shares.iter().enumerate() {
                let mut body = Body::default();
                this.shared(&mut body, (sides, STRIP), &|sides| {
                    vec![(solve.clone(), vec![part(panel, panel), tile(x, panel, sides)])]
                });
                this.shared(&mut body, (rest(panel), FEWEST_ROWS), &|rows| {
                    let [known, unknown] = [panel, rows].map(|it| tile(x, it, sides));
                    vec![(SUBTRACT_PRODUCT, vec![part(rows, panel), known, unknown])]
                });
                push(&mut this, body, [share, k]);
            }
        }
    }
    true
}
