/** The answer to the adapter's `timeline` request, and the messages between the view and its page. */

export interface Place {
	/** What `goToPosition` takes. */
	position: string;
	tick: number;
	location: string;
}

export interface Mark extends Place {
	/** A kind is drawn by the rule of that name in timeline.css, or else plainly. */
	kind: string;
	label: string;
}

/** One process's history. */
export interface Track {
	id: number;
	name: string;
	begin: Place;
	current: Place;
	end: Place;
	marks: Mark[];
}

/** One program in one process of a tree. */
export interface Part {
	part: number;
	pid: number;
	name: string;
	/** At the time that is shown. */
	state: "running" | "over" | "to come";
	/** Completes "the program ...". */
	ending: string;
	shown: boolean;
}

export interface Timeline {
	tracks: Track[];
	parts?: Part[];
	message?: string;
}

export interface State extends Timeline {
	running: boolean;
}

/** The page asks for one of the adapter's requests, or for the state. */
export type Action =
	| { request: "goToPosition"; track: number; position: string }
	| { request: "goToPart"; part: number }
	| { request: "deleteBookmark"; track: number; name: string }
	| { request: "timeline" };
