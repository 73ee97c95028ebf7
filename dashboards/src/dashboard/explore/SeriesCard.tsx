/** The chart of one measure of one device, with its gaps shaded, from which exact readings can be fetched. */

import type { Gateway } from "../../shared/apiTypes";
import { BandChart } from "../../shared/chart/BandChart";
import { Legend } from "../../shared/chart/Legend";
import type { Layer, Range } from "../../shared/chart/model";
import { bytes, count, duration, plural } from "../../shared/format";
import { storedBytesOf } from "../../shared/status";
import { Card } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import { Loaded, useAction, useLoad } from "../hooks";
import { change } from "../location";
import { type Delay, longestWait, shadesOf } from "./gaps";
import { rangeParams } from "./range";
import { type Series, type View, fetchExact, loadView } from "./series";

/** The user has to confirm a fetch of more readings than this. */
const MAX_UNCONFIRMED_READINGS = 10_000;

interface SeriesCardProps {
  series: Series;
  gateway: Gateway | undefined;
  colour: string;
  /** A fixed range, or a number of milliseconds back from now. */
  window: Range | number;
  now: number;
  height: number;
  admin: boolean;
}

function delayAt(gateway: Gateway | undefined, { missing }: View): Delay {
  if (gateway?.state !== "online" && gateway?.state !== "imported") return "offline";
  const isRoutine = missing.every(({ state, kind }) => state === "lost" || kind === "uncut");
  return isRoutine ? "uncut" : "backlog";
}

function lastContactOf(gateway: Gateway | undefined, now: number): number {
  if (gateway?.state === "online" || gateway?.state === "imported") return now;
  return gateway?.last_contact ? Date.parse(gateway.last_contact) : -Infinity;
}

function summary({ marks, bucket, readings, range }: View): string {
  const items = marks.filter((mark) => mark.to >= range[0] && mark.from < range[1]).length;
  return `${plural(readings, "reading")} in ${bucket === undefined ? plural(items, "item") : `buckets of ${duration(bucket)}`}`;
}

function meaning({ marks, bucket, levels }: View): string {
  if (levels) return bucket === undefined ? "State" : "States met in each bucket";
  if (bucket !== undefined) return "Mean, in a band that holds every reading";
  return marks.every(({ low, high }) => low === high)
    ? "Exact values"
    : "Items, in bands that hold every reading";
}

export function SeriesCard({ series, gateway, colour, window, now, height, admin }: SeriesCardProps) {
  const { stream, device, measure } = series;
  const range: Range = typeof window === "number" ? [now - window, now] : window;
  const zone = useZone();
  const view = useLoad(
    JSON.stringify([window, zone]),
    (signal) => loadView(series, range, zone, signal),
    `${gateway?.state ?? ""} ${storedBytesOf(gateway ? [gateway] : [], stream.name)} ${gateway?.last_contact ?? ""}`,
  );
  const fetching = useAction(JSON.stringify(window));
  const title = measure.unit === null ? measure.name : `${measure.name} (${measure.unit})`;
  const status = gateway?.streams.find(({ name }) => name === stream.name);
  const wait = longestWait(device, Boolean(gateway?.budgets.length), status);
  const show = (next: Range) => change(rangeParams(next));

  const fetchRaw = (readings: number) => {
    const question = `Fetch up to ${count(readings)} raw readings from ${device.gateway}? They cross its metered link.`;
    if (readings > MAX_UNCONFIRMED_READINGS && !confirm(question)) return;
    fetching.run(async () => {
      const report = await fetchExact(series, range);
      view.reload();
      const cost = `Fetched ${plural(report?.slices ?? 0, "slice")} for ${bytes(report?.bytes ?? 0)} of uplink.`;
      if (!report?.met) throw new Error(`Not all of it is exact: ${report?.notes.join("; ") ?? ""}. ${cost}`);
      return report.slices === 0 ? "This was exact already, and cost nothing." : cost;
    });
  };

  const readings = view.busy ? 0 : (view.value?.readings ?? 0);
  const actions = (
    <>
      <span class="muted small">{view.busy ? "Loading…" : view.value && summary(view.value)}</span>
      {admin && !measure.text && (
        <button
          disabled={fetching.busy || readings === 0}
          title="Have the gateway send the raw readings of the visible range"
          onClick={() => fetchRaw(readings)}
        >
          {fetching.busy ? "Fetching…" : "Fetch exact"}
        </button>
      )}
    </>
  );
  return (
    <Card title={title} actions={actions}>
      {fetching.outcome}
      <Loaded from={view}>
        {(shown) => {
          const layer: Layer = {
            label: measure.name,
            colour,
            marks: shown.marks,
            style: shown.bucket && !shown.levels ? "line" : "boxes",
          };
          const shades = shadesOf({
            ...shown,
            range: view.busy ? shown.range : range,
            delay: delayAt(gateway, shown),
            longestWait: wait,
            lastContact: lastContactOf(gateway, now),
            now,
          });
          const kinds = new Map(shades.map((shade) => [shade.label, shade]));
          return (
            <figure class="panel" aria-busy={view.busy}>
              <BandChart
                label={title}
                layers={[layer]}
                shades={shades}
                levels={shown.levels}
                range={range}
                height={height}
                onSelect={show}
                onMove={show}
              />
              <Legend
                entries={[
                  ...(shown.marks.length > 0 ? [{ label: meaning(shown), colour }] : []),
                  ...kinds.values(),
                ]}
              />
            </figure>
          );
        }}
      </Loaded>
    </Card>
  );
}
