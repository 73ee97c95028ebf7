/** Formats numbers and lengths of time for display. time.ts formats points in time. */

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export function count(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

export function plural(value: number, noun: string, nouns = `${noun}s`): string {
  return `${count(value)} ${value === 1 ? noun : nouns}`;
}

/** Formats a number to `digits` significant digits, without ever rounding its whole part. */
export function figure(value: number, digits = 4): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "–" : value > 0 ? "∞" : "-∞";
  if (value !== 0 && (Math.abs(value) < 1e-6 || Math.abs(value) >= 1e15))
    return value.toExponential(digits - 1);
  if (Math.abs(value) >= 10 ** (digits - 1)) return count(value);
  return (value + 0).toLocaleString("en-US", { maximumSignificantDigits: digits });
}

/** Formats an interval with its ends rounded outward, so that it still contains the true value. */
export function interval(low: number, high: number, digits = 6): string {
  const end = (value: number, outward: -1 | 1) => {
    const near = Number(value.toPrecision(digits));
    const unit = 10 ** (Math.floor(Math.log10(Math.abs(value))) - digits + 1);
    return figure((near - value) * outward < 0 ? near + outward * unit : near, digits);
  };
  return `[${end(low, -1)}, ${end(high, 1)}]`;
}

/** Formats a size in powers of 1000, as carriers bill. */
export function bytes(value: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${figure(value, 3)} ${units[unit] ?? ""}`;
}

export function duration(milliseconds: number): string {
  if (milliseconds >= 2 * DAY) return `${figure(milliseconds / DAY, 2)} d`;
  if (milliseconds >= HOUR) return `${figure(milliseconds / HOUR, 2)} h`;
  if (milliseconds >= MINUTE) return `${figure(milliseconds / MINUTE, 2)} min`;
  if (milliseconds >= SECOND) return `${figure(milliseconds / SECOND, 2)} s`;
  return `${figure(milliseconds, 2)} ms`;
}

export function ago(time: number, now: number): string {
  return now - time < SECOND ? "just now" : `${duration(Math.floor((now - time) / SECOND) * SECOND)} ago`;
}
