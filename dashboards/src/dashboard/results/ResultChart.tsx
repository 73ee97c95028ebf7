/** Draws an answer as the panels of lines or bars that plot.ts has chosen. */

import { useMemo, useState } from "preact/hooks";

import { BandChart } from "../../shared/chart/BandChart";
import { Legend } from "../../shared/chart/Legend";
import type { Range } from "../../shared/chart/model";
import { count } from "../../shared/format";
import { Empty } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import type { Answer } from "../answer";
import { type Bar, MAX_BARS, MAX_LINES, panelsOf } from "./plot";
import { CellView } from "./ResultTable";

export function ResultChart({ answer, sql }: { answer: Answer; sql?: string }) {
  const zone = useZone();
  const panels = useMemo(() => panelsOf(answer, zone, sql), [answer, zone, sql]);
  const [zoom, setZoom] = useState<Range>();
  if (panels.length === 0) return <Empty title="Nothing to draw">The answer has no numbers.</Empty>;
  return (
    <div class="stack">
      {panels.map((panel) => {
        const most = "bars" in panel ? MAX_BARS : MAX_LINES;
        return (
          <figure class="panel">
            <figcaption class="row spread">
              <h3>{panel.title}</h3>
              {panel.total > most && (
                <span class="muted small">
                  The first {most} of {count(panel.total)}
                </span>
              )}
              {zoom && <button onClick={() => setZoom(undefined)}>Reset zoom</button>}
            </figcaption>
            {"bars" in panel ? (
              <Bars bars={panel.bars} />
            ) : (
              <>
                <BandChart
                  label={panel.title}
                  layers={panel.layers}
                  range={zoom ?? panel.range}
                  height={panels.length > 1 ? 200 : 300}
                  onSelect={setZoom}
                />
                {panel.layers.some(({ label }) => label !== panel.title) && <Legend entries={panel.layers} />}
              </>
            )}
          </figure>
        );
      })}
    </div>
  );
}

function Bars({ bars }: { bars: Bar[] }) {
  const ends = bars.flatMap(({ value, low, high }) => [value, low, high]).filter(Number.isFinite);
  const least = Math.min(0, ...ends);
  const most = Math.max(0, ...ends);
  const percent = (value: number) =>
    Math.max(0, Math.min(100, ((value - least) / (most - least || 1)) * 100));
  const between = (from: number, to: number) => ({
    left: `${percent(from)}%`,
    right: `${100 - percent(to)}%`,
  });
  return (
    <dl class="bars">
      {bars.map(({ label, cell, value, low, high }) => (
        <div>
          <dt>{label}</dt>
          <dd class="track" aria-hidden="true">
            <i style={between(Math.min(0, value), Math.max(0, value))} />
            {low < high && <b style={between(low, high)} />}
          </dd>
          <dd class="number">
            <CellView cell={cell} />
          </dd>
        </div>
      ))}
    </dl>
  );
}
