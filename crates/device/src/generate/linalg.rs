//! Matrix products and triangular solves.

use partita_base::{BinaryFn, Func, ReduceOp, Triangle, UnaryFn};

use super::functions::c_type;
use super::source::opening;
use super::{Listed, Recipe, View, apply, binary, formula};
use crate::DeviceError;
use crate::compiler::{Command, Factor};

/// The library gives each tile of a result one work-group, so a result that is this narrow or has
/// this few elements would leave a device idle. It is computed as a reduction instead.
const NARROW: usize = 4;
const FEW_RESULTS: usize = 1024;
/// Triangles up to this side are solved by substitution.
const SUBSTITUTED: usize = 32;
/// A broadcast factor takes no memory, but is still cut into pieces that each take a command.
const MOST_ELEMENTS: usize = 1 << 48;

impl Recipe<'_> {
    /// Bounds the commands for a product or a solve, which grow with its operands.
    pub(super) fn check_sizes(&self, operands: &[View]) -> Listed {
        let elements = |view: &View| view.shape.iter().fold(1, |n, &len| len.saturating_mul(n));
        if operands.iter().any(|view| elements(view) > MOST_ELEMENTS) {
            return Err(self.compiler.unsupported("a factor of more than 2^48 elements".into()));
        }
        let bytes = operands.last().map_or(0, |result| elements(result) * result.dtype.size());
        let info = self.compiler.device.info();
        let memory = info.capabilities.memory;
        if bytes > memory {
            let action = format!("a result takes {bytes} bytes, and it offers {memory}");
            return Err(DeviceError::OutOfMemory { device: info.to_string(), action });
        }
        Ok(())
    }

    /// `c += ±a @ b`.
    pub(super) fn add_product(
        &mut self,
        operands: [&View; 3],
        negate: bool,
        lower: bool,
    ) -> Listed {
        let [a, b, c] = operands;
        let ([m, n], [_, k]) = (c.sides(), a.sides());
        if a.shape.contains(&0) || m.min(n) <= NARROW || m * n <= FEW_RESULTS {
            return self.reduce_product(operands, negate);
        }
        if c.shape.len() > 2 {
            return (0..c.shape[0]).try_for_each(|at| {
                self.add_product([&a.at(at), &b.at(at), &c.at(at)], negate, lower)
            });
        }
        let held = self.held;
        if held / c.dtype.size() + m * k + k * n + m * n > self.compiler.library_reach / 2 {
            return self.add_halves(operands, negate, lower);
        }
        let [(a, _), (b, _), (result, packed)] =
            [self.factor(a)?, self.factor(b)?, self.factor(c)?];
        self.prepared.commands.push(Command::Multiply {
            dtype: c.dtype,
            sides: [m, n, k],
            scale: if negate { -1.0 } else { 1.0 },
            factors: [a, b, result],
            lower_only: lower,
        });
        if let Some(packed) = packed {
            self.copy(&packed, c, None)?;
        }
        self.held = held;
        Ok(())
    }

    /// Cuts the longest side of a product that the library could not index once it has padded it.
    fn add_halves(&mut self, [a, b, c]: [&View; 3], negate: bool, lower: bool) -> Listed {
        let ([m, n], [_, k]) = (c.sides(), a.sides());
        let longest = m.max(n).max(k);
        [0..longest / 2, longest / 2..longest].into_iter().try_for_each(|half| {
            let cut = |view: &View, axis| view.sliced(axis, half.clone());
            if longest == k {
                self.add_product([&cut(a, 1), &cut(b, 0), c], negate, lower)
            } else if longest == m {
                self.add_product([&cut(a, 0), b, &cut(c, 0)], negate, false)
            } else {
                self.add_product([a, &cut(b, 1), &cut(c, 1)], negate, false)
            }
        })
    }

    fn reduce_product(&mut self, [a, b, c]: [&View; 3], negate: bool) -> Listed {
        let ([m, n], [_, k], batch) = (c.sides(), a.sides(), c.shape.len() - 2);
        let negation = negate.then(|| apply(Func::Unary(UnaryFn::Neg), &[2]));
        let ops = [binary(BinaryFn::Mul, 0, 1)].into_iter().chain(negation);
        let views =
            [a.repeated(batch + 1, n), b.transposed().repeated(batch, m), c.repeated(batch + 2, k)];
        self.map(&formula(&[c.dtype; 2], ops, Some(ReduceOp::Sum)), &views)
    }

    /// The matrix as the library takes it, and the copy that had to be made for that, if any.
    fn factor(&mut self, matrix: &View) -> Result<(Factor, Option<View>), DeviceError> {
        let ([rows, columns], place) = (matrix.sides(), matrix.place);
        let in_reach =
            self.compiler.memory_bytes / matrix.dtype.size() <= self.compiler.library_reach;
        let (pitch, transposed) = match matrix.strides[..] {
            [pitch, 1] if in_reach && pitch >= columns as isize => (pitch as usize, false),
            [1, pitch] if in_reach && pitch >= rows as isize => (pitch as usize, true),
            _ => {
                let packed = self.temporary(matrix.dtype, &matrix.shape);
                self.copy(matrix, &packed, None)?;
                let factor = Factor { place: packed.place, pitch: columns, transposed: false };
                return Ok((factor, Some(packed)));
            }
        };
        Ok((Factor { place, pitch, transposed }, None))
    }

    /// Halves the triangle until it is small, which leaves nearly all the work to products.
    pub(super) fn solve(&mut self, a: &View, b: &View, triangle: Triangle, unit: bool) -> Listed {
        let (rows, [n, _]) = (b.shape.len() - 2, b.sides());
        if b.shape.contains(&0) {
            return Ok(());
        }
        if n <= SUBSTITUTED {
            return match triangle {
                Triangle::Lower => self.substitute(a, b, unit),
                Triangle::Upper => {
                    self.substitute(&a.flipped(rows).flipped(rows + 1), &b.flipped(rows), unit)
                }
            };
        }
        let half = (n / 2).next_multiple_of(SUBSTITUTED);
        let (first, second) = match triangle {
            Triangle::Lower => (&(0..half), &(half..n)),
            Triangle::Upper => (&(half..n), &(0..half)),
        };
        let block = |i: &std::ops::Range<usize>, j: &std::ops::Range<usize>| {
            a.sliced(rows, i.clone()).sliced(rows + 1, j.clone())
        };
        let [solved, rest] = [first, second].map(|range| b.sliced(rows, range.clone()));
        self.solve(&block(first, first), &solved, triangle, unit)?;
        self.add_product([&block(second, first), &solved, &rest], true, false)?;
        self.solve(&block(second, second), &rest, triangle, unit)
    }

    /// Forward substitution, with one work-item for each column of each `b`.
    fn substitute(&mut self, a: &View, b: &View, unit_diagonal: bool) -> Listed {
        let (batch, [n, columns]) = (b.shape.len() - 2, b.sides());
        let items = b.shape.iter().product::<usize>() / n;
        let source = opening(&[b.dtype], 2)
            + &format!("typedef {} T; T x[{SUBSTITUTED}];\n", c_type(b.dtype))
            + include_str!("substitute.cl")
            + "}\n";
        let mut table = [items, n, columns, batch, unit_diagonal.into()].map(|x| x as i64).to_vec();
        table.extend([a, b].iter().flat_map(|view| &view.strides[batch..]).map(|&x| x as i64));
        for axis in 0..batch {
            table.extend([b.shape[axis] as i64, a.strides[axis] as i64, b.strides[axis] as i64]);
        }
        let (program, table) =
            (self.compiler.device.compile(&source)?, self.compiler.table(table)?);
        let (places, groups) = (vec![a.place, b.place], [items.div_ceil(program.group_size), 1]);
        self.prepared.commands.push(Command::Launch { program, table, places, groups });
        Ok(())
    }
}
