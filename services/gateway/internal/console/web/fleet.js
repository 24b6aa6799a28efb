// The fleet: every sandbox that the viewer sees.
import { age, count, number, size } from "./format.js";
import { Empty, hasEnded, Heading, html, Paged, SandboxLink, State, Table, Work } from "./parts.js";

const groups = {
  live: ["Live", (row) => !hasEnded(row)],
  running: ["Running", (row) => row.state === "running"],
  queued: ["Queued", (row) => row.state === "queued"],
  paused: ["Paused", (row) => row.state === "paused"],
  failed: ["Failed", (row) => row.failed && !row.retried_as],
  all: ["All", () => true],
};

const searchable = (row) =>
  (row.searchable ??= [row.id, row.name, row.team, row.member, row.state, row.reason, row.backend, row.node, row.branch, row.command, ...Object.entries(row.labels ?? {}).map((pair) => pair.join("="))]
    .join(" ").toLowerCase());

const columns = [["Sandbox", "id"], ["State", "state"], ["Work"], ["Owner", "owner"], ["Backend", "short"], ["Limits", "limits"], ["Age", "short figure"]];

const Row = ({ row }) => html`
  <tr>
    <td><${SandboxLink} id=${row.id} /></td>
    <td title=${row.queue?.waiting_for ?? row.reason}><${State} sandbox=${row} /></td>
    <td><${Work} row=${row} /></td>
    <td>${row.team} <bdi class="dim">${row.member}</bdi></td>
    <td>${row.backend}</td>
    <td class="dim">${row.resources.cpu && `${row.resources.cpu} CPU · ${size(row.resources.memory ?? 0)}`}</td>
    <td class="figure dim">${age(row.created_at)}</td>
  </tr>`;

export function Fleet({ fleet, rows, team, filter, setFilter }) {
  if (!rows.length) {
    return html`
      <${Heading} title="Fleet" />
      <div class="card"><${Empty} title="No sandboxes yet" command="godel spawn --repo . -- make test">Start one, and it shows here as it happens.<//></div>`;
  }
  const terms = filter.text.toLowerCase().split(/\s+/);
  const found = rows.filter((row) => terms.every((term) => searchable(row).includes(term)));
  const shown = found.filter(groups[filter.group][1]);
  const holding = rows.filter((row) => !hasEnded(row) && row.state !== "queued");
  const sum = (name) => holding.reduce((total, row) => total + (row.resources[name] ?? 0), 0);
  return html`
    <${Heading} title="Fleet">${count(holding.length, "sandbox", "sandboxes")} placed, with limits of ${number(sum("cpu"))} CPU and ${size(sum("memory"))} in all<//>
    <div class="tiles" role="group" aria-label="Show">
      ${Object.entries(groups).map(([group, [title, holds]]) => html`
        <button class="tile ${group}" aria-pressed=${group === filter.group} onClick=${() => setFilter({ ...filter, group })}>
          <span>${title}</span><strong>${number(found.filter(holds).length)}</strong>
        </button>`)}
    </div>
    <div class="card">
      <div class="bar">
        <input type="search" data-key="/" aria-label="Search the fleet" placeholder="Search by id, name, label, branch, command or owner"
          value=${filter.text} onInput=${(event) => setFilter({ ...filter, text: event.target.value })} />
        <kbd>/</kbd>
      </div>
      ${shown.length
        ? html`
          <${Paged} key="${team}/${filter.group}/${filter.text}" items=${shown}>
            ${(page) => html`<${Table} columns=${columns}>${page.map((row) => html`<${Row} key=${row.id} row=${row} />`)}<//>`}
          <//>`
        : html`
          <${Empty} title=${filter.text ? "No sandbox matches" : `No ${filter.group} sandboxes`}>
            <button onClick=${() => setFilter({ text: found.length ? filter.text : "", group: "all" })}>Show all ${number(found.length || rows.length)}</button>
          <//>`}
    </div>
    ${fleet.older > 0 && html`<p class="note">This leaves out ${count(fleet.older, "sandbox", "sandboxes")} that ended earlier. <code>godel ls -a</code> lists them.</p>`}`;
}
