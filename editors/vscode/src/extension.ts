import { basename } from "node:path";
import * as vscode from "vscode";
import { describeAdapter } from "./adapter";
import { OriginView } from "./origin";
import { OutputView } from "./output";
import { pickProcess } from "./processes";
import { pickProgram } from "./programs";
import { currentSession, type } from "./session";
import { TimelineView } from "./timeline/view";
import { nameVariable, type VariableContext } from "./variables";

async function step(request: "stepBackIn" | "stepBackOut"): Promise<void> {
	await currentSession().customRequest(request, { threadId: vscode.debug.activeStackItem?.threadId });
}

async function previousChange(context?: VariableContext): Promise<void> {
	const variable = await nameVariable("Go to the previous change of", context);
	if (variable) {
		await currentSession().customRequest("previousChange", variable);
	}
}

async function openRecording(): Promise<void> {
	const [file] = (await vscode.window.showOpenDialog({ title: "Open a file from backstep record" })) ?? [];
	if (file) {
		const configuration = { name: "Replay", type, request: "launch", recording: file.fsPath };
		await vscode.debug.startDebugging(vscode.workspace.workspaceFolders?.[0], configuration);
	}
}

async function saveRecording(): Promise<void> {
	const session = currentSession();
	const folder = session.workspaceFolder?.uri;
	const file = await vscode.window.showSaveDialog({
		title: "Save the history as a recording",
		defaultUri: folder && vscode.Uri.joinPath(folder, "run.rec"),
	});
	if (file) {
		const options = { location: vscode.ProgressLocation.Notification, title: `Saving ${basename(file.fsPath)}` };
		const { message } = await vscode.window.withProgress(options, () => session.customRequest("saveRecording", { path: file.fsPath }));
		void vscode.window.showInformationMessage(message);
	}
}

/** The configuration is empty if there is no launch.json. */
async function resolveDebugConfiguration(
	folder: vscode.WorkspaceFolder | undefined,
	configuration: vscode.DebugConfiguration,
): Promise<vscode.DebugConfiguration | undefined> {
	let chosen = configuration;
	if (!chosen.request) {
		const program = await pickProgram();
		if (!program) {
			return undefined;
		}
		chosen = { ...configuration, name: basename(program), type, request: "launch", program };
	}
	// The debug console would open over the program's terminal.
	const inTerminal = chosen.request === "launch" && !chosen.recording && (chosen.console ?? "integratedTerminal") === "integratedTerminal";
	const terminal = inTerminal ? { console: "integratedTerminal", internalConsoleOptions: "neverOpen" } : {};
	return { cwd: folder?.uri.fsPath, ...terminal, ...chosen };
}

export function activate(context: vscode.ExtensionContext): void {
	const timeline = new TimelineView(context);
	context.subscriptions.push(
		...timeline.register(),
		...new OriginView().register(),
		...new OutputView().register(),
		vscode.debug.registerDebugAdapterDescriptorFactory(type, { createDebugAdapterDescriptor: describeAdapter }),
		vscode.debug.registerDebugConfigurationProvider(type, { resolveDebugConfiguration }),
		vscode.commands.registerCommand("backstep.stepBackIn", () => step("stepBackIn")),
		vscode.commands.registerCommand("backstep.stepBackOut", () => step("stepBackOut")),
		vscode.commands.registerCommand("backstep.previousChange", previousChange),
		vscode.commands.registerCommand("backstep.goTo", (position: string) => currentSession().customRequest("goToPosition", { position })),
		vscode.commands.registerCommand("backstep.openRecording", openRecording),
		vscode.commands.registerCommand("backstep.saveRecording", saveRecording),
		vscode.commands.registerCommand("backstep.pickProcess", pickProcess),
		vscode.commands.registerCommand("backstep.pickProgram", pickProgram),
	);
}
