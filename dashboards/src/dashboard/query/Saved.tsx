/** Lists, saves and removes the queries that central keeps: continuous queries and published pages. */

import type { ComponentChildren as Children } from "preact";
import { useState } from "preact/hooks";

import { json, request, route } from "../../shared/api";
import type { ContinuousQuery, ContinuousStatus, NamedPage, Page } from "../../shared/apiTypes";
import { Badge, Card, Empty, Field } from "../../shared/ui";
import { Form } from "../Form";
import { Loaded, useAction, useLoad } from "../hooks";
import { href, pageLink } from "../location";
import { Table } from "../Table";
import { ContinuousForm, type Terms } from "./ContinuousForm";

/** A row of the list. `path` is its route in the API, and `link` opens its SQL in the editor. */
interface Entry {
  name: string;
  path: string;
  link: string;
  kind: Children;
}

function kindOf({ definition: { window = "", delay, precision, alarm }, sizing }: ContinuousStatus): string {
  if (alarm) return "Alarm, watched by the gateways";
  return [
    `Continuous, with a window of ${window}${sizing ? ` (now ${sizing.window})` : ""}`,
    ...(delay === undefined ? [] : [`a delay of ${delay}`]),
    ...(precision === undefined ? [] : [`a precision of ${precision}`]),
  ].join(", ");
}

async function loadEntries(signal: AbortSignal): Promise<Entry[]> {
  const [queries, pages] = await Promise.all([
    json<ContinuousStatus[]>("queries", { signal }),
    json<NamedPage[]>("pages", { signal }),
  ]);
  return [
    ...queries.map((query) => ({
      name: query.name,
      path: route`queries/${query.name}`,
      link: href("query", { sql: query.definition.sql }),
      kind: (
        <>
          {kindOf(query)} {query.error !== null && <Badge tone="bad">failing</Badge>} {query.error}
        </>
      ),
    })),
    ...pages.map(({ name, title, sql, chart }) => ({
      name,
      path: route`pages/${name}`,
      link: href("query", { sql, show: chart ? "chart" : undefined }),
      kind: (
        <>
          Published as <a href={pageLink(name)}>{title}</a>
        </>
      ),
    })),
  ];
}

export function Saved({ sql, chart, admin }: { sql: string; chart: boolean; admin: boolean }) {
  const entries = useLoad("saved", loadEntries);
  const [form, setForm] = useState<"continuous" | "page">();
  const action = useAction();
  /** Stores `body` at a route or, with no body, removes what is there. `message` is shown on success. */
  const send = (path: string, body: ContinuousQuery | Page | undefined, message: Children) => {
    const taken = entries.value?.find((entry) => entry.path === path);
    if (taken && !confirm(`${body ? "Replace" : "Remove"} “${taken.name}”?`)) return;
    action.run(async () => {
      await request(path, { method: body ? "PUT" : "DELETE", body });
      entries.reload();
      setForm(undefined);
      return message;
    });
  };
  const saveContinuous = (name: string, terms: Terms) => {
    const where = terms.alarm ? "Its alarms show under Fleet, and go" : "Its results go";
    send(route`queries/${name}`, { sql, ...terms }, `Saved. ${where} to the topic results/${name}.`);
  };
  const publish = (text: (name: string) => string) => {
    const link = pageLink(text("name"));
    const body = { sql, chart, title: text("title"), description: text("description") };
    send(
      route`pages/${text("name")}`,
      body,
      <>
        Published at <a href={link}>{link}</a>
      </>,
    );
  };
  const opener = (which: typeof form, label: string) => (
    <button
      aria-expanded={form === which}
      disabled={sql.trim() === ""}
      onClick={() => setForm(form === which ? undefined : which)}
    >
      {label}
    </button>
  );

  return (
    <Card
      title="Saved"
      flush
      actions={admin && [opener("continuous", "Save as continuous…"), opener("page", "Publish as a page…")]}
    >
      {form === "continuous" && <ContinuousForm busy={action.busy} onSave={saveContinuous} />}
      {form === "page" && (
        <Form onSubmit={publish}>
          <p class="muted">
            Anyone who can reach central will see the answer to the query above, as a{" "}
            {chart ? "chart and a table" : "table"}, with no token.
          </p>
          <div class="row fields">
            <Field label="Name">
              <input name="name" required maxLength={64} />
            </Field>
            <Field label="Title">
              <input name="title" required />
            </Field>
            <Field label="Description (optional)">
              <input name="description" size={32} />
            </Field>
            <button class="primary" disabled={action.busy}>
              Publish
            </button>
          </div>
        </Form>
      )}
      {action.outcome && <div class="stack">{action.outcome}</div>}
      <Loaded from={entries}>
        {(rows) =>
          rows.length === 0 ? (
            <Empty title="Nothing is saved yet" />
          ) : (
            <Table
              label="Saved queries"
              rows={rows}
              columns={[
                { title: "Query", cell: ({ name, link }) => <a href={link}>{name}</a> },
                { title: "Kind", cell: ({ kind }) => kind },
                {
                  title: "",
                  numeric: true,
                  cell: ({ name, path }) =>
                    admin && (
                      <button
                        class="quiet"
                        aria-label={`Remove ${name}`}
                        onClick={() => send(path, undefined, null)}
                      >
                        Remove
                      </button>
                    ),
                },
              ]}
            />
          )
        }
      </Loaded>
    </Card>
  );
}
