import * as vscode from "vscode";
import { currentSession } from "./session";

/** What VS Code passes to a command in the menu of a variable or a watch. A scope is a container too, and a watch has none. */
export interface VariableContext {
	container?: { variablesReference?: number; expression?: string };
	variable: { name: string };
}

/** The arguments of a dataBreakpointInfo request. */
interface VariableName {
	name: string;
	frameId?: number;
	variablesReference?: number;
}

/** From the command palette there is no variable, so it asks for an expression. */
export async function nameVariable(prompt: string, context?: VariableContext): Promise<VariableName | undefined> {
	const session = currentSession();
	const editor = vscode.window.activeTextEditor;
	const name = context?.variable.name ?? (await vscode.window.showInputBox({ prompt, value: editor?.document.getText(editor.selection) }));
	if (!name) {
		return undefined;
	}
	const focus = vscode.debug.activeStackItem;
	const frameId = focus instanceof vscode.DebugStackFrame ? focus.frameId : undefined;
	let { variablesReference, expression } = context?.container ?? {};
	if (expression) {
		({ variablesReference } = await session.customRequest("evaluate", { expression, frameId, context: "watch" }));
	}
	return { name, frameId, variablesReference };
}
