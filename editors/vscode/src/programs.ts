import { open } from "node:fs/promises";
import * as vscode from "vscode";

/** Beyond this many files, the user browses for the rest. */
const mostFiles = 5000;
const otherExtensions = "c cc cpp h hpp rs go o d a so so.* rlib rmeta py js json md txt".split(" ");

/** Returns when the file was built, or nothing unless it is an executable in ELF. */
async function builtAt(uri: vscode.Uri): Promise<number | undefined> {
	try {
		const file = await open(uri.fsPath);
		try {
			const [{ mode, mtimeMs }, { buffer }] = await Promise.all([file.stat(), file.read(Buffer.alloc(4), 0, 4, 0)]);
			return mode & 0o111 && buffer.toString("latin1") === "\x7fELF" ? mtimeMs : undefined;
		} finally {
			await file.close();
		}
	} catch {
		return undefined;
	}
}

async function findPrograms(): Promise<(vscode.QuickPickItem & { path?: string })[]> {
	const unlikely = `{**/.git,**/node_modules,**/CMakeFiles,${otherExtensions.map((extension) => `**/*.${extension}`)}}`;
	const programs = [];
	for (const uri of await vscode.workspace.findFiles("**/*", unlikely, mostFiles)) {
		const time = await builtAt(uri);
		if (time !== undefined) {
			programs.push({ label: vscode.workspace.asRelativePath(uri), path: uri.fsPath, time });
		}
	}
	return [...programs.sort((a, b) => b.time - a.time), { label: "Browse...", alwaysShow: true }];
}

/** Asks for a program in the workspace, with the one that was built last first. */
export async function pickProgram(): Promise<string | undefined> {
	const title = "Which program should backstep run?";
	const picked = await vscode.window.showQuickPick(findPrograms(), { title, placeHolder: "Build it with -g" });
	if (!picked || picked.path) {
		return picked?.path;
	}
	return (await vscode.window.showOpenDialog({ title }))?.[0]?.fsPath;
}
