import * as vscode from "vscode";

export const type = "backstep";

export function currentSession(): vscode.DebugSession {
	const session = vscode.debug.activeDebugSession;
	if (session?.type !== type) {
		throw new Error("This needs a debug session of type backstep.");
	}
	return session;
}
