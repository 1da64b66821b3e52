import { join } from "node:path";

/** What a user does and sees in VS Code's window. Each method waits for what it needs, or throws. */
export class IDE {
	constructor(page, screenshots) {
		this.page = page;
		this.screenshots = screenshots;
		this.timeline = page.frameLocator("iframe.webview").frameLocator("#active-frame");
	}

	shows(selector, hasText, timeout) {
		return this.page.locator(selector, { hasText }).first().waitFor({ timeout });
	}

	button(name) {
		return this.page.locator(".debug-toolbar").getByRole("button", { name }).first();
	}

	variable(hasText) {
		return this.page.locator(".debug-variables .monaco-list-row", { hasText }).first();
	}

	watch(hasText) {
		return this.page.locator(".debug-watch .monaco-list-row", { hasText }).first();
	}

	/** A row of one of backstep's lists. */
	row(list, hasText) {
		return this.page
			.locator(".pane", { has: this.page.locator(".pane-header", { hasText: list }) })
			.locator(".monaco-list-row", { hasText });
	}

	mark(hasText) {
		return this.timeline.locator(".go", { hasText });
	}

	async photograph(name) {
		for (const [colorScheme, theme] of Object.entries({ dark: "vs-dark", light: "vs" })) {
			await this.page.emulateMedia({ colorScheme });
			await this.page.locator(`.monaco-workbench.${theme}`).waitFor();
			await this.timeline.locator(`body.vscode-${colorScheme} .bar`).waitFor();
			await this.page.screenshot({ path: join(this.screenshots, `${name}-${colorScheme}.png`) });
		}
	}

	async open(file, line) {
		await this.persist(async (timeout) => {
			await this.page.keyboard.press("F1");
			await this.page.locator(".quick-input-box input").fill(`${file}:${line}`, { timeout });
			await this.shows(".quick-input-list .focused", file, timeout);
		});
		await this.page.keyboard.press("Enter");
		await this.shows(".tab.active", file);
		await this.shows(".statusbar-item", `Ln ${line},`);
	}

	async breakOnHit(count) {
		await this.run(">", "Add Conditional Breakpoint");
		await this.page.locator(".breakpoint-widget select").first().selectOption("Hit Count");
		await this.page.locator(".breakpoint-widget .inputContainer").click();
		await this.page.keyboard.insertText(count);
		await this.page.keyboard.press("Enter");
		await this.page.locator(".breakpoint-widget").waitFor({ state: "hidden" });
	}

	async addWatch(expression) {
		await this.run(">", "Focus on Watch View");
		await this.page.locator(".pane-header", { hasText: "Watch" }).hover();
		await this.page.getByRole("button", { name: "Add Expression" }).click();
		await this.page.locator(".debug-watch input").fill(expression);
		await this.page.keyboard.press("Enter");
		await this.watch(expression).waitFor();
	}

	/** Types in the debug console. */
	async type(text) {
		await this.run(">", "Focus on Debug Console View");
		await this.page.locator(".repl-input-wrapper .monaco-editor.focused").waitFor();
		await this.page.keyboard.insertText(text);
		await this.page.keyboard.press("Escape"); // or Enter would take a completion
		await this.page.keyboard.press("Enter");
	}

	async pick(question, entry, filter = "") {
		await this.shows(".quick-input-widget", question);
		await this.page.locator(".quick-input-box input").fill(filter);
		await this.page.locator(".quick-input-list .monaco-icon-label", { hasText: entry }).click();
	}

	async stopsAt(line, variable) {
		await this.shows(".statusbar-item", `Ln ${line},`);
		await this.variable(variable).waitFor();
	}

	async expand(...variables) {
		for (const variable of variables) {
			await this.variable(variable).locator(".monaco-tl-twistie").click();
		}
	}

	async fold(...panes) {
		for (const hasText of panes) {
			await this.page.locator(".pane-header", { hasText }).click({ position: { x: 12, y: 10 } });
		}
	}

	/** A menu closes if its view is redrawn, and the palette lacks entries that appear after the typing. */
	async persist(action) {
		for (let attempt = 1; ; attempt++) {
			try {
				return await action(5000);
			} catch (failure) {
				if (attempt === 12) {
					throw failure;
				}
				await this.page.keyboard.press("Escape");
			}
		}
	}

	async useMenu(row, name) {
		await this.persist(async (timeout) => {
			await row.click({ button: "right", timeout });
			await this.page.getByRole("menuitem", { name }).click({ delay: 500, timeout }); // a new menu ignores a quick click
		});
	}

	async run(prefix, entry) {
		await this.persist(async (timeout) => {
			await this.page.keyboard.press("F1");
			await this.page.locator(".quick-input-box input").fill(prefix + entry, { timeout });
			await this.shows(".quick-input-list .focused", entry, timeout);
		});
		await this.page.keyboard.press("Enter");
	}

	async answer(question, text) {
		await this.shows(".quick-input-widget", question);
		const delay = text.startsWith("/") ? 2000 : 500; // a file dialog fills itself in, and then looks for what is typed
		await this.page.waitForTimeout(delay);
		await this.page.locator(".quick-input-box input").fill(text);
		await this.page.waitForTimeout(delay);
		await this.page.keyboard.press("Enter");
	}

	async endSession() {
		await this.button(/^(Stop|Disconnect)/).click();
		await this.page.locator(".debug-toolbar").waitFor({ state: "hidden" });
	}
}
