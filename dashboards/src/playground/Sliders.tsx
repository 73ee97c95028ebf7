/** The sliders that change the policy's tolerance, period and level of detail. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

import { bytes, duration, figure } from "../shared/format";
import { Card } from "../shared/ui";
import { saving, withUnit } from "./Figures";
import type { Changes, Measure, Report } from "./relay/module";
import { DETAILS, PERIODS, TOLERANCE_STEPS, positionOf, tolerancesAt, usesTolerances } from "./scales";

interface Props {
  report: Report;
  /** The measure that the chart shows. */
  measure?: Measure;
  /** The sliders' settings, which are newer than the report while the relay works. */
  changes: Changes;
  onChange: (changes: Changes) => void;
}

export function Sliders({ report, measure: charted, changes, onChange }: Props) {
  const [together, setTogether] = useState(true);
  const varying = report.measures.filter(({ numeric, spread }) => numeric && spread > 0);
  const measure = varying.find((other) => other === charted) ?? varying[0];
  const tolerance =
    new Map(Object.entries(changes.tolerance ?? {})).get(measure?.name ?? "") ?? measure?.tolerance;
  const period = PERIODS.find(({ text }) => text === changes.period)?.length ?? report.period;
  const detail = DETAILS.findIndex(({ name }) => name === (changes.detail ?? report.detail));
  const applies = usesTolerances(changes.detail ?? report.detail);

  return (
    <Card title="Merging">
      <p class="narrow-only outcome">
        <strong>{saving(report.monthly)}</strong> · {bytes(report.monthly.weir)} a month
        {charted && (
          <>
            <br />
            Worst error {withUnit(figure(charted.worstError, 3), charted)}
          </>
        )}
      </p>
      {measure && tolerance !== undefined && (
        <Slider
          label="Tolerance"
          disabled={!applies}
          shown={
            !applies ? "does not apply" : tolerance === "0" ? "lossless" : `± ${withUnit(tolerance, measure)}`
          }
          last={TOLERANCE_STEPS}
          position={positionOf(tolerance, measure)}
          onMove={(position) =>
            onChange({ tolerance: tolerancesAt(position, together ? varying : [measure]) })
          }
        >
          <p>How far a value of {measure.name} may be from its reading.</p>
          {varying.length > 1 && (
            <label>
              <input type="checkbox" checked={together} onChange={() => setTogether(!together)} /> Set all
              measures, each by its spread
            </label>
          )}
        </Slider>
      )}
      <Slider
        label="Period"
        shown={duration(period)}
        last={PERIODS.length - 1}
        position={Math.max(
          0,
          PERIODS.findLastIndex(({ length }) => length <= period),
        )}
        onMove={(position) => onChange({ period: PERIODS[position]?.text })}
      >
        <p>One frame is sent each period. A longer one costs less, and answers come later.</p>
      </Slider>
      <Slider
        label="Detail"
        shown={DETAILS[detail]?.name ?? ""}
        last={DETAILS.length - 1}
        position={detail}
        onMove={(position) => onChange({ detail: DETAILS[position]?.name })}
      >
        <p>{DETAILS[detail]?.meaning}</p>
      </Slider>
    </Card>
  );
}

interface SliderProps {
  label: string;
  shown: string;
  disabled?: boolean;
  last: number;
  position: number;
  onMove: (position: number) => void;
  children: ComponentChildren;
}

function Slider({ label, shown, disabled, last, position, onMove, children }: SliderProps) {
  return (
    <div class="slider">
      <div class="row spread">
        <span>{label}</span>
        <strong>{shown}</strong>
      </div>
      <input
        type="range"
        aria-label={label}
        aria-valuetext={shown}
        disabled={disabled}
        max={last}
        value={position}
        onInput={(event) => onMove(event.currentTarget.valueAsNumber)}
      />
      <div class="muted small">{children}</div>
    </div>
  );
}
