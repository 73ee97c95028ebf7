/** The playground's headline figures: the file's bytes, the data and cost for a month, and the worst error. */

import { useState } from "preact/hooks";

import { bytes, duration, figure } from "../shared/format";
import { Stat } from "../shared/ui";
import type { Measure, Report, ByteComparison } from "./relay/module";

const money = (amount: number) => (amount >= 1000 ? figure(amount) : amount.toFixed(2));

export function saving({ raw, weir }: ByteComparison): string {
  return raw >= weir ? `${figure(raw / weir, 3)}× smaller` : `${figure(weir / raw, 3)}× larger`;
}

export function withUnit(amount: string, { unit }: Measure): string {
  return unit === null || amount.endsWith("%") ? amount : `${amount} ${unit}`;
}

export function Figures({
  report: { bytes: sent, monthly, monthlyOverUdp, covered },
  measure,
}: {
  report: Report;
  measure?: Measure;
}) {
  const [price, setPrice] = useState("0.10");
  const perByte = Number(price) / 1e6;
  const priced = price !== "" && perByte >= 0;
  return (
    <div class="stats">
      <Stat
        label="The bill, against raw MQTT"
        value={saving(monthly)}
        tone={monthly.raw >= monthly.weir ? "good" : "warn"}
        note={`As MQTT packets, ${bytes(sent.raw)} becomes ${bytes(sent.weir)}`}
      />
      <Stat
        label="Data a month, as billed"
        value={bytes(monthly.weir)}
        note={`${bytes(monthlyOverUdp)} over UDP. Raw MQTT ${bytes(monthly.raw)}, all from the file's ${duration(covered)}`}
      />
      <Stat
        label="Cost a month"
        value={priced ? `$${money(monthly.weir * perByte)}` : "–"}
        note={
          <label class="price">
            {priced && `raw MQTT $${money(monthly.raw * perByte)}, `}
            <span class="unbroken">
              at $
              <input
                type="number"
                min="0"
                step="any"
                aria-label="Price of a megabyte"
                value={price}
                onInput={(event) => setPrice(event.currentTarget.value)}
              />{" "}
              a MB
            </span>
          </label>
        }
      />
      {measure && (
        <Stat
          label={`Worst error in ${measure.name}`}
          value={withUnit(figure(measure.worstError, 3), measure)}
          note="Totals of whole periods stay exact"
        />
      )}
    </div>
  );
}
