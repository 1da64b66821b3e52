import * as vscode from "vscode";

export const type = "backstep";

export function currentSession(): vscode.DebugSession {
	const session = vscode.debug.activeDebugSession;
	if (session?.type !== type) {
		throw new Error("This needs a debug session of type backstep.");
	}
	return session;
}

/** What a click on a row of a list does. */
export function goTo(moment: string): vscode.Command {
	return { command: "backstep.goTo", title: "Go There", arguments: [moment] };
}
