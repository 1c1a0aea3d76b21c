// The ranges and ticks of a chart's axes.

/** From the least to the greatest of `values`, with a margin. `axis.from` pins the start. */
export function extent(axis, values) {
  const [forth, back] = axis.log ? [Math.log, Math.exp] : [Number, Number];
  const places = values.map(forth);
  const low = axis.from ?? places.reduce((least, place) => Math.min(least, place));
  const high = places.reduce((most, place) => Math.max(most, place));
  const span = Math.max(high - low, axis.log ? 0.2 : Math.abs(high) * 0.1) || 1;
  const margin = (axis.margin ?? 0.06) * span + (span - (high - low)) / 2;
  return axis.from == null ? [back(low - margin), back(high + margin)] : [low, high + margin];
}

const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

function evenTicks(axis, low, high, most) {
  const least = Math.max((high - low) / most, axis.whole ? 1 : 0);
  const decade = 10 ** Math.floor(Math.log10(least));
  const clockStep = axis.clock && least > 10 && CLOCK_STEPS.find((each) => each >= least);
  const step = clockStep || [1, 2, 5, 10].find((each) => each * decade >= least) * decade;
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** Round values from `low` to `high`, about `most` at the most. */
export function ticks(axis, low, high, most) {
  if (!axis.log || high / low < 4) return evenTicks(axis, low, high, most);
  const first = Math.floor(Math.log10(low));
  const decades = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, index) => 10 ** (first + index));
  const sets = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]].map((leads) =>
    decades.flatMap((decade) => leads.map((lead) => lead * decade)).filter((tick) => low <= tick && tick <= high),
  );
  const stride = Math.ceil(sets.at(-1).length / most);
  return sets.find((set) => set.length <= most) ?? sets.at(-1).filter((_, index) => index % stride === 0);
}
