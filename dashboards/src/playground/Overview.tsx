/** A small chart of the whole series, on which the user drags the window that the main chart shows. */

import { useMemo, useRef } from "preact/hooks";

import { type Mark, type Range, extent } from "../shared/chart/model";
import { Time } from "../shared/zone";
import type { Series } from "./relay/module";
import { wholeOf } from "./windows";

export const OVERVIEW_COLUMNS = 1000;
const WIDTH = OVERVIEW_COLUMNS;
const HEIGHT = 100;
/** A press this near the window counts as on it. */
const GRAB_MARGIN_PIXELS = 10;
/** A press becomes a drag once it has moved this far. */
const MIN_DRAG_PIXELS = 4;

/** Returns an SVG path with a box for each mark, so that no line crosses a gap. */
function outline(marks: Mark[], [first, last]: Range): string {
  const [least, most] = extent([{ label: "", colour: "", style: "boxes", marks }], [first, last]) ?? [0, 1];
  const x = (time: number) => (((time - first) / (last - first)) * WIDTH).toFixed(1);
  const y = (value: number) => (((most - value) / (most - least)) * HEIGHT).toFixed(1);
  return marks
    .map(({ from, to, low, high }) => `M${x(from)} ${y(low)}H${x(to)}V${y(high)}H${x(from)}Z`)
    .join("");
}

interface Props {
  series: Series;
  /** The series' readings, in `OVERVIEW_COLUMNS` columns. */
  marks: Mark[];
  range: Range;
  onChange: (range: Range) => void;
}

export function Overview({ series, marks, range: [from, to], onChange }: Props) {
  const [first, last] = wholeOf(series);
  const path = useMemo(() => outline(marks, [first, last]), [marks, first, last]);
  /** `held` is the window, if the press was on it. */
  const press = useRef<{ time: number; held?: Range; dragged?: boolean } | undefined>(undefined);
  const locate = (event: PointerEvent) => {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    const pixel = (last - first) / width;
    return { pixel, time: Math.max(first, Math.min(last, first + (event.clientX - left) * pixel)) };
  };
  const share = (time: number) => `${Math.max(0, (100 * time) / (last - first))}%`;

  return (
    <div>
      <div
        class="overview"
        role="img"
        aria-label="The whole series, with the window marked"
        onPointerDown={(event) => {
          if (event.button !== 0) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          const { time, pixel } = locate(event);
          const isOnIt = from - GRAB_MARGIN_PIXELS * pixel <= time && time <= to + GRAB_MARGIN_PIXELS * pixel;
          const canMove = to - from < (last - first) * 0.9;
          press.current = { time, held: isOnIt && canMove ? [from, to] : undefined };
        }}
        onPointerMove={(event) => {
          const start = press.current;
          const { time, pixel } = locate(event);
          if (!start) return;
          start.dragged ||= Math.abs(time - start.time) > MIN_DRAG_PIXELS * pixel;
          if (start.held) onChange([start.held[0] + time - start.time, start.held[1] + time - start.time]);
          else if (start.dragged) onChange([Math.min(time, start.time), Math.max(time, start.time)]);
        }}
        onPointerUp={() => {
          const start = press.current;
          const half = (to - from) / 2;
          if (start && !start.held && !start.dragged) onChange([start.time - half, start.time + half]);
          press.current = undefined;
        }}
        onPointerCancel={() => (press.current = undefined)}
      >
        <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none">
          <path d={path} />
        </svg>
        <div class="window" style={{ left: share(from - first), right: share(last - to) }} />
      </div>
      <div class="row spread muted small">
        <Time at={first} />
        <span class="wide-only">Drag the window, or drag out a new one</span>
        <Time at={last} />
      </div>
    </div>
  );
}
