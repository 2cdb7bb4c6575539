//! Tells apart integers of a narrow range, by tables with an entry for each value in it.

/// Integers of one, two, four or eight bytes. One that lies outside a table is passed over.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
    /// The bits of the value that a table starts with.
    pub least: u64,
}

/// Evaluates an expression with an iterator over the keys' places in a table.
macro_rules! with_places {
    ($keys:expr, $places:ident => $action:expr) => {
        with_places!($keys, $places => $action; 1 u8, 2 u16, 4 u32, _ u64)
    };
    ($keys:expr, $places:ident => $action:expr; $($width:tt $word:ty),*) => {
        match $keys.width {$(
            $width => {
                let least = $keys.least as $word;
                let place = |key: &_| <$word>::from_ne_bytes(*key).wrapping_sub(least) as usize;
                let $places = $keys.bytes.as_chunks().0.iter().map(place);
                $action
            }
        )*}
    };
}

impl Keys<'_> {
    /// Adds one to the entry of each key.
    pub fn count(self, table: &mut [i64]) {
        with_places!(self, places => for place in places {
            table.get_mut(place).into_iter().for_each(|count| *count += 1);
        })
    }

    /// Sets the entry of each key to its first position, counted from `start`.
    pub fn find_first(self, start: i64, table: &mut [i64]) {
        with_places!(self, places => for (at, place) in places.enumerate().rev() {
            table.get_mut(place).into_iter().for_each(|first| *first = start + at as i64);
        })
    }

    /// Gives the entry of each key.
    pub fn look_up(self, table: &[i64], found: &mut [i64]) {
        with_places!(self, places => for (found, place) in found.iter_mut().zip(places) {
            *found = table.get(place).copied().unwrap_or(0);
        })
    }
}
