"""64-bit integers as pairs of words, since few adapters have their own. `x` is the low word and `y` the high one."""

import re

_SOURCE = """
fn long_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let low = a.x + b.x;
  return vec2(low, a.y + b.y + u32(low < a.x));
}

fn long_subtract(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn long_negate(a: vec2<u32>) -> vec2<u32> {
  return long_subtract(vec2(0u), a);
}

fn long_negate_if(a: vec2<u32>, wanted: bool) -> vec2<u32> {
  return select(a, long_negate(a), wanted);
}

fn long_is_negative(a: vec2<u32>) -> bool {
  return a.y >= 0x80000000u;
}

fn long_abs(a: vec2<u32>) -> vec2<u32> {
  return long_negate_if(a, long_is_negative(a));
}

fn long_multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let p = vec2(a.x & 0xffffu, a.x >> 16u);
  let q = vec2(b.x & 0xffffu, b.x >> 16u);
  let middle = p.y * q.x + ((p.x * q.x) >> 16u);
  let carried = p.y * q.y + (middle >> 16u) + ((p.x * q.y + (middle & 0xffffu)) >> 16u);
  return vec2(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

fn long_less(a: vec2<u32>, b: vec2<u32>) -> bool {
  return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn long_less_signed(a: vec2<u32>, b: vec2<u32>) -> bool {
  return long_less(a ^ vec2(0u, 0x80000000u), b ^ vec2(0u, 0x80000000u));
}

fn long_shift_left(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
  let n = count.x & 31u;
  return select(vec2(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n))), vec2(0u, a.x << n), count.x >= 32u);
}

fn long_shift_right(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
  let n = count.x & 31u;
  return select(vec2((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n), vec2(a.y >> n, 0u), count.x >= 32u);
}

fn long_shift_right_signed(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
  let sign = vec2(0u - (a.y >> 31u));
  return long_shift_right(a ^ sign, count) ^ sign;
}

fn long_divide(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if ((a.y | b.y) == 0u) {
    return vec2(a.x / b.x, 0u);
  }
  var rest = a;
  var quotient = vec2(0u);
  for (var place = 63u; place < 64u; place--) {
    let fits = !long_less(long_shift_right(rest, vec2(place)), b);
    rest = select(rest, long_subtract(rest, long_shift_left(b, vec2(place))), fits);
    quotient |= long_shift_left(vec2(u32(fits), 0u), vec2(place));
  }
  return quotient;
}

fn long_divide_signed(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return long_negate_if(long_divide(long_abs(a), long_abs(b)), long_is_negative(a ^ b));
}

fn long_to_float(a: vec2<u32>) -> f32 {
  // The top 32 bits, with a 1 in the last if any below it are set, round as the whole number would.
  let dropped = 32u - countLeadingZeros(a.y);
  let top = long_shift_right(a, vec2(dropped));
  let is_cut = any(long_shift_left(top, vec2(dropped)) != a);
  return f32(top.x | u32(is_cut)) * bitcast<f32>((127u + dropped) << 23u);
}

fn long_to_float_signed(a: vec2<u32>) -> f32 {
  return bitcast<f32>(bitcast<u32>(long_to_float(long_abs(a))) | (a.y & 0x80000000u));
}

fn long_from_float(x: f32) -> vec2<u32> {
  let bits = bitcast<u32>(x);
  let exponent = (bits >> 23u) & 0xffu;
  let highest = vec2(0u, (bits << 8u) | 0x80000000u);
  let size = select(long_shift_right(highest, vec2(190u - exponent)), vec2(0u), exponent < 127u);
  return long_negate_if(size, bits >= 0x80000000u);
}
"""

_NAME = re.compile(r"\blong_\w+")
_FUNCTIONS = {_NAME.findall(text)[0]: text.strip() for text in _SOURCE.split("\n\n")}


def needed_by(code: str) -> list[str]:
    """The functions that the code calls, directly or not."""
    names = set(_NAME.findall(code))
    for name, text in reversed(_FUNCTIONS.items()):  # each calls only earlier ones
        names.update(_NAME.findall(text) if name in names else ())
    return [text for name, text in _FUNCTIONS.items() if name in names]
