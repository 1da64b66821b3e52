import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import * as vscode from "vscode";

/** VS Code expands nothing in a setting. */
function expandHome(path: string): string {
	return path.replace(/^~(?=\/)/, homedir);
}

/** Says how to run `backstep dap`. VS Code would report a missing binary only as "spawn ENOENT". */
export async function describeAdapter(session: vscode.DebugSession): Promise<vscode.DebugAdapterExecutable> {
	const settings = vscode.workspace.getConfiguration("backstep", session.workspaceFolder);
	const backstep = expandHome(settings.get<string>("path") || "backstep");
	const gdb = expandHome(session.configuration.gdb || settings.get<string>("gdb") || "gdb");
	const cwd = session.workspaceFolder?.uri.fsPath;
	try {
		await promisify(execFile)(backstep, ["--version"], { cwd });
	} catch (cause) {
		throw new Error(`Cannot run ${backstep}. Install backstep, or give its path in the backstep.path setting. (${cause})`);
	}
	return new vscode.DebugAdapterExecutable(backstep, ["dap", `--gdb=${gdb}`], { cwd });
}
