/** Finds the pauses between a series' readings, and how long each may be without being a gap. */

/** Some readings of a series over a range of time: a stored item, or a time bucket. */
export interface Piece {
  from: number;
  to: number;
  readings: number;
}

/** The time between two pieces. The first pause has no start, and the last no end. */
export interface Pause {
  from: number;
  to: number;
  /** A longer pause is a gap. It is `undefined` if too few readings are at hand to tell. */
  limit: number | undefined;
}

/** How many steps between readings, on each side of a pause, give the usual spacing there. */
const NEIGHBOURS = 3;
const SPACINGS_IN_A_GAP = 3;

function median(steps: number[]): number {
  return steps.toSorted((a, b) => a - b)[(steps.length - 1) >> 1] ?? 0;
}

/** Returns enough of the steps within a piece to stand for all of them. A bucket of one reading is one step. */
function stepsWithin({ from, to, readings }: Piece): number[] {
  const steps = Math.max(1, readings - 1);
  return to > from ? Array<number>(Math.min(steps, NEIGHBOURS)).fill((to - from) / steps) : [];
}

/**
 * Returns the pause before each piece, and then the one after the last. `pieces` are in order of their start.
 * Without the policy's `maxGap`, a limit comes from the slower of a pause's two sides. A sensor that changes its
 * rate therefore has no gap, and the result does not depend on how much else is in view.
 */
export function pausesOf(pieces: readonly Piece[], maxGap: number | null): Pause[] {
  const steps: number[] = [];
  const places: { from: number; to: number; before: number; after: number }[] = [];
  let reached = -Infinity;
  for (const piece of pieces) {
    const before = steps.length;
    if (Number.isFinite(reached) && piece.from > reached) steps.push(piece.from - reached);
    places.push({ from: reached, to: piece.from, before, after: steps.length });
    steps.push(...stepsWithin(piece));
    reached = Math.max(reached, piece.to);
  }
  places.push({ from: reached, to: Infinity, before: steps.length, after: steps.length });

  return places.map(({ from, to, before, after }) => {
    const earlier = steps.slice(Math.max(0, before - NEIGHBOURS), before);
    const later = steps.slice(after, after + NEIGHBOURS);
    const spacing = Math.max(median(earlier), median(later));
    return { from, to, limit: maxGap ?? (spacing > 0 ? SPACINGS_IN_A_GAP * spacing : undefined) };
  });
}

export function isOrdinary({ from, to, limit }: Pause): boolean {
  return to - from <= (limit ?? 0);
}
