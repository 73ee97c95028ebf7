/** Lists every gateway's streams, and opens the editor on the policy of one of them. */

import { useState } from "preact/hooks";

import type { ViewProps } from "../../shared/status";
import { Badge, Card, Empty } from "../../shared/ui";
import { PolicyVersion } from "../badges";
import { href } from "../location";
import { Table } from "../Table";
import { useTabStorage } from "../useTabStorage";
import { PolicyEditor, type Target, keyOf } from "./PolicyEditor";
import type { Versioned } from "./policyState";

export function Policies({ fleet, params, admin }: ViewProps) {
  const [drafts, setDraft] = useTabStorage<Versioned>("weir.policy-drafts");
  const targets = fleet.gateways.flatMap(({ id, streams }) =>
    streams.filter(({ active }) => active).map((stream) => ({ gateway: id, stream })),
  );
  const draftOf = (target: Target) => (admin ? drafts[keyOf(target)] : undefined);

  // The stream that opens by default is remembered, so that a gateway which joins does not take over the editor.
  const [opened, setOpened] = useState<string>();
  const fallback = targets.find((target) => keyOf(target) === opened) ?? targets.find(draftOf) ?? targets[0];
  if (!fallback) return <Empty title="No gateway has reported a stream yet" />;
  if (keyOf(fallback) !== opened) setOpened(keyOf(fallback));

  const wantedGateway = params.get("gateway");
  const wantedStream = params.get("stream");
  const chosen = [fallback, ...targets].find(
    ({ gateway, stream }) =>
      gateway === (wantedGateway ?? gateway) && stream.name === (wantedStream ?? stream.name),
  );
  return (
    <div class="halves">
      <Card title="Streams" flush>
        <Table
          label="Policies"
          rows={targets}
          step={20}
          isCurrent={(target) => target === chosen}
          columns={[
            {
              title: "Stream",
              cell: ({ gateway, stream }) => (
                <a class="breakable" href={href("control", { gateway, stream: stream.name }, params)}>
                  {stream.name} at {gateway}
                </a>
              ),
            },
            {
              title: "Policy",
              cell: (target) => (
                <>
                  <PolicyVersion stream={target.stream} />{" "}
                  {draftOf(target) && <Badge tone="warn">draft</Badge>}
                </>
              ),
            },
          ]}
        />
      </Card>
      {chosen ? (
        <PolicyEditor
          key={keyOf(chosen)}
          target={chosen}
          peers={targets.filter(({ stream }) => stream.name === chosen.stream.name)}
          draft={draftOf(chosen)}
          onDraft={(draft) => setDraft(keyOf(chosen), draft)}
          admin={admin}
        />
      ) : (
        <div class="card">
          <Empty title={`There is no ${wantedStream ?? "stream"} at ${wantedGateway ?? "any gateway"}`}>
            Choose a stream from the list.
          </Empty>
        </div>
      )}
    </div>
  );
}
