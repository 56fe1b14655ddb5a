// A scale has `ticks`, `at(value)`, which gives a position between `from` and `to`, and the
// inverse, `value(position)`.

/** Round ticks, at least `finest` apart. The range grows to the next ones, unless `tight`. */
export function linearScale(low, high, [from, to], { count, finest = 0, tight = false }) {
  const rough = Math.max((high - low || 1) / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const keep = tight && high > low;
  const first = keep ? Math.ceil(low / gap) : Math.floor(low / gap);
  const last = keep ? Math.floor(high / gap) : Math.max(Math.ceil(high / gap), first + 1);
  const [start, end] = keep ? [low, high] : [first * gap, last * gap];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, i) => (first + i) * gap),
    at: (value) => from + ((value - start) / (end - start)) * (to - from),
    value: (position) => start + ((position - from) / (to - from)) * (end - start),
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
    value: (position) => ticks[0] * Math.exp(((position - from) / (to - from)) * span),
  };
}
