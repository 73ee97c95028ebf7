/** Light or dark: the system's choice until the user makes one. */

import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

const KEY = "weir.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

const chosen = localStorage.getItem(KEY);
if (chosen !== null) root.dataset.theme = chosen;

function current(): Theme {
  return (root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "dark" : "light";
}

export function setTheme(theme: Theme): void {
  root.dataset.theme = theme;
  localStorage.setItem(KEY, theme);
  system.dispatchEvent(new Event("change"));
}

export function useTheme(): Theme {
  const [theme, set] = useState(current);
  useEffect(() => {
    const update = () => set(current());
    system.addEventListener("change", update);
    return () => system.removeEventListener("change", update);
  }, []);
  return theme;
}

/** Resolves tokens such as `--accent` for a canvas, which understands neither var() nor light-dark(). */
export function palette(): (token: string) => string {
  const known = new Map<string, string>();
  return (token) => {
    let colour = known.get(token);
    if (colour === undefined) {
      const probe = root.appendChild(document.createElement("i"));
      probe.style.color = `var(${token})`;
      colour = getComputedStyle(probe).color;
      probe.remove();
      known.set(token, colour);
    }
    return colour;
  };
}
