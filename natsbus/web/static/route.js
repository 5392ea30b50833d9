// Where the reader is. It all lives in the address's fragment, so Back, reload and bookmarks work.

export const route = () => ({ view: "traffic", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

export const href = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

/** The current place with some of it changed. */
export const here = (changes) => href({ ...route(), ...changes });

/** An id ends in its thread's token, and within one thread the page of earlier messages stays. */
export function threadHref(id) {
  const { thread, earlier } = route();
  return here({ thread: id, earlier: id?.slice(-10) === thread?.slice(-10) && earlier });
}

export function addressHref(address) {
  return href({ view: address.startsWith("#") ? "channel" : "session", name: address });
}
