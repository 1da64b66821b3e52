// Uses the packaged extension as a user would, and leaves pictures of both themes in screenshots/.
// It needs go, gcc, g++, code-server, chromium, and gdb 14 or later. CODE_SERVER, CHROMIUM and GDB may name the last three.
import assert from "node:assert";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, parse } from "node:path";
import { fileURLToPath } from "node:url";
import { IDE } from "./ide.mjs";
import { withWorkbench, writeJSON } from "./workbench.mjs";

const repository = fileURLToPath(new URL("../../..", import.meta.url));
const screenshots = join(repository, "editors/vscode/screenshots");
const home = mkdtempSync(join(tmpdir(), "backstep-vscode-"));
const folder = join(home, "orders");
const backstep = join(home, "backstep");

function prepare() {
	execFileSync("go", ["build", "-o", backstep, "./cmd/backstep"], { cwd: repository, env: { ...process.env, CGO_ENABLED: "0" } });
	mkdirSync(folder);
	for (const source of ["examples/crasher.c", "debugger/dap/testdata/adder.c", "debugger/dap/testdata/shop.cc"]) {
		const { base, name, ext } = parse(source);
		copyFileSync(join(repository, source), join(folder, base));
		execFileSync(ext === ".c" ? "gcc" : "g++", ["-g", "-pthread", "-o", name, base], { cwd: folder });
	}
	spawnSync(backstep, ["record", "-o", "crash.rec", "--", "./shop", "crash"], { cwd: folder });
	writeJSON(join(folder, ".vscode/settings.json"), { "backstep.path": backstep, "backstep.gdb": process.env.GDB ?? "gdb" });
}

function configure() {
	writeJSON(join(folder, ".vscode/launch.json"), {
		configurations: [
			{ name: "crasher", type: "backstep", request: "launch", program: "./crasher", console: "internalConsole" },
			{ name: "shop", type: "backstep", request: "launch", program: "./shop" },
			// biome-ignore lint/suspicious/noTemplateCurlyInString: VS Code expands it
			{ name: "attach", type: "backstep", request: "attach", pid: "${command:pickProcess}" },
		],
	});
}

/** There is no launch.json yet. */
async function typeAtFirstRun(ide) {
	await ide.open("adder.c", 1);
	// A window that is still starting knows no debugger yet, and only opens the Run view.
	await ide.persist(async (timeout) => {
		await ide.page.keyboard.press("F5");
		await ide.shows(".quick-input-widget", "Which program", timeout);
	});
	await ide.pick("Which program", "adder");
	await ide.shows(".xterm-rows", "numbers?");
	await ide.page.locator(".terminal-wrapper.active .xterm").click();
	await ide.page.keyboard.type("20 22 0\n");
	await ide.stopsAt(12, /sum =\s*42/);
	await ide.shows(".xterm-rows", "the sum is 42");
	await ide.fold("Breakpoints");
	await ide.photograph("typed-input");
	await ide.fold("Program Output");
	await ide.row("Program Output", "numbers?").click();
	await ide.stopsAt(10, /sum =\s*42/); // the frames above may be scrolled out of sight
	await ide.fold("Program Output");
	await ide.button("Continue").click();
	await ide.stopsAt(12, /sum =\s*42/);
	await ide.button("Continue").click();
	await ide.page.locator(".debug-toolbar").waitFor({ state: "hidden" });
	assert(!existsSync(join(folder, ".vscode/launch.json")));
}

async function countHitsInContainers(ide) {
	await ide.open("shop.cc", 27);
	await ide.page.keyboard.press("F9");
	await ide.open("shop.cc", 24);
	await ide.breakOnHit("3");
	await ide.addWatch("orders.size()");
	await ide.addWatch("sum(orders)");
	await ide.addWatch('prices["bread"]');
	await ide.run("debug ", "shop");
	await ide.stopsAt(24, /i =\s*2$/);
	await ide.variable(/name =\s*"corner shop"/).waitFor();
	await ide.watch(/orders.size\(\) =\s*2/).waitFor();
	await ide.watch(/sum\(orders\) =\s*10/).waitFor();
	await ide.button("Continue").click();
	await ide.stopsAt(27, /name =/);
	await ide.useMenu(ide.watch(/prices\["bread"\] =\s*30/), "Go to Previous Change");
	await ide.stopsAt(26, /name =/);
	await ide.button("Reverse").click();
	await ide.stopsAt(24, /i =\s*7$/);
	await ide.watch(/sum\(orders\) =\s*210/).waitFor();
	await ide.type("prices");
	await ide.shows(".repl", '{["apple"] = 10, ["bread"] = 25}');
	await ide.type("-exec bookmark eighth order");
	await ide.mark("eighth order").waitFor();
	await ide.shows(".debug-call-stack", "serve");
	await ide.photograph("containers");
	await ide.endSession();
	await ide.run(">", "Remove All Breakpoints");
}

