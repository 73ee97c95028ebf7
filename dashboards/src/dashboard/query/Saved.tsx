/** Lists, saves and removes the queries that central keeps: continuous queries and published pages. */

import type { ComponentChildren as Children } from "preact";
import { useState } from "preact/hooks";

import { request, route } from "../../shared/api";
import type { ContinuousQuery, ContinuousStatus, Page } from "../../shared/apiTypes";
import { Badge, Card, Empty, Field } from "../../shared/ui";
import { Form } from "../Form";
import { Loaded, type Loading, useAction } from "../hooks";
import { href, pageLink } from "../location";
import { Table } from "../Table";
import { ContinuousForm } from "./ContinuousForm";
import { type SavedQueries, loadSaved } from "./savedQueries";

/** A row of the list. `path` is its route in the API, and `link` opens its answer. */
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

function entriesOf({ queries, pages }: SavedQueries): Entry[] {
  return [
    ...queries.map((query) => ({
      name: query.name,
      path: route`queries/${query.name}`,
      link: href("query", { continuous: query.name }),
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

interface SavedProps {
  saved: Loading<SavedQueries>;
  /** The query whose answer is on screen. Nothing can be saved without one, or while the editor holds another. */
  sql: string | undefined;
  chart: boolean;
  admin: boolean;
}

export function Saved({ saved, sql, chart, admin }: SavedProps) {
  const [form, setForm] = useState<"continuous" | "page">();
  const action = useAction(sql);
  /** `message` is shown on success. */
  const save = (list: keyof SavedQueries, name: string, body: ContinuousQuery | Page, message: Children) =>
    action.run(async () => {
      const path = route`${list}/${name}`;
      // The list on screen may be some seconds old.
      const isTaken = (await loadSaved())[list].some((entry) => entry.name === name);
      if (isTaken && !confirm(`“${name}” is saved already. Replace it?`)) return null;
      await request(path, { method: "PUT", body });
      saved.reload();
      setForm(undefined);
      return message;
    });
  const remove = ({ name, path }: Entry) => {
    if (!confirm(`Remove “${name}”?`)) return;
    action.run(async () => {
      await request(path, { method: "DELETE" });
      saved.reload();
      return null;
    });
  };
  const saveContinuous = (name: string, query: ContinuousQuery) => {
    const where = query.alarm ? "Its alarms show under Fleet, and go" : "Its results go";
    save("queries", name, query, `Saved. ${where} to the topic results/${name}.`);
  };
  const publish = (name: string, page: Page) => {
    const link = pageLink(name);
    save(
      "pages",
      name,
      page,
      <>
        Published at <a href={link}>{link}</a>
      </>,
    );
  };
  const opener = (which: typeof form, label: string) => (
    <button
      aria-expanded={form === which && sql !== undefined}
      disabled={sql === undefined}
      title={sql === undefined ? "Run the query first" : undefined}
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
      {form === "continuous" && sql !== undefined && (
        <ContinuousForm
          busy={action.busy}
          onSave={(name, terms) => saveContinuous(name, { sql, ...terms })}
        />
      )}
      {form === "page" && sql !== undefined && (
        <Form
          onSubmit={(text) =>
            publish(text("name"), { sql, chart, title: text("title"), description: text("description") })
          }
        >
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
      <Loaded from={saved}>
        {(lists) =>
          lists.queries.length + lists.pages.length === 0 ? (
            <Empty title="Nothing is saved yet" />
          ) : (
            <Table
              label="Saved queries"
              rows={entriesOf(lists)}
              columns={[
                { title: "Query", cell: ({ name, link }) => <a href={link}>{name}</a> },
                { title: "Kind", cell: ({ kind }) => kind },
                {
                  title: "",
                  numeric: true,
                  cell: (entry) =>
                    admin && (
                      <button class="quiet" aria-label={`Remove ${entry.name}`} onClick={() => remove(entry)}>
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
