import { readdir, readFile, stat } from "node:fs/promises";
import * as vscode from "vscode";

/** Returns nothing for a kernel thread, another user's process, or one that has just ended. */
async function describe(pid: string): Promise<vscode.QuickPickItem[]> {
	try {
		const [owner, command] = await Promise.all([stat(`/proc/${pid}`), readFile(`/proc/${pid}/cmdline`, "utf8")]);
		const user = process.geteuid?.();
		return command && (user === 0 || user === owner.uid) ? [{ label: pid, description: command.replaceAll("\0", " ") }] : [];
	} catch {
		return [];
	}
}

/** Asks for a process to attach to, with the highest ids first. */
export async function pickProcess(): Promise<string | undefined> {
	const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name)).sort((a, b) => Number(b) - Number(a));
	const processes = (await Promise.all(pids.map(describe))).flat();
	return (await vscode.window.showQuickPick(processes, { title: "Attach to", matchOnDescription: true }))?.label;
}
