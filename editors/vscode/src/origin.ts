import { basename } from "node:path";
import * as vscode from "vscode";
import { currentSession, goTo, type } from "./session";
import { nameVariable, type VariableContext } from "./variables";

/** The answer to the adapter's `origin` request, as docs/explain.md describes it. */
interface Explanation extends Value {
	site: Site;
	failure?: string;
	findings: string[];
	heap: Step[];
}

interface Site {
	moment: string;
	pid: number;
	function: string;
	file: string;
	line: number;
	source?: string;
}

interface Step extends Site {
	kind: string;
	variable?: string;
	detail?: string;
	inputs?: Value[];
}

interface Value {
	subject: string;
	chain: Step[] | null;
}

const icons: Record<string, string> = {
	copy: "copy",
	computed: "symbol-operator",
	transfer: "arrow-swap",
	constant: "symbol-constant",
	input: "sign-in",
	allocated: "add",
	freed: "trash",
};

class Row extends vscode.TreeItem {
	constructor(
		label: string,
		icon: string,
		readonly children: Row[] = [],
	) {
		super(label, children.length ? vscode.TreeItemCollapsibleState.Expanded : vscode.TreeItemCollapsibleState.None);
		this.iconPath = new vscode.ThemeIcon(icon);
	}
}

function place(site: Site): string {
	return site.file ? `${basename(site.file)}:${site.line}` : "";
}

function stepRow(step: Step, start: Site): Row {
	const inputs = (step.inputs ?? []).filter((input) => input.chain?.length);
	const children = inputs.map((input) => new Row(input.subject, "symbol-variable", stepRows(input.chain, start)));
	const row = new Row(`${step.kind} in ${step.function}`, icons[step.kind] ?? "question", children);
	const notes = [step.variable && `to ${step.variable}`, step.detail, step.pid !== start.pid && `in process ${step.pid}`].filter(Boolean);
	row.description = [place(step), ...notes].join("  ");
	row.tooltip = [place(step), step.source, ...notes].filter(Boolean).join("\n");
	row.command = goTo(step.moment);
	return row;
}

function stepRows(steps: Step[] | null, start: Site): Row[] {
	return (steps ?? []).map((step) => stepRow(step, start));
}

function rows({ site, failure, subject, chain, findings, heap }: Explanation): Row[] {
	const first = new Row(failure ? `${failure}: ${subject}` : subject, failure ? "error" : "symbol-variable");
	first.description = place(site);
	first.command = goTo(site.moment);
	return [first, ...stepRows(chain, site), ...findings.map((finding) => new Row(finding, "warning")), ...stepRows(heap, site)];
}

/** Lists the steps by which a value came about. A click on one goes to its moment, and the list stays. */
export class OriginView implements vscode.TreeDataProvider<Row> {
	private readonly changed = new vscode.EventEmitter<void>();
	readonly onDidChangeTreeData = this.changed.event;
	private rows: Row[] = [];
	/** The number of the last `origin` request, which `cancel` takes. */
	private requestId?: number;

	register(): vscode.Disposable[] {
		const onWillReceiveMessage = (message: { command?: string; seq: number }) => {
			if (message.command === "origin") {
				this.requestId = message.seq;
			}
		};
		return [
			vscode.window.registerTreeDataProvider("backstep.origin", this),
			vscode.debug.registerDebugAdapterTrackerFactory(type, { createDebugAdapterTracker: () => ({ onWillReceiveMessage }) }),
			vscode.debug.onDidChangeActiveDebugSession(() => this.show([])),
			vscode.commands.registerCommand("backstep.explainCrash", () => this.explain({})),
			vscode.commands.registerCommand("backstep.origin", async (context?: VariableContext) => {
				const variable = await nameVariable("Find the origin of", context);
				if (variable) {
					await this.explain(variable);
				}
			}),
		];
	}

	getTreeItem(row: Row): Row {
		return row;
	}

	getChildren(row?: Row): Row[] {
		return row?.children ?? this.rows;
	}

	private async explain(question: object): Promise<void> {
		const session = currentSession();
		const options = { location: vscode.ProgressLocation.Notification, title: "Following the value back", cancellable: true };
		const explanation: Explanation = await vscode.window.withProgress(options, (_, token) => {
			token.onCancellationRequested(() => session.customRequest("cancel", { requestId: this.requestId }));
			return session.customRequest("origin", question);
		});
		await this.show(rows(explanation));
		await vscode.commands.executeCommand("backstep.origin.focus");
	}

	private async show(shown: Row[]): Promise<void> {
		this.rows = shown;
		this.changed.fire();
		await vscode.commands.executeCommand("setContext", "backstep.hasOrigin", shown.length > 0);
	}
}
