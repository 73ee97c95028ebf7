/** Edits a stream's policy, the TOML that says how it is compressed, and sends it to gateways or pins it. */

import { useState } from "preact/hooks";

import { request, route } from "../../shared/api";
import type { StreamStatus } from "../../shared/apiTypes";
import { plural } from "../../shared/format";
import type { ViewProps } from "../../shared/status";
import { Card, Empty, Notice } from "../../shared/ui";
import { PolicyVersion } from "../badges";
import { Loaded, useAction, useLoad } from "../hooks";
import { href } from "../location";
import { Steered } from "../Steered";
import { Table } from "../Table";
import { orderEach } from "./orders";

interface Target {
  gateway: string;
  stream: StreamStatus;
}

export function Policies({ fleet, params, admin }: ViewProps) {
  const targets = fleet.gateways.flatMap(({ id, streams }) =>
    streams.filter(({ active }) => active).map((stream) => ({ gateway: id, stream })),
  );
  const chosen =
    targets.find(
      ({ gateway, stream }) => gateway === params.get("gateway") && stream.name === params.get("stream"),
    ) ?? targets[0];
  if (!chosen) return <Empty title="No gateway has reported a stream yet" />;
  const peers = targets
    .filter(({ stream }) => stream.name === chosen.stream.name)
    .map(({ gateway }) => gateway);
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
                <a href={href("control", { gateway, stream: stream.name }, params)}>
                  {stream.name} at {gateway}
                </a>
              ),
            },
            { title: "Policy", cell: ({ stream }) => <PolicyVersion stream={stream} /> },
          ]}
        />
      </Card>
      <PolicyEditor key={`${chosen.gateway}/${chosen.stream.name}`} {...chosen} peers={peers} admin={admin} />
    </div>
  );
}

function PolicyEditor({ gateway, stream, peers, admin }: Target & { peers: string[]; admin: boolean }) {
  const path = (id: string) => route`gateways/${id}/policies/${stream.name}`;
  const running = useLoad(
    "policy",
    async (signal) => (await request(path(gateway), { signal })).text(),
    `${stream.policy_version} ${stream.frames}`,
  );
  const [draft, setDraft] = useState<string>();
  const [everywhere, setEverywhere] = useState(false);
  const action = useAction();
  const gateways = everywhere ? peers : [gateway];
  const send = (body: string | undefined) =>
    action.run(async () => {
      await orderEach(gateways, (id) =>
        request(path(id), { method: body === undefined ? "DELETE" : "PUT", body }),
      );
      if (body === undefined) setDraft(undefined);
      return `Ordered for ${plural(gateways.length, "gateway")}. One that is offline gets it when it is back.`;
    });
  const pin = (pinned: boolean) =>
    action.run(async () => {
      await orderEach(gateways, (id) => request(`${path(id)}/pin`, { method: pinned ? "PUT" : "DELETE" }));
      const where = plural(gateways.length, "gateway");
      return pinned
        ? `Pinned at ${where}. The controller leaves its period and tolerances alone.`
        : `Unpinned at ${where}. The controller may steer it.`;
    });

  return (
    <Card title={`Policy of ${stream.name} at ${gateway}`}>
      {stream.policy_error !== null && (
        <Notice tone="bad">The gateway refused the last order: {stream.policy_error}</Notice>
      )}
      <Steered gateway={gateway} stream={stream} />
      <Loaded from={running}>
        {(text) => (
          <>
            <textarea
              aria-label="Policy"
              rows={16}
              spellcheck={false}
              autocapitalize="off"
              readOnly={!admin}
              value={draft ?? text}
              onInput={(event) => setDraft(event.currentTarget.value)}
            />
            {admin && (
              <div class="row">
                <button
                  class="primary"
                  disabled={action.busy || (!everywhere && (draft ?? text) === text)}
                  onClick={() => send(draft ?? text)}
                >
                  Apply
                </button>
                <button
                  disabled={action.busy || (!everywhere && stream.wanted_policy_version === 0)}
                  onClick={() => send(undefined)}
                >
                  Return to the config file
                </button>
                <button
                  disabled={action.busy}
                  title="The controller leaves a pinned policy's period and tolerances alone"
                  onClick={() => pin(!stream.pinned)}
                >
                  {stream.pinned ? "Unpin" : "Pin"}
                </button>
                {peers.length > 1 && (
                  <label>
                    <input
                      type="checkbox"
                      checked={everywhere}
                      onChange={(event) => setEverywhere(event.currentTarget.checked)}
                    />{" "}
                    On all {peers.length} gateways with this stream
                  </label>
                )}
              </div>
            )}
          </>
        )}
      </Loaded>
      {action.outcome}
    </Card>
  );
}
