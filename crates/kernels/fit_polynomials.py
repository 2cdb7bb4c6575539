"""Prints src/map/maths/polynomials.rs. Needs mpmath; run rustfmt on the result."""

import mpmath as mp

mp.mp.dps = 80

HALF_LN_2 = mp.log(2) / 2 * 1.001
LOG_SQUARE = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001
OCTANT_SQUARE = (mp.pi / 4 * 1.01) ** 2


def odd_series(function):
    """`(function(x) - x) / x³` as a function of `x²`."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def erfc_series(centre, largest):
    """The function and interval for one format: each has its own change of variable."""

    def series(q):
        x = centre * (1 + q) / (1 - q)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1

    return series, (-1, (largest - centre) / (largest + centre))


def both(function, interval, single, double):
    return (function, interval, single), (function, interval, double)


# A name, a meaning, then the function, interval and number of terms for f32 and for f64.
FITS = [
    (
        "EXP",
        "`(exp(r) - 1 - r) / r²` for `|r| <= ln(2) / 2`",
        both(lambda r: mp.hyp1f1(1, 3, r) / 2, (-HALF_LN_2, HALF_LN_2), 5, 10),
    ),
    (
        "EXP_FINE",
        "As [`EXP`], with one more term",
        both(lambda r: mp.hyp1f1(1, 3, r) / 2, (-HALF_LN_2, HALF_LN_2), 6, 11),
    ),
    (
        "LOG",
        "`(2 atanh(s) - 2s) / s³` in `s²`, for `|s| <= 3 - 2√2`",
        both(lambda z: 2 * odd_series(mp.atanh)(z), (0, LOG_SQUARE), 3, 7),
    ),
    (
        "LOG_FINE",
        "`(2 atanh(s) - 2s - 2s³/3) / s⁵` in `s²`, for `|s| <= 3 - 2√2`",
        both(lambda z: 2 * (odd_series(mp.atanh)(z) - mp.mpf(1) / 3) / z, (0, LOG_SQUARE), 4, 8),
    ),
    (
        "SINH",
        "`(sinh(x) - x) / x³` in `x²`, for `|x| <= 1`",
        both(odd_series(mp.sinh), (0, 1), 4, 7),
    ),
    (
        "SIN",
        "`(sin(r) - r) / r³` in `r²`, for `|r| <= π/4`",
        both(odd_series(mp.sin), (0, OCTANT_SQUARE), 3, 6),
    ),
    (
        "COS",
        "`(cos(r) - 1 + r²/2) / r⁴` in `r²`, for `|r| <= π/4`",
        both(lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, (0, OCTANT_SQUARE), 3, 6),
    ),
    (
        "ASIN",
        "`(asin(x) - x) / x³` in `x²`, for `|x| <= 1/2`",
        both(odd_series(mp.asin), (0, 0.25), 6, 13),
    ),
    (
        "ATAN",
        "`(atan(x) - x) / x³` in `x²`, for `|x| <= 1/2`",
        both(odd_series(mp.atan), (0, 0.25), 6, 13),
    ),
    (
        "ERF",
        "`erf(x) / x - 1` in `x²`, for `|x| <= 1`",
        both(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 7, 13),
    ),
    (
        "ERFC",
        "`(1 + 2x) exp(x²) erfc(x) - 1` in `(x - c) / (x + c)`, where `c` is 2 or 4",
        ((*erfc_series(2, 10.25), 11), (*erfc_series(4, 27.5), 23)),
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
    for name, meaning, (single, double) in FITS:
        print(f"\n/// {meaning}.\npub const {name}: Polynomial = Polynomial {{")
        print(f"    single: &[{fit(*single, 24)}],")
        print(f"    double: &[{fit(*double, 53)}],\n}};")


if __name__ == "__main__":
    main()
