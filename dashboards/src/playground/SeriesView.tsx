/** Charts one series in a window of time: its raw readings and the items that replace them, with the window's aggregates. */

import { useCallback, useMemo, useState } from "preact/hooks";

import { BandChart } from "../shared/chart/BandChart";
import { Legend } from "../shared/chart/Legend";
import { type Layer, type Range, moved } from "../shared/chart/model";
import { Card } from "../shared/ui";
import { OVERVIEW_COLUMNS, Overview } from "./Overview";
import { WindowTable } from "./WindowTable";
import { dotsOf, marksOf } from "./marks";
import type { Relay } from "./relay/client";
import type { Measure, Report, Series } from "./relay/module";
import { useLatest } from "./useLatest";
import { firstWindow, fitted, wholeOf, wholePeriods } from "./windows";

const COLUMNS = 900;
const ITEMS = { label: "Items that Weir sends, with their bands", colour: "--series-0" };
const READINGS = { label: "Raw readings", colour: "--text" };

interface Props {
  relay: Relay;
  report: Report;
  series: Series;
  measure: Measure;
  onChoose: (wanted: Partial<Pick<Series, "measure" | "device">>) => void;
}

export function SeriesView({ relay, report, series, measure, onChoose }: Props) {
  const [chosen, setChosen] = useState<Range>();
  const whole = wholeOf(series);
  const overview = useLatest(
    useCallback(
      async () => marksOf(await relay.call("readings", series.id, wholeOf(series), OVERVIEW_COLUMNS)),
      [relay, series],
    ),
  );
  const marks = overview.value ?? [];
  const [from, to] =
    chosen && chosen[0] < whole[1] && chosen[1] > whole[0] ? chosen : firstWindow(series, marks);
  const range = useMemo(() => [from, to] as const, [from, to]);
  const choose = (wanted: Range) => setChosen(fitted(wanted, whole));

  // Each report has new series objects, so every new report redraws the chart.
  const drawn = useLatest(
    useCallback(async () => {
      const [items, readings] = await Promise.all([
        relay.call("items", series.id, range, COLUMNS),
        relay.call("readings", series.id, range, COLUMNS),
      ]);
      const layers: Layer[] = [
        { ...ITEMS, label: "Item", style: "boxes", marks: marksOf(items) },
        { ...READINGS, label: "Reading", style: "dots", marks: dotsOf(readings) },
      ];
      return { layers, range };
    }, [relay, series, range]),
  );
  const zoom = (name: string, sign: string, scale: number) => (
    <button class="quiet" aria-label={name} title={name} onClick={() => choose(moved(range, scale, 0))}>
      {sign}
    </button>
  );

  return (
    <>
      <Card title="Readings" actions={<Pickers report={report} series={series} onChoose={onChoose} />}>
        <div class="row spread chart-keys">
          <Legend entries={[READINGS, ITEMS]} />
          <div class="zoom">
            {zoom("Zoom out", "−", 2)}
            {zoom("Zoom in", "+", 0.5)}
          </div>
        </div>
        <div aria-busy={drawn.busy || overview.busy}>
          <BandChart
            label={`Readings and items of ${measure.name}`}
            layers={drawn.value?.layers ?? []}
            range={drawn.value?.range ?? range}
            height={innerWidth > 720 ? 270 : 200}
            onSelect={choose}
            onMove={choose}
          />
        </div>
        <Overview series={series} marks={marks} range={range} onChange={choose} />
      </Card>
      <WindowTable
        relay={relay}
        series={series}
        range={range}
        onWholePeriods={() => setChosen(wholePeriods(range, report.period))}
      />
    </>
  );
}

function Pickers({ report, series, onChoose }: Pick<Props, "report" | "series" | "onChoose">) {
  const drawable = new Set(report.series.map(({ measure }) => measure));
  const devices = report.series
    .filter(({ measure }) => measure === series.measure)
    .map(({ device }) => device);
  return (
    <>
      {devices.length > 1 && (
        <select
          aria-label="Device"
          value={series.device}
          onChange={(event) => onChoose({ device: Number(event.currentTarget.value) })}
        >
          {devices.map((device) => (
            <option key={device} value={device}>
              {report.devices[device]?.map(([, value]) => value).join(" / ")}
            </option>
          ))}
        </select>
      )}
      <select
        aria-label="Measure"
        value={series.measure}
        onChange={(event) => onChoose({ measure: event.currentTarget.value })}
      >
        {report.measures
          .filter(({ name }) => drawable.has(name))
          .map(({ name, unit }) => (
            <option key={name} value={name}>
              {unit === null ? name : `${name} (${unit})`}
            </option>
          ))}
      </select>
    </>
  );
}
