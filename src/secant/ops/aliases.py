"""NumPy's older names for functions that the Array API has renamed."""

from secant.ops import elementwise, logic, manipulation, reductions

absolute = elementwise.abs
amax = reductions.max
amin = reductions.min
arccos = elementwise.acos
arccosh = elementwise.acosh
arcsin = elementwise.asin
arcsinh = elementwise.asinh
arctan = elementwise.atan
arctan2 = elementwise.atan2
arctanh = elementwise.atanh
bitwise_not = invert = logic.bitwise_invert
concatenate = manipulation.concat
conjugate = elementwise.conj
left_shift = logic.bitwise_left_shift
mod = elementwise.remainder
power = elementwise.pow
right_shift = logic.bitwise_right_shift
rint = elementwise.round
true_divide = elementwise.divide
