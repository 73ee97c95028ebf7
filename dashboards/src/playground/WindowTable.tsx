/** A table of the aggregates that central would answer for the window, beside their true values from the raw readings. */

import { useCallback } from "preact/hooks";

import type { Range } from "../shared/chart/model";
import { timeSpan } from "../shared/time";
import { Badge, Card, Notice } from "../shared/ui";
import { useZone } from "../shared/zone";
import { show } from "./intervals";
import type { Relay } from "./relay/client";
import type { Aggregate, Series } from "./relay/module";
import { useLatest } from "./useLatest";

interface Props {
  relay: Relay;
  series: Series;
  range: Range;
  onWholePeriods: () => void;
}

export function WindowTable({ relay, series, range, onWholePeriods }: Props) {
  const zone = useZone();
  const { value, error, busy } = useLatest(
    useCallback(
      async () => ({ ...(await relay.call("aggregates", series.id, range)), range }),
      [relay, series, range],
    ),
  );
  return (
    <Card
      title="Answers"
      flush
      actions={
        <button title="Over whole periods, count, sum, avg, min and max are exact" onClick={onWholePeriods}>
          Widen to whole periods
        </button>
      }
    >
      {error && <Notice tone="bad">{error}</Notice>}
      <div class="scroll" aria-busy={busy}>
        <table>
          <thead>
            <tr>
              <th class="subject">Of {series.measure}</th>
              <th class="number wide-only">Estimate</th>
              <th class="number">Guaranteed interval</th>
              <th class="wide-only">
                <span class="unseen">The true value's place in the interval</span>
              </th>
              <th class="number">True value</th>
            </tr>
          </thead>
          <tbody>
            {value?.rows.map((row) => (
              <Row key={row.name} aggregate={row} />
            ))}
          </tbody>
        </table>
      </div>
      {value && (
        <details class="sql">
          <summary class="muted small">SQL for the window, {timeSpan(...value.range, zone)}</summary>
          <pre>{value.sql}</pre>
        </details>
      )}
    </Card>
  );
}

function Row({ aggregate }: { aggregate: Aggregate }) {
  const { interval, value, truth, place } = show(aggregate);
  return (
    <tr>
      <td>
        <code>{aggregate.name}</code>
      </td>
      <td class="number wide-only">{value}</td>
      <td class="number">
        {interval ?? (
          <>
            {aggregate.answer && <Badge tone="good">exact</Badge>} {value}
          </>
        )}
      </td>
      <td class="wide-only">
        {place !== undefined && (
          <div class="gauge" title="Where the true value lies in the interval">
            <i style={{ left: `${place * 100}%` }} />
          </div>
        )}
      </td>
      <td class="number">{truth}</td>
    </tr>
  );
}
