// Not a module: it must run before the first paint, or a dark page would flash white.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const chosen = () => {
    try {
      return localStorage.getItem("theme");
    } catch {
      return null; // The browser forbids storage.
    }
  };
  const apply = (theme) => {
    document.documentElement.dataset.bsTheme = theme ?? (system.matches ? "dark" : "light");
    document.dispatchEvent(new Event("themechange"));
  };

  apply(chosen());
  system.addEventListener("change", () => apply(chosen()));
  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const theme = document.documentElement.dataset.bsTheme === "dark" ? "light" : "dark";
    apply(theme);
    // Choosing what the system has goes back to following the system.
    if ((theme === "dark") === system.matches) localStorage.removeItem("theme");
    else localStorage.setItem("theme", theme);
  });
}
