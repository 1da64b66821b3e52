import * as vscode from "vscode";
import { currentSession, type } from "../session";
import type { Action, State, Timeline } from "./model";

/** After these the program runs, though the adapter sends no event to say so. */
const moves = new Set(["continue", "next", "stepIn", "stepOut", "stepBack", "reverseContinue"]);

/** Shows the active session's history. It asks the adapter only while it can be seen. */
export class TimelineView implements vscode.WebviewViewProvider {
	private view?: vscode.WebviewView;
	private timeline: Timeline = { tracks: [] };
	private readonly stopped = new WeakSet<vscode.DebugSession>();

	constructor(private readonly context: vscode.ExtensionContext) {}

	register(): vscode.Disposable[] {
		return [
			vscode.window.registerWebviewViewProvider("backstep.timeline", this),
			vscode.debug.registerDebugAdapterTrackerFactory(type, { createDebugAdapterTracker: (session) => this.track(session) }),
			vscode.debug.onDidChangeActiveDebugSession(() => {
				this.timeline = { tracks: [] };
				return this.refresh();
			}),
			vscode.commands.registerCommand("backstep.addBookmark", () => this.addBookmark()),
		];
	}

	resolveWebviewView(view: vscode.WebviewView): void {
		this.view = view;
		view.onDidDispose(() => {
			this.view = undefined;
		});
		const root = this.context.extensionUri;
		const uri = (path: string) => view.webview.asWebviewUri(vscode.Uri.joinPath(root, path));
		const source = view.webview.cspSource;
		view.webview.options = { enableScripts: true, localResourceRoots: [root] };
		view.webview.onDidReceiveMessage((action: Action) => this.act(action));
		view.webview.html = `<!DOCTYPE html>
			<html lang="en">
			<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${source}; script-src ${source}">
			<link rel="stylesheet" href="${uri("media/timeline.css")}">
			<script type="module" src="${uri("out/timeline/page.mjs")}"></script>
			<body></body>
			</html>`;
	}

	private track(session: vscode.DebugSession): vscode.DebugAdapterTracker {
		let typed: number | undefined;
		return {
			onWillReceiveMessage: (message) => {
				if (message.command === "evaluate" && message.arguments?.context === "repl") {
					typed = message.seq; // it may set a bookmark
				}
			},
			onDidSendMessage: (message) => {
				if (message.event === "stopped") {
					this.stopped.add(session);
					void this.introduce();
				} else if (message.event === "continued" || (moves.has(message.command) && message.success)) {
					this.stopped.delete(session);
				} else if (message.type !== "response" || message.request_seq !== typed) {
					return;
				}
				void this.refresh();
			},
		};
	}

	/** VS Code adds a view folded. After this once, that is the user's choice. */
	private async introduce(): Promise<void> {
		const key = "timelineIntroduced";
		if (!this.context.workspaceState.get(key)) {
			await this.context.workspaceState.update(key, true);
			await vscode.commands.executeCommand("backstep.timeline.focus", { preserveFocus: true });
		}
	}

	private async refresh(): Promise<void> {
		const session = vscode.debug.activeDebugSession;
		if (!this.view?.visible || session?.type !== type) {
			return;
		}
		if (this.stopped.has(session)) {
			try {
				this.timeline = await session.customRequest("timeline");
			} catch {
				return; // the program has moved on, and its next stop comes here again
			}
		}
		const state: State = { ...this.timeline, running: !this.stopped.has(session) };
		await this.view?.webview.postMessage(state);
	}

	private async act({ request, ...parameters }: Action): Promise<void> {
		try {
			if (request !== "timeline") {
				await currentSession().customRequest(request, parameters);
			}
		} catch (failure) {
			void vscode.window.showErrorMessage(failure instanceof Error ? failure.message : String(failure));
		}
		await this.refresh();
	}

	private async addBookmark(): Promise<void> {
		const name = await vscode.window.showInputBox({ prompt: "Name this place in the history", placeHolder: "Leave it empty for a number" });
		if (name !== undefined) {
			await currentSession().customRequest("addBookmark", { name });
			await this.refresh();
		}
	}
}
