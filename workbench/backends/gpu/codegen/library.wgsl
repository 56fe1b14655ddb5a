// Functions that every shader may call.
//
// WGSL leaves NaN, infinity and the edges of each domain to the driver, and asks little precision
// of log, sin and tanh. So these look at the bits, and bring their own series.

fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return float_of(0x7f800000u); }
fn nan() -> f32 { return float_of(0x7fc00000u); }
fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn is_nan(x: f32) -> bool { return magnitude(x) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude(x) < 0x7f800000u; }
fn ordered(a: f32, b: f32) -> bool { return max(magnitude(a), magnitude(b)) <= 0x7f800000u; }
fn has_sign(x: f32) -> bool { return bitcast<i32>(x) < 0; }

fn copysign(x: f32, s: f32) -> f32 {
    return float_of(magnitude(x) | (bitcast<u32>(s) & 0x80000000u));
}

fn maximum(a: f32, b: f32) -> f32 { return select(nan(), max(a, b), ordered(a, b)); }
fn minimum(a: f32, b: f32) -> f32 { return select(nan(), min(a, b), ordered(a, b)); }
fn square_root(x: f32) -> f32 { return select(sqrt(x), nan(), x < 0.0); }

fn exponential(x: f32) -> f32 {
    // The built-in loses a bit of precision with each doubling of its argument.
    let bounded = clamp(x, -104.0, 89.0);
    let n = round(bounded * 1.442695041);
    // ln 2 in two parts. The second is multiplied as an integer, or drivers would join them again.
    let rest = fma(n, -0.693359375, bounded) + f32(i32(n) * 2121944) * 1e-10;
    let half = i32(n) >> 1u;
    let first = float_of(u32(half + 127) << 23u);
    let second = float_of(u32(i32(n) - half + 127) << 23u);
    let y = select(exp(rest) * first * second, infinity(), x > 88.72283);
    return select(select(y, 0.0, x < -103.0), x, is_nan(x));
}

fn expm1(x: f32) -> f32 {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x / 40320.0)));
    let series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * tail));
    return select(exponential(x) - 1.0, series, magnitude(x) < bitcast<u32>(0.5f));
}

// log((1 + s) / (1 - s)), for a small s.
fn log_ratio(s: f32) -> f32 {
    let q = s * s;
    return 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q / 9.0))));
}

fn logarithm(x: f32) -> f32 {
    // x = 2^n * m, with m near 1. The bits of a denormal are its value times 2^149.
    let is_denormal = magnitude(x) < 0x800000u;
    let bits = bitcast<i32>(select(x, f32(magnitude(x)), is_denormal));
    let n = (bits - 0x3f3504f3) >> 23u;
    let m = bitcast<f32>(bits - (n << 23u));
    var y = fma(f32(n - select(0, 149, is_denormal)), 0.6931471806, log_ratio((m - 1.0) / (m + 1.0)));
    y = select(select(x, y, is_finite(x)), nan(), has_sign(x));
    return select(y, -infinity(), magnitude(x) == 0u);
}

fn log1p(x: f32) -> f32 {
    return select(logarithm(1.0 + x), log_ratio(x / (2.0 + x)), magnitude(x) < bitcast<u32>(0.3f));
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let t = expm1(-2.0 * abs(x));
    return copysign(t / (t + 2.0), x);
}

