//! The header of a `.npy` file, in versions 1 to 3 of the format.

use std::io::Read;

use partita_base::{ArrayType, DType, Kind, Shape};

use super::FileProblem;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The header of a plain array with NumPy's most axes is far shorter.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_AXES: usize = 64;
const DATA_ALIGNMENT: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub ty: ArrayType,
    pub fortran_order: bool,
    /// Whether the bytes of each number are in the other order than this machine's.
    pub swapped: bool,
    /// Where the elements begin.
    pub bytes: u64,
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, FileProblem> {
    Err(FileProblem::Format(reason.into()))
}

/// The next `count` bytes, or as many as there are.
fn take(file: &mut impl Read, count: usize) -> Result<Vec<u8>, FileProblem> {
    let mut bytes = Vec::with_capacity(count);
    file.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn take_all(file: &mut impl Read, count: usize) -> Result<Vec<u8>, FileProblem> {
    let bytes = take(file, count)?;
    if bytes.len() < count { refuse("the file is truncated inside its header") } else { Ok(bytes) }
}

pub(super) fn read(mut file: impl Read) -> Result<Header, FileProblem> {
    match &take(&mut file, MAGIC.len())?[..] {
        MAGIC => {}
        [] => return refuse("the file is empty"),
        [b'P', b'K', ..] => {
            return refuse("this is an .npz archive; save each of its arrays as an .npy file");
        }
        start if MAGIC.starts_with(start) => return refuse("the file is truncated"),
        _ => return refuse("this is not an .npy file"),
    }
    let length_bytes = match take_all(&mut file, 2)?[..] {
        [1, 0] => 2,
        [2 | 3, 0] => 4,
        ref other => {
            return refuse(format!("version {}.{} of .npy is not known", other[0], other[1]));
        }
    };
    let length = take_all(&mut file, length_bytes)?;
    let length = length.iter().rev().fold(0, |high, &low| high << 8 | usize::from(low));
    if length > MAX_TEXT_BYTES {
        return refuse(format!("a header of {length} bytes is too long"));
    }
    let text = take_all(&mut file, length)?;
    let text = String::from_utf8_lossy(&text);
    let Some((descr, fortran_order, shape)) = Parser(&text).fields() else {
        return refuse(match text.contains('[') {
            true => "the file holds records; save each field as an array of its own",
            false => "the header is damaged",
        });
    };
    let (dtype, swapped) = element_type(descr)?;
    let size = shape.iter().try_fold(dtype.size(), |size, &len| size.checked_mul(len.max(1)));
    if shape.len() > MAX_AXES || size.is_none_or(|size| size > isize::MAX as usize) {
        return refuse(format!("the shape {shape:?} is too large"));
    }
    let bytes = (MAGIC.len() + 2 + length_bytes + length) as u64;
    Ok(Header { ty: ArrayType { dtype, shape }, fortran_order, swapped, bytes })
}

/// The header of a file that holds `ty` in C order and in this machine's byte order.
pub(super) fn write(ty: &ArrayType) -> Vec<u8> {
    let order = match ty.dtype.size() {
        1 => '|',
        _ if cfg!(target_endian = "big") => '>',
        _ => '<',
    };
    let lengths: Vec<_> = ty.shape.iter().map(ToString::to_string).collect();
    let comma = if lengths.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({}{comma}), }}",
        code(ty.dtype),
        lengths.join(", ")
    );
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - before;
    let text = format!("{text:<0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}

fn code(dtype: DType) -> String {
    let letter = match dtype.kind() {
        Kind::Bool => 'b',
        Kind::Unsigned => 'u',
        Kind::Signed => 'i',
        Kind::Float => 'f',
        Kind::Complex => 'c',
    };
    format!("{letter}{}", dtype.size())
}

/// The type that `descr` names, and whether its bytes are swapped.
fn element_type(descr: &str) -> Result<(DType, bool), FileProblem> {
    let name = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let foreign = if cfg!(target_endian = "big") { '<' } else { '>' };
    match DType::ALL.into_iter().find(|&dtype| code(dtype) == name || dtype.name() == descr) {
        Some(dtype) => Ok((dtype, descr.starts_with(foreign))),
        None if name.starts_with('O') => refuse("the file holds Python objects, not numbers"),
        None => refuse(format!(
            "the file holds elements of type '{descr}', but Partita computes only with bools, \
             integers, and floats and complex numbers in single or double precision"
        )),
    }
}

/// The unread part of a header's text, which is a Python dictionary.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn fields(&mut self) -> Option<(&'a str, bool, Shape)> {
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        self.list("{", "}", |this| {
            let key = this.string()?;
            this.skip(":")?;
            match key {
                "descr" => descr = Some(this.string()?),
                "fortran_order" => fortran_order = Some(this.boolean()?),
                "shape" => shape = Some(this.shape()?),
                _ => return None,
            }
            Some(())
        })?;
        self.0.trim().is_empty().then_some((descr?, fortran_order?, shape?))
    }

    fn skip(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn list(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.skip(open)?;
        while self.skip(close).is_none() {
            item(self)?;
            if self.skip(",").is_none() {
                return self.skip(close);
            }
        }
        Some(())
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.skip(quote).is_some())?;
        let (inside, rest) = self.0.split_once(quote)?;
        self.0 = rest;
        Some(inside)
    }

    fn boolean(&mut self) -> Option<bool> {
        self.skip("True").map(|()| true).or_else(|| self.skip("False").map(|()| false))
    }

    fn shape(&mut self) -> Option<Shape> {
        let mut shape = Shape::new();
        self.list("(", ")", |this| {
            let text = this.0.trim_start();
            let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            // Python 2 marked long integers.
            this.0 = rest.strip_prefix('L').unwrap_or(rest);
            shape.push(digits.parse().ok()?);
            Some(())
        })?;
        Some(shape)
    }
}
