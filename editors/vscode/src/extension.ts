import * as vscode from "vscode";
import { describeAdapter } from "./adapter";
import { pickProcess } from "./processes";

const type = "backstep";

/** What VS Code passes to a command in the context menu of a variable. A scope is a container too. */
interface VariableContext {
	container: { variablesReference?: number };
	variable: { name: string };
}

function currentSession(): vscode.DebugSession {
	const session = vscode.debug.activeDebugSession;
	if (session?.type !== type) {
		throw new Error("This needs a debug session of type backstep.");
	}
	return session;
}

async function step(request: "stepBackIn" | "stepBackOut"): Promise<void> {
	await currentSession().customRequest(request, { threadId: vscode.debug.activeStackItem?.threadId });
}

/** From the command palette there is no variable, so it asks for an expression. */
async function previousChange(context?: VariableContext): Promise<void> {
	const session = currentSession();
	const editor = vscode.window.activeTextEditor;
	const name =
		context?.variable.name ??
		(await vscode.window.showInputBox({ prompt: "Go to the previous change of", value: editor?.document.getText(editor.selection) }));
	if (name) {
		const focus = vscode.debug.activeStackItem;
		const frameId = focus instanceof vscode.DebugStackFrame ? focus.frameId : undefined;
		await session.customRequest("previousChange", { name, frameId, variablesReference: context?.container.variablesReference });
	}
}

async function openRecording(): Promise<void> {
	const [file] = (await vscode.window.showOpenDialog({ title: "Open a file from backstep record" })) ?? [];
	if (file) {
		const configuration = { name: "Replay", type, request: "launch", recording: file.fsPath };
		await vscode.debug.startDebugging(vscode.workspace.workspaceFolders?.[0], configuration);
	}
}

/** The configuration is empty if there is no launch.json. Then null makes VS Code write one. */
function resolveDebugConfiguration(
	folder: vscode.WorkspaceFolder | undefined,
	configuration: vscode.DebugConfiguration,
): vscode.DebugConfiguration | null {
	return configuration.request ? { cwd: folder?.uri.fsPath, ...configuration } : null;
}

export function activate(context: vscode.ExtensionContext): void {
	context.subscriptions.push(
		vscode.debug.registerDebugAdapterDescriptorFactory(type, { createDebugAdapterDescriptor: describeAdapter }),
		vscode.debug.registerDebugConfigurationProvider(type, { resolveDebugConfiguration }),
		vscode.commands.registerCommand("backstep.stepBackIn", () => step("stepBackIn")),
		vscode.commands.registerCommand("backstep.stepBackOut", () => step("stepBackOut")),
		vscode.commands.registerCommand("backstep.previousChange", previousChange),
		vscode.commands.registerCommand("backstep.openRecording", openRecording),
		vscode.commands.registerCommand("backstep.pickProcess", pickProcess),
	);
}
