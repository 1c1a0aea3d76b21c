// How a part of a page asks the main loop for something, without importing it.

/** Draw the page again from the data that it has. */
export const redraw = () => dispatchEvent(new Event("redraw"));

/** Ask the server again now. */
export const refresh = () => dispatchEvent(new Event("refresh"));
