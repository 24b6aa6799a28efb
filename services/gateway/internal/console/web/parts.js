// The pieces that pages share. Preact makes a text node of every string, and nothing here is parsed as markup.
import { h } from "preact";
import { useRef, useState } from "preact/hooks";
import htm from "./third_party/htm/htm.mjs";
import { number, plain, sentence, words } from "./format.js";

export const html = htm.bind(h);

export const hasEnded = (sandbox) => sandbox.state === "stopped" || sandbox.state === "failed";
export const sandboxLink = (id, tab) => `#/sandboxes/${encodeURIComponent(id)}${tab ? `/${tab}` : ""}`;

export const Badge = ({ tone = "quiet", children }) => html`<span class="badge ${tone}">${children}</span>`;

const tones = { queued: "warn", starting: "info", running: "good", paused: "info", stopping: "warn", failed: "bad" };

export function State({ sandbox }) {
  if (sandbox.state === "running" && sandbox.health === "unhealthy") return html`<${Badge} tone="bad">Unhealthy<//>`;
  if (sandbox.state === "stopped" && sandbox.reason === "finished") {
    return html`<${Badge} tone=${sandbox.failed ? "bad" : "quiet"}>${sandbox.exit_code ? `Exit ${sandbox.exit_code}` : "Finished"}<//>`;
  }
  if (sandbox.state === "stopped" && sandbox.failed) {
    return html`<${Badge} tone="bad">${sentence(words(sandbox.reason === "requested" ? sandbox.state : sandbox.reason))}<//>`;
  }
  return html`<${Badge} tone=${tones[sandbox.state]}>${sentence(words(sandbox.state))}<//>`;
}

export const SandboxLink = ({ id }) => html`<a class="mono" data-row href=${sandboxLink(id)}>${id}</a>`;

export const Labels = ({ labels = {} }) =>
  Object.entries(labels).map(([key, value]) => html`<bdi class="label">${plain(value ? `${key}=${value}` : key)}</bdi>`);

// Work is what a row of the fleet is there to do. A default branch would only repeat its id.
export const Work = ({ row }) => html`
  ${row.name && html`<strong>${row.name} </strong>`}
  ${row.branch && row.branch !== `godel/${row.id}` && html`<bdi class="branch">${plain(row.branch)}</bdi>`}
  <${Labels} labels=${row.labels} />
  ${row.command && html`<bdi class="mono dim" title=${row.command}>${plain(row.command)}</bdi>`}`;

// Message sets what the API puts between backticks as code.
export const Message = ({ text }) => plain(text).split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

export const Problem = ({ error }) => error && html`<p class="notice bad" role="alert"><${Message} text=${sentence(error.message)} /></p>`;

export const Empty = ({ title, command, children }) => html`
  <div class="empty">
    <h2>${title}</h2>
    <p>${children}</p>
    ${command && html`<code>${command}</code>`}
  </div>`;

// Pending stands in for an answer that has not come.
export const Pending = ({ error }) => (error ? html`<${Problem} error=${error} />` : html`<p class="loading" role="status">Loading…</p>`);

export const Heading = ({ title, children }) => html`<header class="heading"><h1>${title}</h1><p>${children}</p></header>`;

export function Meter({ value, most, label, tone }) {
  const share = Math.min(1, value / most);
  return html`
    <div class="meter ${tone ?? (share >= 1 ? "bad" : share >= 0.8 ? "warn" : "")}" role="meter" aria-label=${label} aria-valuenow=${Math.round(100 * share)}>
      <div style=${{ width: `${100 * share}%` }}></div>
    </div>`;
}

// Guides draws a row's place in a tree. Each says, for a level above the row, whether a later sibling follows.
export const Guides = ({ guides }) =>
  guides.map((more, level) => html`<span class="guide ${more ? "more" : ""} ${level === guides.length - 1 ? "elbow" : ""}"></span>`);

// Table takes columns as [title, class].
export const Table = ({ columns, children }) => html`
  <div class="scroller">
    <table>
      <thead><tr>${columns.map(([title, kind]) => html`<th scope="col" class=${kind}>${title}</th>`)}</tr></thead>
      <tbody>${children}</tbody>
    </table>
  </div>`;

const pageSize = 100;

// Paged draws one page of items, which keeps a long list quick. A new key goes back to the first.
export function Paged({ items, children: draw }) {
  const [wanted, setPage] = useState(0);
  const last = Math.max(0, Math.ceil(items.length / pageSize) - 1);
  const page = Math.min(wanted, last);
  const shown = items.slice(page * pageSize, (page + 1) * pageSize);
  const turn = (to) => {
    if (to < 0 || to > last) return;
    setPage(to);
    scrollTo(0, 0);
  };
  return html`
    ${draw(shown)}
    ${last > 0 && html`
      <div class="pager">
        <span>${number(page * pageSize + 1)}–${number(page * pageSize + shown.length)} of ${number(items.length)}</span>
        <button data-key="[" aria-disabled=${page === 0} onClick=${() => turn(page - 1)}>Previous</button>
        <button data-key="]" aria-disabled=${page === last} onClick=${() => turn(page + 1)}>Next</button>
      </div>`}`;
}

// Confirm is a button that asks first.
export function Confirm({ label, question, onConfirm, children }) {
  const dialog = useRef();
  const answer = (yes) => {
    dialog.current.close();
    if (yes) onConfirm();
  };
  return html`
    <button onClick=${() => dialog.current.showModal()}>${label}…</button>
    <dialog ref=${dialog} aria-label=${question}>
      <h2>${question}</h2>
      <p>${children}</p>
      <div class="actions">
        <button onClick=${() => answer(false)}>Cancel</button>
        <button class="primary" onClick=${() => answer(true)}>${label}</button>
      </div>
    </dialog>`;
}
