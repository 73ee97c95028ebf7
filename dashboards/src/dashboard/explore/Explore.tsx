/** The Explore view: the user picks a stream and a device, and sees charts of its measures over time. */

import { useState } from "preact/hooks";

import { json, route } from "../../shared/api";
import type { Device, Devices, Measure, StreamTable } from "../../shared/apiTypes";
import { type Range, moved, seriesColour } from "../../shared/chart/model";
import { HOUR, SECOND, count } from "../../shared/format";
import { type ViewProps, storedBytesOf } from "../../shared/status";
import { timeSpan } from "../../shared/time";
import { Choice, Empty, Field, Select } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import { firstStream, useCatalogue } from "../catalogue";
import { Loaded, useLoad, useNow } from "../hooks";
import { change, href } from "../location";
import { PRESETS, bounded, fixedRange, rangeParams } from "./range";
import { type Source, lifetime } from "./series";
import { SeriesCard } from "./SeriesCard";

const MEASURES_AT_FIRST = 3;

export function Explore(props: ViewProps) {
  return (
    <Loaded from={useCatalogue(props.fleet)}>
      {({ streams }) => {
        const wanted = props.params.get("stream");
        const stream =
          wanted === null ? firstStream(streams, props.fleet) : streams.find(({ name }) => name === wanted);
        if (stream) return <StreamView key={stream.name} {...props} stream={stream} streams={streams} />;
        return (
          <Empty title={wanted === null ? "No readings yet" : `There is no stream “${wanted}”`}>
            A stream shows here when a gateway has sent its first frame, one period after its first reading.
          </Empty>
        );
      }}
    </Loaded>
  );
}

function nameOf(device: Device, stream: StreamTable): string {
  const values = new Map(Object.entries(device.dimensions));
  return stream.dimensions.flatMap((name) => values.get(name) ?? []).join(" / ") || stream.name;
}

function StreamView({
  stream,
  streams,
  ...props
}: ViewProps & { stream: StreamTable; streams: StreamTable[] }) {
  const { params, fleet } = props;
  const [search, setSearch] = useState("");
  const find = (filter: Record<string, string>, signal: AbortSignal) =>
    json<Devices>(`${route`catalogue/${stream.name}`}?${new URLSearchParams(filter).toString()}`, { signal });
  const frames = storedBytesOf(fleet.gateways, stream.name);
  const listed = useLoad(search, (signal) => find({ search }, signal), frames);
  // The chosen device is loaded separately, as a search or the list's limit may leave it out of the list.
  const filter = Object.fromEntries([...params].filter(([key]) => key === "gateway" || key === "dimensions"));
  const chosen = useLoad(JSON.stringify(filter), (signal) => find(filter, signal), frames);
  const identity = ({ gateway, dimensions }: Device) => ({ gateway, dimensions: JSON.stringify(dimensions) });
  const keyOf = (device: Device | undefined) => device && JSON.stringify(identity(device));

  return (
    <div class="sided">
      <aside class="card devices" aria-label="Devices">
        <div class="stack">
          <Select
            label="Stream"
            options={streams.map(({ name }) => name)}
            value={stream.name}
            onChange={(name) =>
              change({ stream: name, gateway: undefined, dimensions: undefined, measure: undefined })
            }
          />
          <Field label="Find a device">
            <input type="search" value={search} onInput={(event) => setSearch(event.currentTarget.value)} />
          </Field>
        </div>
        <Loaded from={listed}>
          {({ devices, total }) => (
            <nav class="list">
              {devices.map((device) => (
                <a
                  key={keyOf(device)}
                  href={href("explore", { stream: stream.name, ...identity(device) }, params)}
                  aria-current={keyOf(device) === keyOf(chosen.value?.devices[0])}
                >
                  {nameOf(device, stream)} <span class="muted small">{device.gateway}</span>
                </a>
              ))}
              {total === 0 && <p class="muted small">No device matches.</p>}
              {total > devices.length && (
                <p class="muted small">Search to find the other {count(total - devices.length)}.</p>
              )}
            </nav>
          )}
        </Loaded>
      </aside>
      <div class="stack">
        <Loaded from={chosen}>
          {({ devices: [device] }) =>
            device ? (
              <DeviceView key={keyOf(device)} {...props} stream={stream} device={device} />
            ) : (
              <Empty title="No readings from this device yet">Choose another from the list.</Empty>
            )
          }
        </Loaded>
      </div>
    </div>
  );
}

