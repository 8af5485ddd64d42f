// Keeps the keyboard focus while the content of a container is replaced.

const getKey = (link) => link.dataset.key ?? link.getAttribute("href");
const getRowKey = (link) => [...(link.closest("tr")?.querySelectorAll("a") ?? [])].map(getKey).join(" ");

// Focus moves to the same link, preferably in the same row, wherever that row now is. If the link no longer
// exists, it moves to the link with the nearest index, or else to `container`.
export function replaceKeepingFocus(container, nodes) {
  const listLinks = () => [...container.querySelectorAll("a[href]")];
  const focusedLink = document.activeElement;
  const focusedIndex = listLinks().indexOf(focusedLink);
  container.replaceChildren(...nodes);
  if (focusedIndex < 0) return;

  const links = listLinks();
  const [key, rowKey] = [getKey(focusedLink), getRowKey(focusedLink)];
  const computeDistance = (link, index) =>
    Math.abs(index - focusedIndex) + (links.length + focusedIndex) * (getKey(link) !== key ? 2 : getRowKey(link) !== rowKey ? 1 : 0);
  const distances = links.map(computeDistance);
  if (!links.length) container.tabIndex = -1;
  (links[distances.indexOf(Math.min(...distances))] ?? container).focus({ preventScroll: true });
}
