/** The time zone in which both apps show times. It is the browser's until the user chooses one. */

import { type ComponentChildren as Children, createContext } from "preact";
import { useContext, useMemo, useState } from "preact/hooks";

import { dateTime, wholeSeconds, withTimesIn, zoneName } from "./time";

const ZONE_STORAGE_KEY = "weir.zone";
const BROWSER_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;
const ZONES = [...new Set([BROWSER_ZONE, "UTC", ...Intl.supportedValuesOf("timeZone")])];

const ZoneContext = createContext<{ zone: string; choose?: (zone: string) => void }>({ zone: BROWSER_ZONE });

export function ZoneProvider({ children }: { children: Children }) {
  const [zone, setZone] = useState(() => {
    const stored = localStorage.getItem(ZONE_STORAGE_KEY);
    return ZONES.find((each) => each === stored) ?? BROWSER_ZONE;
  });
  const value = useMemo(() => {
    const choose = (chosen: string) => {
      localStorage.setItem(ZONE_STORAGE_KEY, chosen);
      setZone(chosen);
    };
    return { zone, choose };
  }, [zone]);
  return <ZoneContext.Provider value={value}>{children}</ZoneContext.Provider>;
}

export function useZone(): string {
  return useContext(ZoneContext).zone;
}

/** Shows the zone's short name. An invisible list of all zones lies over it, as their names are too long for a phone. */
export function ZonePicker() {
  const { zone, choose } = useContext(ZoneContext);
  const options = useMemo(() => ZONES.map((each) => <option key={each}>{each}</option>), []);
  return (
    <span class="zone" title={`Time zone: ${zone}`}>
      <span aria-hidden="true">{zoneName(Date.now(), zone)} ▾</span>
      <select aria-label="Time zone" value={zone} onChange={(event) => choose?.(event.currentTarget.value)}>
        {options}
      </select>
    </span>
  );
}

/** Shows a time to the second. `at` is in RFC 3339, or in milliseconds since 1970. */
export function Time({ at }: { at: string | number }) {
  const time = new Date(at);
  return <time dateTime={time.toISOString()}>{dateTime(wholeSeconds(time.getTime()), useZone())}</time>;
}

/** Shows one of central's sentences, with its times in the user's zone and what is between backticks as code. */
export function Sentence({ text }: { text: string }) {
  const parts = withTimesIn(text, useZone()).split("`");
  return <>{parts.map((part, index) => (index % 2 === 1 ? <code>{part}</code> : part))}</>;
}