/** Returns a key for a measure. Its name is not enough, as one name may have both numbers and text. */
function idOf({ name, text }: Measure): string {
  return text ? `${name}::text` : name;
}

function DeviceView({ stream, device, fleet, params, admin }: ViewProps & Source) {
  const now = useNow(2 * SECOND);
  const zone = useZone();
  const fixed = fixedRange(params);
  const last = params.get("last");
  const asked = fixed ?? PRESETS.get(last ?? "");
  const life = useLoad(String(asked === undefined), async (signal) =>
    asked ? null : ((await lifetime({ stream, device }, signal)) ?? null),
  );
  // With no range asked for, a device that is sending shows its last hour, and any other all that it has.
  const isLive = last !== "all" && (life.value?.[1] ?? now) > now - HOUR;
  const window = asked ?? (life.busy ? undefined : isLive || !life.value ? HOUR : bounded(life.value));
  const range: Range | undefined = typeof window === "number" ? [now - window, now] : window;
  const preset = fixed ? undefined : typeof window === "object" ? "all" : (last ?? "1h");

  const wanted = params.getAll("measure");
  const named = device.measures.filter((measure) => wanted.includes(idOf(measure)));
  const shown = named.length > 0 ? named : device.measures.slice(0, MEASURES_AT_FIRST);
  const toggle = (measure: Measure) =>
    change({
      measure: (shown.includes(measure)
        ? shown.filter((other) => other !== measure)
        : [...shown, measure]
      ).map(idOf),
    });
  const mover = (label: string, sign: string, scale: number, shift: number) => (
    <button
      aria-label={label}
      title={label}
      onClick={() => range && change(rangeParams(moved(range, scale, shift)))}
    >
      {sign}
    </button>
  );

  return (
    <>
      <div class="row spread">
        <div>
          <h1>{nameOf(device, stream)}</h1>
          <p class="muted small">
            <a href={href("fleet", { gateway: device.gateway })}>{device.gateway}</a> ·{" "}
            {typeof window === "object" ? timeSpan(...window, zone) : "Following live"} · Drag over a chart to
            zoom
          </p>
        </div>
        <div class="row">
          <Choice
            label="Time range"
            options={[...PRESETS.keys(), ["all", "All"]]}
            value={preset}
            onChange={(choice) => change({ last: choice, from: undefined, to: undefined })}
          />
          <div class="choice">
            {mover("Earlier", "‹", 1, -0.5)}
            {mover("Zoom out", "−", 3, 0)}
            {mover("Zoom in", "+", 1 / 3, 0)}
            {mover("Later", "›", 1, 0.5)}
          </div>
        </div>
      </div>
      <div class="row chips" role="group" aria-label="Measures">
        {device.measures.map((measure) => (
          <button key={idOf(measure)} aria-pressed={shown.includes(measure)} onClick={() => toggle(measure)}>
            {measure.name}
          </button>
        ))}
      </div>
      {window === undefined ? (
        <Empty title="Loading…" />
      ) : (
        shown.map((measure) => (
          <SeriesCard
            key={idOf(measure)}
            series={{ stream, device, measure }}
            gateway={fleet.gateways.find(({ id }) => id === device.gateway)}
            colour={seriesColour(device.measures.indexOf(measure))}
            window={window}
            now={now}
            height={shown.length > 1 ? 190 : 380}
            admin={admin}
          />
        ))
      )}
    </>
  );
}
