/** Formats an aggregate's answer and true value. Bounds are rounded outward, so they still contain the true value. */

import type { Aggregate, Digits } from "./relay/module";

export interface Shown {
  /** Absent if the answer is exact. */
  interval?: string;
  value: string;
  truth: string;
  /** Where the true value lies in the interval, from 0 at the low end to 1 at the high end. */
  place?: number;
}

const NONE = "–";
const EXACT = new Intl.NumberFormat("en-US", {
  maximumSignificantDigits: 7,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});

export function show({ answer, truth }: Aggregate): Shown {
  if (!answer || (answer.low !== null && answer.low === answer.high)) {
    return {
      value: answer ? EXACT.format(answer.value) : NONE,
      truth: truth === null ? NONE : EXACT.format(truth),
    };
  }
  const { low, high } = answer;
  const width = Number(high ?? Infinity) - Number(low ?? -Infinity);
  const whole = [low, high, truth].every((number) => Number.isInteger(Number(number)));
  const digits = whole ? 0 : Number.isFinite(width) ? 2 - Math.floor(Math.log10(width)) : 3;
  const places = Math.max(0, Math.min(20, digits));
  const rounded = (number: Digits, roundingMode: "floor" | "ceil" | "halfExpand" = "halfExpand") =>
    new Intl.NumberFormat("en-US", {
      minimumFractionDigits: places,
      maximumFractionDigits: places,
      roundingMode,
      signDisplay: "negative",
    }).format(number);
  const place = (Number(truth ?? NaN) - Number(low ?? NaN)) / width;
  return {
    interval: `${low === null ? "-∞" : rounded(low, "floor")} to ${high === null ? "∞" : rounded(high, "ceil")}`,
    value: rounded(answer.value),
    truth: truth === null ? NONE : rounded(truth),
    place: Number.isFinite(place + width) ? place : undefined,
  };
}
