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

/** Ticks at 1, 2 and 5 times the powers of ten, or at fewer. Zero lies at the lower end. */
export function logScale(low, high, [from, to], { count }) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.floor(Math.log10(high)) + 1];
  const stride = Math.ceil((last - first) / count);
  const factors = high / low < 30 ? [1, 2, 5] : [1];
  const round = [];
  for (let exponent = first; exponent < last + stride; exponent += stride) {
    round.push(...factors.map((factor) => factor * 10 ** exponent));
  }
  const lowest = Math.max(round.findLastIndex((tick) => tick <= low), 0);
  const ticks = round.slice(lowest, round.findIndex((tick) => tick > high) + 1);
  const span = Math.log(ticks.at(-1) / ticks[0]);
  return {
    ticks,
    at: (value) => from + (Math.log(Math.max(value / ticks[0], 1)) / span) * (to - from),
  };
}
