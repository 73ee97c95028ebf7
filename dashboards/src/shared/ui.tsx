/** The small components that the dashboard and the playground share. Their styles are in base.css. */

import type { ComponentChildren as Children } from "preact";

import "./base.css";
import logo from "./logo.svg";
import { setTheme, useTheme } from "./theme";
import { ZonePicker } from "./zone";

export type Tone = "good" | "warn" | "bad" | "info";

export function TopBar({ links, children }: { links?: Children; children?: Children }) {
  const other = useTheme() === "dark" ? "light" : "dark";
  return (
    <header class="top">
      <span class="brand">
        <img src={logo} alt="" width="24" height="24" />
        Weir
      </span>
      {links && <nav aria-label="Views">{links}</nav>}
      <div class="row">
        {children}
        <ZonePicker />
        <button
          class="quiet"
          aria-label={`Use the ${other} theme`}
          title={`Use the ${other} theme`}
          onClick={() => setTheme(other)}
        >
          <svg viewBox="0 0 16 16" width="16" height="16" aria-hidden="true">
            <circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor" stroke-width="1.5" />
            <path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" />
          </svg>
        </button>
      </div>
    </header>
  );
}

interface CardProps {
  title: string;
  actions?: Children;
  /** Removes the padding, as suits a table. */
  flush?: boolean;
  children: Children;
}

export function Card({ title, actions, flush, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {actions && <div class="row">{actions}</div>}
      </header>
      {flush ? children : <div class="stack">{children}</div>}
    </section>
  );
}

/** Shows one headline figure. Put several in a `.stats` element. */
export function Stat({
  label,
  value,
  note,
  tone,
}: {
  label: string;
  value: string;
  note?: Children;
  tone?: Tone;
}) {
  return (
    <dl class={`card stat ${tone ?? ""}`}>
      <dt>{label}</dt>
      <dd>{value}</dd>
      {note && <dd>{note}</dd>}
    </dl>
  );
}

export function Badge({ tone, children }: { tone?: Tone; children: Children }) {
  return <span class={`badge ${tone ?? ""}`}>{children}</span>;
}

export function Notice({ tone, children }: { tone: Tone; children: Children }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {children}
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: Children }) {
  return (
    <div class="empty" role="status">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Field({ label, children }: { label: string; children: Children }) {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
    </label>
  );
}

interface OptionsProps<T> {
  label: string;
  /** Values, or pairs of a value and its label. */
  options: readonly (T | readonly [T, string])[];
  value: T | undefined;
  onChange: (value: T) => void;
}

function named<T extends string>(option: T | readonly [T, string]): readonly [T, string] {
  return typeof option === "string" ? [option, option] : option;
}

/** Shows a few options as buttons side by side, of which one is pressed. */
export function Choice<T extends string>({ label, options, value, onChange }: OptionsProps<T>) {
  return (
    <div class="choice" role="group" aria-label={label}>
      {options.map(named).map(([option, name]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {name}
        </button>
      ))}
    </div>
  );
}

export function Select<T extends string>({ label, options, value, onChange }: OptionsProps<T>) {
  return (
    <Field label={label}>
      <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value as T)}>
        {options.map(named).map(([option, name]) => (
          <option key={option} value={option}>
            {name}
          </option>
        ))}
      </select>
    </Field>
  );
}
