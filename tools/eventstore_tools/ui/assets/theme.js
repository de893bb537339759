// Light or dark: as the system has it, until the reader chooses.

import { byId } from "./dom.js";

const root = document.documentElement;

root.dataset.theme = localStorage.getItem("eventstore-theme") ?? "";

byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("eventstore-theme", root.dataset.theme);
});
