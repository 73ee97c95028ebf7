/** Converts the relay's flat arrays, with five numbers for each mark (from, to, low, high, value), for the chart. */

import type { Mark } from "../shared/chart/model";
import { figure } from "../shared/format";

export function marksOf(numbers: Float64Array): Mark[] {
  return Array.from({ length: numbers.length / 5 }, (_, index) => {
    const [from = 0, to = 0, low = 0, high = 0, value = 0] = numbers.subarray(index * 5, index * 5 + 5);
    return { from, to, low, high, value, joined: false };
  });
}

/** Returns dots for raw readings. Those in one column of the chart are drawn as their minimum and maximum. */
export function dotsOf(numbers: Float64Array): Mark[] {
  return marksOf(numbers).flatMap((mark) => {
    if (mark.low === mark.high) return mark;
    const text = `${figure(mark.low, 6)} to ${figure(mark.high, 6)}`;
    return [mark.low, mark.high].map((value) => ({ ...mark, value, text }));
  });
}
