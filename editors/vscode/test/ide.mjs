/** What a user does and sees in VS Code's window. Each method waits for what it needs, or throws. */
export class IDE {
	constructor(page) {
		this.page = page;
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

	async useMenu(variable, name) {
		await this.persist(async (timeout) => {
			await this.variable(variable).click({ button: "right" });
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
		await this.page.waitForTimeout(2000); // a file dialog fills itself in, and then looks for what is typed
		await this.page.locator(".quick-input-box input").fill(text);
		await this.page.waitForTimeout(2000);
		await this.page.keyboard.press("Enter");
	}

	async endSession() {
		await this.button(/^(Stop|Disconnect)/).click();
		await this.page.locator(".debug-toolbar").waitFor({ state: "hidden" });
	}
}
