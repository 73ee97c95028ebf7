/** A table of the file's measures, in which each one's tolerance can be edited. */

import { useState } from "preact/hooks";

import { count, figure } from "../shared/format";
import { Card } from "../shared/ui";
import type { Changes, Measure, Report } from "./relay/module";
import { usesTolerances } from "./scales";

/** More rows would slow every move of a slider. The other measures can be edited in the policy's text. */
const MAX_ROWS = 200;

interface Props {
  report: Report;
  shown?: Measure;
  onChoose: (measure: string) => void;
  onChange: (changes: Changes) => void;
}

export function MeasureTable({ report: { measures, series, detail }, shown, onChoose, onChange }: Props) {
  const drawable = new Set(series.map(({ measure }) => measure));
  const cut = measures.length > MAX_ROWS && `the first ${MAX_ROWS} of ${count(measures.length)}`;
  return (
    <Card title="Measures" flush actions={cut && <span class="muted small">{cut}</span>}>
      <div class="scroll measures">
        <table>
          <thead>
            <tr>
              <th>Measure</th>
              <th class="number">Tolerance</th>
              <th class="number">Worst error</th>
              <th class="number wide-only">Readings</th>
              <th class="number wide-only">Items</th>
            </tr>
          </thead>
          <tbody>
            {measures.slice(0, MAX_ROWS).map((measure) => (
              <tr key={measure.name} aria-current={measure === shown}>
                <td>
                  {drawable.has(measure.name) ? (
                    <button class="link" onClick={() => onChoose(measure.name)}>
                      {measure.name}
                    </button>
                  ) : (
                    measure.name
                  )}{" "}
                  <span class="muted small wide-only">{measure.unit}</span>
                </td>
                <td class="number">
                  {measure.numeric && usesTolerances(detail) ? (
                    <ToleranceField measure={measure} onChange={onChange} />
                  ) : (
                    "–"
                  )}
                </td>
                <td class="number">{figure(measure.worstError, 3)}</td>
                <td class="number wide-only">{count(measure.readings)}</td>
                <td class="number wide-only">{count(measure.items)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </Card>
  );
}

/** An input that keeps what was typed until the relay reports another tolerance, so that a mistake can be corrected. */
function ToleranceField({
  measure: { name, tolerance },
  onChange,
}: { measure: Measure } & Pick<Props, "onChange">) {
  const [draft, setDraft] = useState<{ text: string; over: string }>();
  if (draft && draft.over !== tolerance) setDraft(undefined);
  return (
    <input
      aria-label={`Tolerance of ${name}`}
      title="Such as 0.5, 2% or “2% or 0.5”"
      value={draft?.text ?? tolerance}
      onInput={(event) => setDraft({ text: event.currentTarget.value, over: tolerance })}
      onChange={(event) => onChange({ tolerance: { [name]: event.currentTarget.value.trim() || "0" } })}
    />
  );
}