async function replay(ide) {
	await ide.run(">", "backstep: Open Recording");
	await ide.answer("backstep record", join(folder, "crash.rec"));
	await ide.stopsAt(34, /argc =\s*2/);
	await ide.shows(".exception-widget", "SIGSEGV");
	await ide.watch(/orders.size\(\) =\s*10/).waitFor();
	await ide.run(">", "backstep: Go to Previous Change");
	await ide.answer("Go to the previous change", "orders[9].total");
	await ide.stopsAt(18, /i =\s*9/);
	await ide.run(">", "backstep: Add Bookmark");
	await ide.answer("Name this place", "last order");
	await ide.mark("last order").waitFor();
	await ide.timeline.locator(".bar").click();
	await ide.timeline.locator(".here").waitFor({ state: "detached" });
	await ide.mark("SIGSEGV").click();
	await ide.stopsAt(34, /argc =/);
	await ide.mark("last order").click();
	await ide.stopsAt(18, /i =\s*9/);
	await ide.timeline.locator(".here", { hasText: "last order" }).waitFor();
	await ide.photograph("recording");
	await ide.endSession();
	await ide.run(">", "View: Close All Editors");
}

async function findTheOverflow(ide) {
	await ide.run("debug ", "crasher");
	await ide.stopsAt(23, /order =/);
	await ide.run(">", "Clear Console");
	await ide.fold("Watch");
	await ide.expand(/order =/, /value/);
	await ide.useMenu(ide.variable(/^customer =/), "Go to Previous Change");
	await ide.stopsAt(19, /text =/);
	await ide.expand(/Locals/);
	await ide.stopsAt(19, /i =\s*22/);
	await ide.button(/^Step Back$/).click();
	await ide.stopsAt(18, /i =\s*21/);
	await ide.button(/^Step Back$/).click();
	await ide.stopsAt(19, /i =\s*21/);
	await ide.variable(/^customer =\s*0x5\w6f64207478/).waitFor(); // one more of its bytes is as it was
	await ide.shows(".debug-call-stack .label", "main");
	await ide.photograph("step-back");

	await ide.useMenu(ide.variable(/i =\s*21/), "Break on Value Change");
	await ide.button("Reverse").click();
	await ide.stopsAt(18, /i =\s*20/);
	await ide.shows(".call-stack-state-message", "data breakpoint");
	await ide.run(">", "Remove All Breakpoints");
	await ide.button("Step Back Out").click();
	await ide.stopsAt(31, /i =\s*31337/);
	await ide.shows(".call-stack-state-message", "step");
	await ide.button("Reverse").click();
	await ide.shows(".call-stack-state-message", "beginning of the history");
	await ide.endSession();
}

async function explainCrash(ide) {
	await ide.run("debug ", "crasher");
	await ide.stopsAt(23, /order =/);
	await ide.run(">", "backstep: Explain Crash");
	await ide.row("Origin", "SIGSEGV: order->customer").waitFor();
	await ide.row("Origin", "crasher.c:19").click();
	await ide.stopsAt(19, /text =/);
	await ide.photograph("explain");
	await ide.useMenu(ide.variable(/^text =/), "Where Did This Value Come From");
	await ide.row("Origin", "crasher.c:31").click();
	await ide.shows(".statusbar-item", "Ln 31,");
	await ide.endSession();
}

async function attach(ide) {
	const sleeper = spawn("sleep", ["600"]);
	try {
		await ide.run("debug ", "attach");
		await ide.pick("Attach to", new RegExp(`^${sleeper.pid}\\s*sleep 600`), String(sleeper.pid));
		await ide.shows(".debug-call-stack", "nanosleep");
		await ide.endSession();
	} finally {
		sleeper.kill();
	}
}

async function saveCrash(ide) {
	const saved = join(folder, "saved.rec");
	await ide.run("debug ", "crasher");
	await ide.stopsAt(23, /order =/);
	await ide.run(">", "backstep: Save History as Recording");
	await ide.answer("Save the history", saved);
	await ide.shows(".notification-list-item", "Saved the history");
	await ide.endSession();
	execFileSync(backstep, ["verify", saved]);
}

async function play(ide, scenario) {
	const start = performance.now();
	await scenario(ide).catch(async (cause) => {
		await ide.page.screenshot({ path: join(screenshots, "failure.png") });
		throw new Error(`${scenario.name} has failed, and screenshots/failure.png shows the window`, { cause });
	});
	console.log(`ok ${scenario.name} (${Math.round((performance.now() - start) / 1000)} s)`);
}

try {
	prepare();
	await withWorkbench({ home, folder, vsix: join(repository, "editors/vscode/backstep.vsix") }, async (page) => {
		const ide = new IDE(page, screenshots);
		await play(ide, typeAtFirstRun);
		configure();
		for (const scenario of [countHitsInContainers, replay, findTheOverflow, explainCrash, attach, saveCrash]) {
			await play(ide, scenario);
		}
	});
} finally {
	rmSync(home, { recursive: true, force: true });
}
