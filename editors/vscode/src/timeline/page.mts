// Draws the timeline inside its webview. Names come from the program, so they are only ever set as text.
import type { Action, Mark, Part, State, Track } from "./model.js";

declare function acquireVsCodeApi(): { postMessage(action: Action): void };

const host = acquireVsCodeApi();

function element(tag: string, className: string, ...children: (Node | string)[]): HTMLElement {
	const made = Object.assign(document.createElement(tag), { className });
	made.append(...children);
	return made;
}

function button(className: string, title: string, action: Action, ...children: (Node | string)[]): HTMLElement {
	const made = Object.assign(element("button", className, ...children), { title });
	made.addEventListener("click", (event) => {
		event.stopPropagation();
		host.postMessage(action);
	});
	return made;
}

function goTo(track: Track, position: string): Action {
	return { request: "goToPosition", track: track.id, position };
}

/** The bar starts at main if nothing of interest is earlier: a short run is nearly all the dynamic loader's. */
function firstTick(track: Track): number {
	const first = track.marks[0];
	return first?.kind === "main" && first.tick <= track.current.tick ? first.tick : track.begin.tick;
}

function drawBar(track: Track): HTMLElement {
	const first = firstTick(track);
	const length = Math.max(track.end.tick - first, 1);
	const percent = (tick: number) => `${(100 * (tick - first)) / length}%`;
	const [past, cursor] = [element("div", "past"), element("div", "cursor")];
	past.style.width = cursor.style.left = percent(track.current.tick);
	const pins = track.marks.map((mark) => {
		const pin = button(`pin ${mark.kind}`, `${mark.label}, ${mark.location}`, goTo(track, mark.position));
		pin.style.left = percent(mark.tick);
		return pin;
	});
	const bar = Object.assign(element("div", "bar", past, cursor, ...pins), { title: "Click to go there" });
	bar.addEventListener("click", (event) => {
		const { left, width } = bar.getBoundingClientRect();
		const tick = first + Math.round((length * Math.max(event.clientX - left, 0)) / width);
		host.postMessage(goTo(track, tick >= track.end.tick ? "end" : String(tick)));
	});
	return bar;
}

function drawRow(track: Track, mark: Mark): HTMLElement {
	const parts = [element("span", `symbol ${mark.kind}`), element("span", "label", mark.label), element("span", "location", mark.location)];
	const row = element("li", "", button("go", `Go to ${mark.position}`, goTo(track, mark.position), ...parts));
	row.classList.toggle("here", mark.position === track.current.position);
	if (mark.kind === "bookmark") {
		row.append(button("delete", `Delete ${mark.label}`, { request: "deleteBookmark", track: track.id, name: mark.label }, "×"));
	}
	return row;
}

function drawTrack(track: Track, running: boolean): HTMLElement {
	const { begin, current, end, marks } = track;
	const behind = end.tick - current.tick;
	const distance = current.position === end.position ? "at the end" : `${behind.toLocaleString("en")} ticks before the end`;
	const status = running ? "running" : `${current.location}, ${distance}`;
	const rows = [{ ...begin, kind: "edge", label: "Beginning", location: "" }, ...marks];
	if (marks.at(-1)?.position !== end.position) {
		rows.push({ ...end, kind: "edge", label: "End", location: "" });
	}
	const header = element("header", "", element("span", "label", track.name), element("span", "location", status));
	const list = element("ul", "", ...rows.map((mark) => drawRow(track, mark)));
	return element("section", "", element("div", "overview", header, drawBar(track)), list);
}

function drawPart(part: Part): HTMLElement {
	const symbol = element("span", `symbol ${part.ending.startsWith("was ended by") ? "crash" : "process"}`);
	const label = element("span", "label", `${part.name} (${part.pid})`);
	const action: Action = { request: "goToPart", part: part.part };
	const go = button("go", `Part ${part.part}, which ${part.ending}`, action, symbol, label, element("span", "location", part.state));
	return element("li", part.shown ? "here" : "", go);
}

function drawParts(parts: Part[]): HTMLElement {
	return element("section", "parts", element("header", "", "Processes"), element("ul", "", ...parts.map(drawPart)));
}

window.addEventListener("message", ({ data: state }: MessageEvent<State>) => {
	const tracks = state.tracks.map((track) => drawTrack(track, state.running));
	if (state.parts?.length) {
		tracks.push(drawParts(state.parts));
	}
	document.body.inert = state.running;
	document.body.replaceChildren(
		...(tracks.length ? tracks : [element("p", "", state.message ?? "The history is shown at the first stop.")]),
	);
});
host.postMessage({ request: "timeline" });
