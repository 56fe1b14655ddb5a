// A scale has `ticks`, and `at(value)`, which gives a position between `from` and `to`.

/** Round ticks that enclose low and high, at least `finest` apart. */
export function linearScale(low, high, [from, to], { count, finest = 0 }) {
  const rough = Math.max((high - low || 1) / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / gap);
  const gaps = Math.max(Math.ceil(high / gap) - first, 1);
  return {
    ticks: Array.from({ length: gaps + 1 }, (_, i) => (first + i) * gap),
    at: (value) => from + ((value / gap - first) / gaps) * (to - from),
  };
}

/** Ticks at powers of ten. What is not positive lies at the lower end. */
export function logScale(low, high, range, { count }) {
  const exponents = linearScale(Math.log10(low), Math.log10(high), range, { count, finest: 1 });
  const ticks = exponents.ticks.map((exponent) => 10 ** exponent);
  return { ticks, at: (value) => exponents.at(Math.log10(Math.max(value, ticks[0]))) };
}
