/** The Control view, whose tabs hold everything that can be changed on gateways from central. */

import { type ViewProps, takesOrders } from "../../shared/status";
import { Choice, Empty, Notice } from "../../shared/ui";
import { change } from "../location";
import { Budgets } from "./Budgets";
import { Decisions } from "./Decisions";
import { Modules } from "./Modules";
import { Policies } from "./Policies";

const TABS = [
  { id: "policies", title: "Policies", Tab: Policies },
  { id: "budgets", title: "Budgets", Tab: Budgets },
  { id: "controller", title: "Controller", Tab: Decisions },
  { id: "modules", title: "Modules", Tab: Modules },
] as const;

export function Control({ fleet, params, admin }: ViewProps) {
  const { id, Tab } = TABS.find((tab) => tab.id === params.get("tab")) ?? TABS[0];
  const gateways = fleet.gateways.filter(takesOrders);
  return (
    <>
      <div class="row">
        <h1 class="unseen">Control</h1>
        <Choice
          label="Subject"
          options={TABS.map((tab) => [tab.id, tab.title] as const)}
          value={id}
          onChange={(tab) => change({ tab })}
        />
      </div>
      {!admin && id !== "controller" && (
        <Notice tone="info">Changing anything here needs the admin token.</Notice>
      )}
      {gateways.length > 0 || id === "budgets" ? (
        <Tab fleet={{ gateways }} params={params} admin={admin} />
      ) : (
        <Empty title="There is no gateway to give orders to" />
      )}
    </>
  );
}
