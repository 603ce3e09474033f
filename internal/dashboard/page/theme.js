// The page follows the system's theme, unless the other one has been chosen.

const root = document.documentElement;
const stored = "onceward-theme";
const systemDark = matchMedia("(prefers-color-scheme: dark)");

root.dataset.theme = localStorage.getItem(stored) ?? "system";

document.getElementById("theme")?.addEventListener("click", () => {
  const system = systemDark.matches ? "dark" : "light";
  const next = (root.dataset.theme === "system" ? system : root.dataset.theme) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "system" : next;
  localStorage.setItem(stored, root.dataset.theme);
});
