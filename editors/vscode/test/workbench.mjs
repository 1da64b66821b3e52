// Runs code-server on loopback with the packaged extension, and opens it in headless Chromium.
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const uncluttered = {
	"chat.disableAIFeatures": true,
	"editor.minimap.enabled": false,
	"editor.stickyScroll.enabled": false,
	"git.enabled": false,
	"remote.autoForwardPorts": false,
	"terminal.integrated.gpuAcceleration": "off",
	"window.autoDetectColorScheme": true,
	"workbench.secondarySideBar.defaultVisibility": "hidden",
	"workbench.startupEditor": "none",
};

const onlyLoopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic", "--disable-gpu"];

export function writeJSON(path, value) {
	mkdirSync(dirname(path), { recursive: true });
	writeFileSync(path, JSON.stringify(value, null, "\t"));
}

function find(variable, name) {
	try {
		return process.env[variable] || execFileSync("sh", ["-c", 'command -v "$0"', name], { encoding: "utf8" }).trim();
	} catch {
		throw new Error(`${name} is not in the PATH: install it, or name it in ${variable}`);
	}
}

async function address(server) {
	for await (const line of createInterface(server.stdout)) {
		const found = /listening on (http:\S+)/.exec(line);
		if (found) {
			server.stdout.resume();
			return found[1];
		}
	}
	throw new Error("code-server has ended");
}

/** Calls use with a page that shows the folder. All state goes under home. */
export async function withWorkbench({ home, folder, vsix }, use) {
	const [codeServer, executablePath] = [find("CODE_SERVER", "code-server"), find("CHROMIUM", "chromium")];
	const password = randomUUID();
	const env = {
		...process.env,
		PATH: `${dirname(codeServer)}:${process.env.PATH}`, // for its own node
		XDG_CONFIG_HOME: home,
		XDG_DATA_HOME: home,
		EXTENSIONS_GALLERY: "{}",
		PASSWORD: password,
	};
	writeJSON(join(home, "code-server/User/settings.json"), uncluttered);
	execFileSync(codeServer, ["--install-extension", vsix], { env, stdio: "inherit" });
	const options = ["--bind-addr=127.0.0.1:0", "--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"];
	const server = spawn(codeServer, options, { env, detached: true, stdio: ["ignore", "pipe", "inherit"] });
	const ended = once(server, "exit");
	let browser;
	try {
		const url = await address(server);
		browser = await chromium.launch({ executablePath, args: onlyLoopback });
		const page = await browser.newPage({ viewport: { width: 1200, height: 940 } });
		page.setDefaultTimeout(120_000);
		await page.request.post(`${url}login`, { form: { password } });
		await page.goto(`${url}?folder=${encodeURIComponent(folder)}`);
		await use(page);
	} finally {
		await browser?.close();
		if (server.exitCode === null) {
			process.kill(-server.pid);
		}
		await ended;
	}
}
