/** Says what a chart shows at one time. */

import { figure, interval } from "../format";
import { dateTime, timeSpan, wholeSeconds } from "../time";
import { useZone } from "../zone";
import { Swatch } from "./Legend";
import { type Layer, type Mark, type Shade, markAt } from "./model";

/** A double holds this many decimal digits without error. */
const DOUBLE_DIGITS = 15;

interface TooltipProps {
  layers: readonly Layer[];
  shades?: readonly Shade[];
  time: number;
  /** How many milliseconds a mark may be away from `time`. */
  reach: number;
}

/** Only a value that has its interval beside it is rounded. */
function Value({ mark: { text, value, low, high } }: { mark: Mark }) {
  if (text !== undefined) return <strong>{text}</strong>;
  if (low === high) return <strong>{Number(value.toPrecision(DOUBLE_DIGITS))}</strong>;
  return (
    <>
      <strong>{figure(value, 6)}</strong> {interval(low, high)}
    </>
  );
}

export function Tooltip({ layers, shades = [], time, reach }: TooltipProps) {
  const zone = useZone();
  const found = layers.flatMap((layer) => {
    const mark = markAt(layer.marks, time, reach);
    return mark ? [{ layer, mark }] : [];
  });
  const first = found[0]?.mark;
  return (
    <>
      <p class="muted">{first ? timeSpan(first.from, first.to, zone) : dateTime(wholeSeconds(time), zone)}</p>
      {found.map(({ layer, mark }) => (
        <p key={layer.label}>
          <Swatch colour={layer.colour} /> {layer.label} <Value mark={mark} />
        </p>
      ))}
      {shades
        .filter((shade) => shade.from <= time && time <= shade.to)
        .map((shade) => (
          <p key={shade.label}>
            <Swatch {...shade} /> {shade.label}
          </p>
        ))}
    </>
  );
}
