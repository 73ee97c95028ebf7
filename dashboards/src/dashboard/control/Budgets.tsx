/** Shows and edits byte budgets: each gateway's own, and the pool that gateways without one share. */

import { route } from "../../shared/api";
import type { Gateway } from "../../shared/apiTypes";
import { SECOND } from "../../shared/format";
import type { ViewProps } from "../../shared/status";
import { Card, Empty } from "../../shared/ui";
import { Time } from "../../shared/zone";
import { OrdersBadge, StateBadge } from "../badges";
import { BudgetList, BudgetMeter } from "../BudgetMeter";
import { spentBudget } from "../budgets";
import { Loaded } from "../hooks";
import { useController } from "../steering";
import { type Column, Table } from "../Table";
import { BudgetForm } from "./BudgetForm";
import { Conflicts } from "./Conflicts";

const COLUMNS: Column<Gateway>[] = [
  { title: "Gateway", cell: ({ id }) => <span class="breakable">{id}</span> },
  {
    title: "State",
    cell: (gateway) => (
      <>
        <StateBadge {...gateway} /> <OrdersBadge {...gateway} />
      </>
    ),
  },
  { title: "Spent, as last reported", broad: true, cell: ({ budgets }) => <BudgetList budgets={budgets} /> },
];

const OWN: Column<Gateway> = {
  title: "A budget of its own",
  cell: (gateway) => (
    <BudgetForm
      key={gateway.id}
      subject={`the budget of ${gateway.id}`}
      path={route`gateways/${gateway.id}/budget`}
      current={gateway.budgets.find(({ kind }) => kind === "central")?.budget}
      caution={
        spentBudget(gateway, Date.now()) &&
        "The gateway has hung up, and learns of this at its next daily connection."
      }
    />
  ),
};

export function Budgets({ fleet: { gateways }, admin }: ViewProps) {
  const controller = useController(2 * SECOND);
  const conflicts = controller.value?.conflicts ?? [];
  return (
    <>
      <div class="sided wide">
        <Card title="Gateways" flush>
          {gateways.length === 0 ? (
            <Empty title="No gateway has connected yet" />
          ) : (
            <Table
              label="Budgets"
              rows={gateways}
              step={25}
              folding
              columns={admin ? [...COLUMNS, OWN] : COLUMNS}
            />
          )}
        </Card>
        <Card title="Pool">
          <p class="muted">The controller deals it out among the gateways with no budget of their own.</p>
          <Loaded from={controller}>
            {({ pool }) => (
              <>
                {pool === null ? (
                  <p>There is no pool.</p>
                ) : (
                  <div>
                    <BudgetMeter label="The pool" budget={pool} />
                    <p class="muted small">
                      {pool.budget} · renews <Time at={pool.to} />. Its first day or month is cut to the time
                      that was left.
                    </p>
                  </div>
                )}
                {admin && (
                  <BudgetForm
                    subject="the pool"
                    path="budget"
                    current={pool?.budget}
                    onChange={controller.reload}
                  />
                )}
              </>
            )}
          </Loaded>
          {admin && (
            <p class="muted small">
              Write <code>500kB/day</code>, <code>20MB/month</code> or <code>20MB/month from 15</code>.
              Budgets renew at midnight, UTC.
            </p>
          )}
        </Card>
      </div>
      {conflicts.length > 0 && <Conflicts conflicts={conflicts} />}
    </>
  );
}
