"""NumPy's older names for functions that the Array API has renamed."""

from secant.ops import bitwise, elementwise, manipulation

absolute = elementwise.abs
arccos = elementwise.acos
arccosh = elementwise.acosh
arcsin = elementwise.asin
arcsinh = elementwise.asinh
arctan = elementwise.atan
arctan2 = elementwise.atan2
arctanh = elementwise.atanh
bitwise_not = invert = bitwise.bitwise_invert
concatenate = manipulation.concat
conjugate = elementwise.conj
left_shift = bitwise.bitwise_left_shift
mod = elementwise.remainder
power = elementwise.pow
right_shift = bitwise.bitwise_right_shift
rint = elementwise.round
true_divide = elementwise.divide
