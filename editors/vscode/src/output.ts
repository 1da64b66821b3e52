import * as vscode from "vscode";
import { goTo, type } from "./session";

/** One of the lines in the answer to the adapter's `output` request. */
interface Line {
	moment: string;
	pid: number;
	fd: number;
	text: string;
}

const standardError = 2;

/** Lists what the program has printed. A click on a line goes to its write. VS Code asks only while the view is open. */
export class OutputView implements vscode.TreeDataProvider<Line> {
	private readonly changed = new vscode.EventEmitter<void>();
	readonly onDidChangeTreeData = this.changed.event;
	private lines: Line[] = [];

	register(): vscode.Disposable[] {
		const onDidSendMessage = (message: { event?: string }) => {
			if (message.event === "stopped") {
				this.changed.fire();
			}
		};
		return [
			vscode.window.registerTreeDataProvider("backstep.output", this),
			vscode.debug.registerDebugAdapterTrackerFactory(type, { createDebugAdapterTracker: () => ({ onDidSendMessage }) }),
			vscode.debug.onDidChangeActiveDebugSession(() => {
				this.lines = [];
				this.changed.fire();
			}),
		];
	}

	getTreeItem(line: Line): vscode.TreeItem {
		return {
			label: line.text || " ",
			description: line.fd === standardError ? "stderr" : undefined,
			tooltip: `${line.text}\nWritten by process ${line.pid}. Click to go there.`,
			command: goTo(line.moment),
		};
	}

	async getChildren(): Promise<Line[]> {
		const session = vscode.debug.activeDebugSession;
		if (session?.type === type) {
			try {
				this.lines = (await session.customRequest("output")).lines;
			} catch {
				// The program runs, and its next stop comes here again.
			}
		}
		return this.lines;
	}
}
