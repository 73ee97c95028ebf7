/** Lays out the sliders, and the views of the relay's report that change with them. */

import { useState } from "preact/hooks";

import { Card, Empty } from "../shared/ui";
import { Figures } from "./Figures";
import { MeasureTable } from "./MeasureTable";
import { SeriesView } from "./SeriesView";
import { Sliders } from "./Sliders";
import type { Relay } from "./relay/client";
import type { Changes, Report, Series } from "./relay/module";

interface Props {
  relay: Relay;
  report: Report;
  changes: Changes;
  onChange: (changes: Changes) => void;
}

export function Results({ relay, report, changes, onChange }: Props) {
  const [wanted, setWanted] = useState<Partial<Pick<Series, "measure" | "device">>>({});
  const ofMeasure = report.series.filter(({ measure }) => measure === wanted.measure);
  const among = ofMeasure.length > 0 ? ofMeasure : report.series;
  const series = among.find(({ device }) => device === wanted.device) ?? among[0];
  const measure = report.measures.find(({ name }) => name === series?.measure);
  const choose = (more: typeof wanted) =>
    setWanted({ measure: series?.measure, device: series?.device, ...more });

  return (
    <>
      <Figures report={report} measure={measure} />
      <div class="bench">
        {series && measure ? (
          <SeriesView relay={relay} report={report} series={series} measure={measure} onChoose={choose} />
        ) : (
          <Card title="Readings">
            <Empty title="Nothing to draw">All of this file's readings are text.</Empty>
          </Card>
        )}
        <Sliders report={report} measure={measure} changes={changes} onChange={onChange} />
        <MeasureTable
          report={report}
          shown={measure}
          onChoose={(name) => choose({ measure: name })}
          onChange={onChange}
        />
      </div>
    </>
  );
}
