// What the browser remembers: the token, and the colour theme.

const TOKEN = "tunewright.token";
const THEME = "tunewright.theme";
const THEMES = ["system", "light", "dark"];

/** A browser may forbid storage. What would be stored then lasts as long as the page. */
function storage(name) {
  try {
    return window[name];
  } catch {
    const items = new Map();
    return { getItem: items.get.bind(items), setItem: items.set.bind(items), removeItem: items.delete.bind(items) };
  }
}

const lasting = storage("localStorage");
const passing = storage("sessionStorage");

export const token = () => passing.getItem(TOKEN) ?? lasting.getItem(TOKEN);

export function forgetToken() {
  passing.removeItem(TOKEN);
  lasting.removeItem(TOKEN);
}

export function keepToken(secret, beyondThisTab) {
  forgetToken();
  (beyondThisTab ? lasting : passing).setItem(TOKEN, secret);
}

export const theme = () => THEMES.find((name) => name === lasting.getItem(THEME)) ?? "system";

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
  dispatchEvent(new Event("themechange"));
}

export function nextTheme() {
  lasting.setItem(THEME, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  applyTheme();
}
