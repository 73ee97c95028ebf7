/** Shows a published page: the answer of one query that an admin has made visible without a token. */

import { useEffect } from "preact/hooks";

import { request, route } from "../shared/api";
import type { PublicPage } from "../shared/apiTypes";
import { SECOND } from "../shared/format";
import { TopBar } from "../shared/ui";
import { Time } from "../shared/zone";
import { type KeepingDigits, parseKeepingDigits } from "./answer";
import { Loaded, useLoad, useNow } from "./hooks";
import { plainHeading } from "./results/buckets";
import { isInexact } from "./results/cells";
import { ResultChart } from "./results/ResultChart";
import { ResultTable } from "./results/ResultTable";

type Page = KeepingDigits<PublicPage>;

export function PublishedPage({ name }: { name: string }) {
  const page = useLoad(
    name,
    async (signal) =>
      parseKeepingDigits(await (await request(route`pages/${name}`, { signal })).text()) as Page,
    useNow(15 * SECOND),
  );
  const title = page.value?.title;
  useEffect(() => {
    document.title = title ?? "Weir";
  }, [title]);
  return (
    <>
      <TopBar />
      <main class="published">
        <Loaded from={page}>
          {({ description, chart, answered, lost, unobserved, answer }) => (
            <>
              <header>
                <h1>{title}</h1>
                <p class="muted">{description}</p>
              </header>
              <Content answer={answer} chart={chart} />
              <p class="muted small">
                Updated <Time at={answered} />.{!answer.complete && " Some readings have yet to arrive."}
                {lost && " Some readings were lost, and are not included."}
                {unobserved && " Nothing was recorded for a while, so some readings may have been missed."}
                {answer.possible && " A row marked as possible may not belong in the answer."}
                {answer.filled && " A row marked as filled has values that were not measured."}
                {answer.rows.flat().some(isInexact) &&
                  " Where a range is given, the true value is certain to lie within it."}
              </p>
            </>
          )}
        </Loaded>
      </main>
    </>
  );
}

function Content({ answer, chart }: Pick<Page, "answer" | "chart">) {
  const table = (
    <ResultTable
      answer={{ ...answer, columns: answer.columns.map(plainHeading) }}
      step={25}
      folding={answer.columns.length > 2}
    />
  );
  if (!chart || answer.rows.length === 0) return <div class="card">{table}</div>;
  return (
    <div class="card">
      <ResultChart answer={answer} />
      <details>
        <summary class="more muted">As a table</summary>
        {table}
      </details>
    </div>
  );
}
