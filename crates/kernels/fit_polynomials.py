"""Prints src/map/maths/polynomials.rs. Needs mpmath; run rustfmt on the result."""

import mpmath as mp

mp.mp.dps = 80

HALF_LN_2 = mp.log(2) / 2 * 1.001
LOG_SQUARE = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001


def log_series(z):
    s = mp.sqrt(z)
    return (2 * mp.atanh(s) / s - 2) / z


# Name, meaning, function, interval, and the number of terms for f32 and for f64.
FITS = [
    (
        "EXP",
        "`(exp(r) - 1 - r) / r²` for `|r| <= ln(2) / 2`",
        lambda r: mp.hyp1f1(1, 3, r) / 2,
        (-HALF_LN_2, HALF_LN_2),
        (5, 10),
    ),
    (
        "LOG",
        "`(2 atanh(s) - 2s) / s³` in `s²`, for `|s| <= 3 - 2√2`",
        log_series,
        (0, LOG_SQUARE),
        (3, 7),
    ),
]


def fit(function, interval, terms, bits):
    """Interpolates at Chebyshev nodes, which is close to the best polynomial."""
    coefficients = mp.chebyfit(function, interval, terms)
    with mp.workprec(bits):
        return ", ".join(repr(float(+c)) for c in coefficients)


def main():
    print("//! Polynomial approximations, as `fit_polynomials.py` prints them.\n")
    print("use super::Polynomial;")
    for name, meaning, function, interval, (single, double) in FITS:
        print(f"\n/// {meaning}.\npub const {name}: Polynomial = Polynomial {{")
        print(f"    single: &[{fit(function, interval, single, 24)}],")
        print(f"    double: &[{fit(function, interval, double, 53)}],\n}};")


if __name__ == "__main__":
    main()
