//! Rates and times, as people type them.

/// A kind of figure that has a unit.
#[derive(Clone, Copy)]
pub(super) enum Quantity {
    Time,
    Bandwidth,
    Flops,
    Operations,
}

impl Quantity {
    /// The figure in seconds, or in bytes or operations per second.
    pub(crate) fn parse(self, text: &str) -> Option<f64> {
        let text = text.trim();
        let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '/');
        let value = number.trim().parse::<f64>().ok().zip(self.scale(&text[number.len()..]));
        let allowed = if matches!(self, Quantity::Time) { 0.0..=1e9 } else { 1.0..=1e24 };
        let value = value.map(|(number, scale)| number * scale);
        value.filter(|value| allowed.contains(value))
    }

    pub(crate) fn wanted(self) -> &'static str {
        match self {
            Quantity::Time => r#"a time such as "2 us" or "0.5 ms""#,
            Quantity::Bandwidth => r#"a rate such as "10 Gbit/s" or "12.5 GB/s""#,
            Quantity::Flops => r#"a rate such as "45 GFLOP/s""#,
            Quantity::Operations => r#"a rate such as "12 Gop/s""#,
        }
    }

    pub(crate) fn show(self, value: f64) -> String {
        let (scale, unit) = match self {
            Quantity::Time => (1e-6, "us"),
            Quantity::Bandwidth => (1e9, "GB/s"),
            Quantity::Flops => (1e9, "GFLOP/s"),
            Quantity::Operations => (1e9, "Gop/s"),
        };
        let rounded: f64 = format!("{:.3e}", value / scale).parse().expect("a float was printed");
        format!("{rounded} {unit}")
    }

    fn scale(self, unit: &str) -> Option<f64> {
        let lower = unit.to_lowercase();
        let prefixed = |endings: &[&str]| {
            endings.iter().find_map(|ending| multiple(lower.strip_suffix(ending)?))
        };
        match self {
            Quantity::Time => match lower.strip_suffix("sec").or(lower.strip_suffix('s'))? {
                "" => Some(1.0),
                "m" => Some(1e-3),
                "u" | "µ" | "μ" => Some(1e-6),
                "n" => Some(1e-9),
                _ => None,
            },
            // Only its case tells a bit's symbol from a byte's, so "gb/s" could be either.
            Quantity::Bandwidth if unit.ends_with("B/s") => prefixed(&["b/s"]),
            Quantity::Bandwidth if unit.ends_with("Bps") => prefixed(&["bps"]),
            Quantity::Bandwidth if unit.starts_with(['g', 'm', 't']) && unit.ends_with("b/s") => {
                None
            }
            Quantity::Bandwidth => prefixed(&["bit/s", "bits/s", "bit", "b/s", "bps"])
                .map(|bits| bits / 8.0)
                .or_else(|| prefixed(&["byte/s", "bytes/s"])),
            Quantity::Flops => prefixed(&["flop/s", "flops"]),
            Quantity::Operations => prefixed(&["op/s", "ops/s", "ops"]),
        }
    }
}

fn multiple(prefix: &str) -> Option<f64> {
    let (letter, base) = prefix.strip_suffix('i').map_or((prefix, 1000_f64), |rest| (rest, 1024.0));
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == letter)?;
    Some(base.powi(power as i32))
}
