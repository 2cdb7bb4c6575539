"""`scipy.integrate`."""

from partita._array.table import implements
from partita._numpy.math import trapezoid

implements("scipy.integrate.trapezoid")(trapezoid)
