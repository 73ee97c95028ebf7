/** The light or dark theme. It follows the system's setting until the user chooses one. */

import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

const THEME_STORAGE_KEY = "weir.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

const chosen = localStorage.getItem(THEME_STORAGE_KEY);
if (chosen !== null) root.dataset.theme = chosen;

function current(): Theme {
  return (root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "dark" : "light";
}

export function setTheme(theme: Theme): void {
  root.dataset.theme = theme;
  localStorage.setItem(THEME_STORAGE_KEY, theme);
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

/** Returns a function that resolves CSS variables such as `--accent`, as a canvas knows no var() or light-dark(). */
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
