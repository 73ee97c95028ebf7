/** A chart of values over time, each in the band that is certain to hold it. uPlot supplies the scales and axes. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

import { dateTime, figure, interval, timeSpan } from "../format";
import { palette, useTheme } from "../theme";
import "./chart.css";
import { type Layer, type Range, type Shade, extent, markAt, moved } from "./model";
import { paint } from "./paint";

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

function options(latest: { current: BandChartProps }, width: number): uPlot.Options {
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
    padding: [8, 16, 0, 0],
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
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  /** The pointer's position, in pixels from the left edge of the chart's container. */
  const [pointer, setPointer] = useState<{ at: number; dragFrom?: number }>();

  useLayoutEffect(() => {
    const element = holder.current;
    if (!element) return undefined;
    const made = new uPlot(
      options(latest, element.clientWidth),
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
  }, [theme, height]);

  const [from, to] = range;
  useLayoutEffect(
    () =>
      plot.current?.setData([
        [from, to],
        [null, null],
      ]),
    [layers, shades, from, to, theme, height],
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

  return (
    <div
      class="chart"
      role="img"
      aria-label={onMove ? `${label}. The arrow keys move it, and plus and minus zoom.` : label}
      tabIndex={onMove && 0}
      onKeyDown={(event) => {
        const step = KEYS[event.key];
        if (!step || !onMove || event.ctrlKey || event.metaKey || event.altKey) return;
        event.preventDefault();
        onMove(moved(range, ...step));
      }}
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
      {pointer && !drag && (
        <div
          class={`chart-cursor ${pointer.at > left + width / 2 ? "flipped" : ""}`}
          style={{ left: `${pointer.at}px` }}
        >
          <Tooltip {...props} time={timeAt(pointer.at)} reach={(HOVER_REACH_PIXELS / width) * (to - from)} />
        </div>
      )}
    </div>
  );
}

function Tooltip({ layers, shades = [], time, reach }: BandChartProps & { time: number; reach: number }) {
  const found = layers.flatMap((layer) => {
    const mark = markAt(layer.marks, time, reach);
    return mark ? [{ layer, mark }] : [];
  });
  const first = found[0]?.mark;
  return (
    <div class="chart-tooltip">
      <p class="muted">{first ? timeSpan(first.from, first.to) : dateTime(Math.round(time / 1000) * 1000)}</p>
      {found.map(({ layer, mark }) => (
        <p key={layer.label}>
          <Swatch colour={layer.colour} /> {layer.label} <strong>{mark.text ?? figure(mark.value, 6)}</strong>
          {mark.text === undefined && mark.low < mark.high && ` ${interval(mark.low, mark.high)}`}
        </p>
      ))}
      {shades
        .filter((shade) => shade.from <= time && time <= shade.to)
        .map((shade) => (
          <p key={shade.label}>
            <Swatch {...shade} /> {shade.label}
          </p>
        ))}
    </div>
  );
}

interface Key {
  label: string;
  colour: string;
  pattern?: Shade["pattern"];
}

function Swatch({ colour, pattern }: Omit<Key, "label">) {
  return <i class={`swatch ${pattern ?? ""}`} style={{ color: `var(${colour})` }} />;
}

/** Shows a legend, whose entries may be layers or shades. */
export function Legend({ entries }: { entries: readonly Key[] }) {
  return (
    <ul class="legend" aria-label="Legend">
      {entries.map((entry) => (
        <li key={entry.label}>
          <Swatch {...entry} /> {entry.label}
        </li>
      ))}
    </ul>
  );
}
