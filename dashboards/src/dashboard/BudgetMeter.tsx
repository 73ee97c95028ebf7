/** Meters that show how much of a byte budget is spent. */

import type { Budget } from "../shared/apiTypes";
import { bytes, count } from "../shared/format";
import { Time } from "../shared/zone";
import { toneOf, spentShare } from "./budgets";

const SOURCES = { config: "In its config file", central: "Set at central", pool: "Its quota of the pool" };

export function BudgetMeter({ label, budget }: { label: string; budget: Budget }) {
  const percent = Math.min(100, 100 * spentShare(budget));
  const tone = toneOf(budget, Date.now());
  const text = `${bytes(budget.spent)} of ${bytes(budget.limit)}`;
  return (
    <div class={tone}>
      <span class={tone && "toned"}>{text}</span>
      <span
        class="meter"
        role="meter"
        aria-label={label}
        aria-valuenow={Math.round(percent)}
        aria-valuetext={text}
        title={`${count(percent)}% spent, as last reported`}
      >
        <i style={{ width: `${percent}%` }} />
      </span>
    </div>
  );
}

/** Lists a gateway's budgets, each with where it is set. */
export function BudgetList({ budgets }: { budgets: readonly Budget[] }) {
  if (budgets.length === 0) return <span class="muted">No budget</span>;
  return (
    <div class="meters">
      {budgets.map((budget) => (
        <div key={budget.kind}>
          <BudgetMeter label={SOURCES[budget.kind]} budget={budget} />
          <span class="muted small">
            {SOURCES[budget.kind]}
            {budget.kind !== "pool" && `: ${budget.budget}`} · renews <Time at={budget.to} />
          </span>
        </div>
      ))}
    </div>
  );
}
