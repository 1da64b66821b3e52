// Uses the packaged extension as a user would, and takes the manual's screenshot.
// It needs go, gcc, code-server, chromium, and gdb 14 or later. CODE_SERVER, CHROMIUM and GDB may name the last three.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { IDE } from "./ide.mjs";
import { withWorkbench, writeJSON } from "./workbench.mjs";

const repository = fileURLToPath(new URL("../../..", import.meta.url));
const home = mkdtempSync(join(tmpdir(), "backstep-vscode-"));
const folder = join(home, "orders");
const backstep = join(home, "backstep");

function prepare() {
	execFileSync("go", ["build", "-o", backstep, "./cmd/backstep"], { cwd: repository, env: { ...process.env, CGO_ENABLED: "0" } });
	mkdirSync(folder);
	copyFileSync(join(repository, "examples/crasher.c"), join(folder, "crasher.c"));
	execFileSync("gcc", ["-g", "-o", "crasher", "crasher.c"], { cwd: folder });
	spawnSync(backstep, ["record", "-o", "crash.rec", "--", "./crasher"], { cwd: folder });
	writeJSON(join(folder, ".vscode/settings.json"), { "backstep.path": backstep, "backstep.gdb": process.env.GDB ?? "gdb" });
	writeJSON(join(folder, ".vscode/launch.json"), {
		configurations: [
			{ name: "crasher", type: "backstep", request: "launch", program: "./crasher" },
			// biome-ignore lint/suspicious/noTemplateCurlyInString: VS Code expands it
			{ name: "attach", type: "backstep", request: "attach", pid: "${command:pickProcess}" },
		],
	});
}

async function findTheOverflow(ide) {
	await ide.run("debug ", "crasher");
	await ide.stopsAt(23, /order =/);
	await ide.run(">", "Clear Console");
	await ide.fold("Watch", "Breakpoints");
	await ide.expand(/order =/, /value/);
	await ide.useMenu(/customer =/, "Go to Previous Change");
	await ide.stopsAt(19, /text =/);
	await ide.expand(/Locals/);
	await ide.stopsAt(19, /i =\s*22/);
	await ide.button(/^Step Back$/).click();
	await ide.stopsAt(18, /i =\s*21/);
	await ide.button(/^Step Back$/).click();
	await ide.stopsAt(19, /i =\s*21/);
	await ide.variable(/customer =\s*0x5\w6f64207478/).waitFor(); // one more of its bytes is as it was
	await ide.shows(".debug-call-stack .label", "main");
	await ide.shows(".monaco-hover", "Step Back");
	await ide.page.screenshot({ path: join(repository, "docs/step-back.png") });

	await ide.useMenu(/i =\s*21/, "Break on Value Change");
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

async function attach(ide) {
	const sleeper = spawn("sleep", ["600"]);
	try {
		await ide.run("debug ", "attach");
		await ide.answer("Attach to", String(sleeper.pid));
		await ide.shows(".debug-call-stack", "nanosleep");
		await ide.endSession();
	} finally {
		sleeper.kill();
	}
}

async function replay(ide) {
	await ide.run(">", "backstep: Open Recording");
	await ide.answer("backstep record", join(folder, "crash.rec"));
	await ide.shows(".call-stack-state-message", "entry");
	await ide.button("Continue").click();
	await ide.stopsAt(23, /order =/);
	await ide.run(">", "backstep: Go to Previous Change");
	await ide.answer("Go to the previous change", "order->customer");
	await ide.stopsAt(19, /next door/);
	await ide.endSession();
}

try {
	prepare();
	await withWorkbench({ home, folder, vsix: join(repository, "editors/vscode/backstep.vsix") }, async (page) => {
		for (const scenario of [findTheOverflow, attach, replay]) {
			await scenario(new IDE(page)).catch(async (cause) => {
				await page.screenshot({ path: "failure.png" });
				throw new Error(`${scenario.name} has failed, and failure.png shows the window`, { cause });
			});
			console.log(`ok ${scenario.name}`);
		}
	});
} finally {
	rmSync(home, { recursive: true, force: true });
}
