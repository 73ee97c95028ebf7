/** A chart of values over time, each in the band that is certain to hold it. uPlot supplies the scales and axes. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

import { figure } from "../format";
import { palette, useTheme } from "../theme";
import { useZone } from "../zone";
import "./chart.css";
import { type Layer, type Range, type Shade, extent, moved, nextMarkTime } from "./model";
import { paint } from "./paint";
import { Tooltip } from "./Tooltip";

export interface BandChartProps {
  /** The chart's name for a screen reader. */
  label: string;
  layers: readonly Layer[];
  shades?: readonly Shade[];
  range: Range;
  height: number;
  /** Whether the value axis begins at zero. */
  fromZero?: boolean;
  /** For a series of text states: the labels of the values 0, 1, 2 and so on. */
  levels?: readonly string[];
  /** Called when the user has dragged over a range of time. */
  onSelect?: (range: Range) => void;
  /** Called when the arrow keys, + and -, or a double click ask for another range. */
  onMove?: (range: Range) => void;
}

const KEYS: Record<string, [scale: number, shift: number] | undefined> = {
  ArrowLeft: [1, -0.25],
  ArrowRight: [1, 0.25],
  "+": [0.5, 0],
  "=": [0.5, 0],
  "-": [2, 0],
};
const DIRECTIONS: Record<string, -1 | 1 | undefined> = { ArrowLeft: -1, ArrowRight: 1 };
const MIN_DRAG_PIXELS = 6;
const HOVER_REACH_PIXELS = 12;
const FONT = '11px Inter, system-ui, "Liberation Sans", sans-serif';
/** uPlot's table of tick formats: the least step, the format, and what to add when the year, month or day turns. */
const TIME_TICKS = [
  [365 * 864e5, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 864e5, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [864e5, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [6e4, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [1e3, "{HH}:{mm}:{ss}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{mm}:{ss}.{fff}", "\n{D} {MMM} {HH}h", null, "\n{D} {MMM} {HH}h", null, null, null, 1],
];

function valueRange({ layers, range, fromZero, levels }: BandChartProps): [number, number] {
  if (levels) return [-0.6, Math.max(levels.length, 1) - 0.4];
  const [least, most] = extent(layers, range) ?? [0, 1];
  return fromZero ? [0, most * 1.15] : [least, most];
}

function tickLabel({ layers, range, levels }: BandChartProps, tick: number): string {
  if (levels) return (levels[tick] ?? "").replace(/^(.{15}).{2,}/su, "$1…");
  const isEmpty = !layers.some(({ marks }) =>
    marks.some(({ from, to }) => to >= range[0] && from <= range[1]),
  );
  return isEmpty ? "" : figure(tick, 10);
}

function options(latest: { current: BandChartProps }, width: number, zone: string): uPlot.Options {
  const colour = palette();
  const axis = {
    font: FONT,
    stroke: colour("--muted"),
    grid: { stroke: colour("--line"), width: 1 },
    ticks: { show: false },
  };
  return {
    width,
    height: latest.current.height,
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), zone),
    // The right side has room for half of a time label.
    padding: [8, 30, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    series: [{}, {}],
    scales: {
      x: { range: () => [...latest.current.range] },
      y: { range: () => valueRange(latest.current) },
    },
    axes: [
      { ...axis, space: 80, size: 38, values: TIME_TICKS },
      {
        ...axis,
        space: latest.current.levels ? 12 : 26,
        ...(latest.current.levels && { incrs: [1, 2, 5, 10, 100, 1000] }),
        values: (_plot, ticks) => ticks.map((tick) => tickLabel(latest.current, tick)),
        size: (_plot, labels: string[] | null) =>
          16 + 6.5 * Math.max(5, ...(labels ?? []).map((label) => label.length)),
      },
    ],
    hooks: { draw: [(plot) => paint(plot, latest.current.layers, latest.current.shades ?? [], colour)] },
  };
}

export function BandChart(props: BandChartProps) {
  const { label, layers, shades, range, height, onSelect, onMove } = props;
  const theme = useTheme();
  const zone = useZone();
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  /** The pointer's position, in pixels from the left edge of the chart's container. */
  const [pointer, setPointer] = useState<{ at: number; dragFrom?: number }>();
  /** The time of the mark that the keyboard has stepped to. */
  const [stepped, setStepped] = useState<number>();

  useLayoutEffect(() => {
    const element = holder.current;
    if (!element) return undefined;
    const made = new uPlot(
      options(latest, element.clientWidth, zone),
      [
        [0, 1],
        [null, null],
      ],
      element,
    );
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
    observer.observe(element);
    plot.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [theme, height, zone]);

  const [from, to] = range;
  useLayoutEffect(
    () =>
      plot.current?.setData([
        [from, to],
        [null, null],
      ]),
    [layers, shades, from, to, theme, height, zone],
  );

  const area = plot.current?.over;
  const left = area?.offsetLeft ?? 0;
  const width = area?.offsetWidth ?? 1;
  const timeAt = (position: number) => from + ((position - left) / width) * (to - from);
  const positionOf = (event: PointerEvent) =>
    Math.max(
      left,
      Math.min(left + width, event.clientX - (holder.current?.getBoundingClientRect().left ?? 0)),
    );
  const drag =
    pointer?.dragFrom !== undefined && Math.abs(pointer.at - pointer.dragFrom) >= MIN_DRAG_PIXELS
      ? ([Math.min(pointer.at, pointer.dragFrom), Math.max(pointer.at, pointer.dragFrom)] as const)
      : undefined;

  const cursor = pointer
    ? { at: pointer.at, time: timeAt(pointer.at), reach: (HOVER_REACH_PIXELS / width) * (to - from) }
    : stepped !== undefined && {
        at: left + ((stepped - from) / (to - from)) * width,
        time: stepped,
        reach: 0,
      };
  const keys = `Shift and the arrow keys read its values.${onMove ? " The arrow keys move it, and plus and minus zoom." : ""}`;

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = DIRECTIONS[event.key];
    const move = KEYS[event.key];
    if (direction && event.shiftKey) {
      event.preventDefault();
      setPointer(undefined);
      setStepped((time) => nextMarkTime(layers, range, time, direction) ?? time);
    } else if (move && onMove) {
      event.preventDefault();
      setStepped(undefined);
      onMove(moved(range, ...move));
    }
  };

  return (
    <>
      <div
        class="chart"
        role="img"
        aria-label={`${label}. ${keys}`}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onBlur={() => setStepped(undefined)}
        onDblClick={() => onMove?.(moved(range, 4, 0))}
        onPointerDown={(event) => {
          if (event.button !== 0) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          setPointer({ at: positionOf(event), dragFrom: onSelect && positionOf(event) });
        }}
        onPointerMove={(event) => setPointer((before) => ({ ...before, at: positionOf(event) }))}
        onPointerUp={(event) => {
          if (drag) onSelect?.([timeAt(drag[0]), timeAt(drag[1])]);
          setPointer(drag ? undefined : { at: positionOf(event) });
        }}
        onPointerCancel={() => setPointer(undefined)}
        onPointerLeave={(event) => event.pointerType === "mouse" && setPointer(undefined)}
      >
        <div ref={holder} style={{ height: `${height}px` }} />
        {drag && <div class="chart-drag" style={{ left: `${drag[0]}px`, width: `${drag[1] - drag[0]}px` }} />}
        {cursor && !drag && (
          <div
            class={`chart-cursor ${cursor.at > left + width / 2 ? "flipped" : ""}`}
            style={{ left: `${cursor.at}px` }}
          >
            <div class="chart-tooltip">
              <Tooltip layers={layers} shades={shades} time={cursor.time} reach={cursor.reach} />
            </div>
          </div>
        )}
      </div>
      {/* A screen reader ignores what is inside an image. */}
      <div class="unseen" aria-live="polite">
        {cursor && !pointer && <Tooltip layers={layers} time={cursor.time} reach={0} />}
      </div>
    </>
  );
}
