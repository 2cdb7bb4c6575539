//! Rows of bytes, which the kernels move without looking at them.

/// Gapless rows of `width` bytes that start `stride` bytes apart, which is no less.
#[derive(Clone, Copy)]
pub struct Rows<B> {
    /// From the start of the first row to the end of the last.
    pub bytes: B,
    pub stride: usize,
    pub width: usize,
}

impl<'a> Rows<&'a [u8]> {
    pub(crate) fn skip(self, rows: usize) -> Rows<&'a [u8]> {
        Rows { bytes: &self.bytes[rows * self.stride..], ..self }
    }
}

/// Evaluates an expression with a usual width as a constant, so that a row's copy is no call.
macro_rules! with_width {
    ($width:ident => $action:expr) => {
        with_width!($width => $action; 1 2 4 8 12 16 24 32)
    };
    ($width:ident => $action:expr; $($usual:literal)*) => {
        match $width {
            $($usual => {
                let $width: usize = $usual;
                $action
            })*
            _ => $action,
        }
    };
}
pub(crate) use with_width;