fn sigmoid(x: f32) -> f32 {
    let small = exponential(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn softplus(x: f32) -> f32 { return maximum(x, 0.0) + log1p(exponential(-abs(x))); }

fn erf(x: f32) -> f32 {
    let q = x * x;
    let tail = 1.0 / 216.0 - q * (1.0 / 1320.0 - q / 9360.0);
    let series = 1.128379167 * x * (1.0 - q * (1.0 / 3.0 - q * (0.1 - q * (1.0 / 42.0 - q * tail))));
    // Formula 7.1.26 of Abramowitz and Stegun, whose error is small only beside a large result.
    let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
    let high = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    let far = 1.0 - t * (0.254829592 + t * (-0.284496736 + t * high)) * exponential(-q);
    return select(copysign(far, x), series, magnitude(x) < bitcast<u32>(0.6f));
}

fn power(a: f32, b: f32) -> f32 {
    let is_whole = floor(b) == b;
    let is_odd = is_whole && is_finite(b) && floor(0.5 * b) != 0.5 * b;
    var y = select(exponential(b * logarithm(abs(a))), 1.0, abs(a) == 1.0 && !is_nan(b));
    if (is_whole && b > 0.0 && b <= 64.0) {  // by squaring, which is exact where it can be
        y = 1.0;
        var square = abs(a);
        for (var rest = u32(b); rest > 0u; rest >>= 1u) {
            y *= select(1.0, square, (rest & 1u) == 1u);
            square *= square;
        }
    }
    y = select(y, -y, is_odd && has_sign(a));
    y = select(y, nan(), a < 0.0 && is_finite(a) && !is_whole);
    return select(y, 1.0, magnitude(b) == 0u || bitcast<u32>(a) == 0x3f800000u);
}

// The sine, some quarter turns ahead. The angle is reduced in integers, so any size will do.
fn wave(x: f32, ahead: u32) -> f32 {
    var angle = abs(x);
    var quarter = 0u;
    if (angle > 0.78) {
        var inverse_tau = array(
            0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u
        );
        let first_bit = (magnitude(x) >> 23u) - 118u;
        let word = first_bit >> 5u;
        let shift = first_bit & 31u;
        let high = vec2u(inverse_tau[word + 1u], inverse_tau[word]) << vec2u(shift);
        let low = vec2u(inverse_tau[word + 2u], inverse_tau[word + 1u]) >> vec2u(1u);
        let mantissa = vec2u((magnitude(x) & 0x7fffffu) | 0x800000u, 0u);
        let turns = long_multiply(high | (low >> vec2u(31u - shift)), mantissa);
        quarter = (turns.y + 0x20000000u) >> 30u;
        angle = long_to_float(vec2u(turns.x, turns.y - (quarter << 30u))) * 3.406121580e-19;
    }
    let q = angle * angle;
    let sine = angle * (1.0 - q * (1.0 / 6.0 - q * (1.0 / 120.0 - q * (1.0 / 5040.0 - q / 362880.0))));
    let cosine = 1.0 - q * (0.5 - q * (1.0 / 24.0 - q * (1.0 / 720.0 - q / 40320.0)));
    quarter += ahead;
    let y = select(sine, cosine, (quarter & 1u) == 1u);
    return select(nan(), select(y, -y, (quarter & 2u) == 2u), is_finite(x));
}

fn sine(x: f32) -> f32 {
    let y = wave(x, 0u);
    return select(y, -y, has_sign(x));
}

fn scramble(x: i32) -> i32 {
    var bits = bitcast<u32>(x);
    bits = (bits ^ (bits >> 16u)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13u)) * 0xc2b2ae35u;
    return bitcast<i32>(bits ^ (bits >> 16u));
}

fn floored_remainder(a: i32, b: i32) -> i32 {
    let rest = select(a - b * (a / b), 0, b == 0);
    return rest + select(0, b, rest != 0 && (rest < 0) != (b < 0));
}

// 16-bit floats. How pack2x16float rounds is up to the driver.

fn from_float16(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = float_of((size << 13u) + select(112u << 23u, 224u << 23u, size >= 0x7c00u));
    return copysign(select(normal, f32(size) * 0x1p-24f, size < 0x400u), float_of(bits << 16u));
}

fn to_float16(x: f32) -> u32 {
    let size = magnitude(x);
    let normal = (size - (112u << 23u) + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
    let bits = select(min(normal, 0x7c00u), u32(round(abs(x) * 0x1p24f)), size < (113u << 23u));
    return select(bits, 0x7e00u, is_nan(x)) | select(0u, 0x8000u, has_sign(x));
}

fn from_bfloat16(bits: u32) -> f32 { return float_of(bits << 16u); }

fn to_bfloat16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

// int64, which few adapters offer, as its low and its high word.

fn long_of(x: i32) -> vec2u { return bitcast<vec2u>(vec2i(x, x >> 31u)); }
fn is_negative(a: vec2u) -> bool { return a.y >= 0x80000000u; }
fn long_add(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }
fn long_subtract(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }
fn long_negative(a: vec2u) -> vec2u { return long_subtract(vec2u(), a); }
fn long_absolute(a: vec2u) -> vec2u { return select(a, long_negative(a), is_negative(a)); }

fn long_less(a: vec2u, b: vec2u) -> bool {
    return select(bitcast<i32>(a.y) < bitcast<i32>(b.y), a.x < b.x, a.y == b.y);
}

fn long_multiply(a: vec2u, b: vec2u) -> vec2u {
    let low = vec2u(a.x, b.x) & vec2u(0xffffu);
    let high = vec2u(a.x, b.x) >> vec2u(16u);
    let first = high.x * low.y + ((low.x * low.y) >> 16u);
    let second = low.x * high.y + (first & 0xffffu);
    let carry = high.x * high.y + (first >> 16u) + (second >> 16u);
    return vec2u(a.x * b.x, carry + a.x * b.y + a.y * b.x);
}

// Towards zero. Division by zero gives zero, as in NumPy.
fn long_divide(a: vec2u, b: vec2u) -> vec2u {
    var quotient = long_absolute(a);
    let divisor = long_absolute(b);
    if (quotient.y == 0u && divisor.y == 0u) {
        quotient.x /= divisor.x;
    } else {
        var rest = vec2u();
        for (var bit = 0; bit < 64; bit++) {
            rest = (rest << vec2u(1u)) | (vec2u(quotient.y, rest.x) >> vec2u(31u));
            quotient = (quotient << vec2u(1u)) | vec2u(0u, quotient.x >> 31u);
            if (select(rest.y > divisor.y, rest.x >= divisor.x, rest.y == divisor.y)) {
                rest = long_subtract(rest, divisor);
                quotient.x |= 1u;
            }
        }
    }
    let with_sign = select(quotient, long_negative(quotient), is_negative(a) != is_negative(b));
    return select(with_sign, vec2u(), all(b == vec2u()));
}

fn long_remainder(a: vec2u, b: vec2u, floored: bool) -> vec2u {
    let rest = select(long_subtract(a, long_multiply(b, long_divide(a, b))), vec2u(), all(b == vec2u()));
    let crosses = floored && any(rest != vec2u()) && is_negative(rest) != is_negative(b);
    return select(rest, long_add(rest, b), crosses);
}

fn long_to_float(a: vec2u) -> f32 {
    let size = long_absolute(a);
    var y = f32(size.x);
    if (size.y != 0u) {  // the lowest bit stands for all that are dropped, so it rounds only once
        let spare = countLeadingZeros(size.y);
        let top = (size.y << spare) | (size.x >> 1u >> (31u - spare)) | u32((size.x << spare) != 0u);
        y = f32(top) * float_of((159u - spare) << 23u);
    }
    return select(y, -y, is_negative(a));
}

fn float_to_long(x: f32) -> vec2u {
    let high = floor(abs(x) * 0x1p-32f);
    let size = vec2u(u32(abs(x) - high * 0x1p32f), u32(high));
    let fits = magnitude(x) < bitcast<u32>(0x1p63f);
    return select(vec2u(0u, 0x80000000u), select(size, long_negative(size), has_sign(x)), fits);
}

// An int64 that is greatest for the first of the greatest floats. NaN beats all, as in NumPy.
fn rank_of(x: f32, index: i32) -> vec2u {
    let size = i32(magnitude(x));
    let order = select(select(size, -size, has_sign(x)), 0x7fffffff, is_nan(x));
    return vec2u(~u32(index), bitcast<u32>(order));
}
