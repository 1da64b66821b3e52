//go:build amd64

// Package record runs a real process and writes its history.
//
// One task (a thread) at a time runs the program's instructions, as translated code where it
// can and else one by one in the stub's care. The others are in a ptrace stop, or wait in a
// system call. Whatever instructions do not determine is logged as an event, which takes one
// tick. To the history a system call is one instant, its end: until then the task stands before
// its syscall instruction, and what the kernel writes for it is kept from the other tasks.
//
// A Session has what outlasts an exec: the client, the scheduler, the budget and the clock.
// Beneath it, an addressSpace is the state of one program: tasks, mappings, code cache and history.
// The parts that work on an address space each use only those below them:
//
//	runLoop, handover   pick a task and its next piece of work; take and give back the process
//	executor            runs instructions
//	syscallRecorder     runs and logs system calls
//	signalRecorder, threadRecorder, editor   signals; clone, exit and exec; the user's changes
//	checkpointer        takes checkpoints, and begins the history
//	mappingTracker      keeps the model of the mappings
//	fileTracker         keeps the mapped files, and notices when they change
//	eventWriter         builds events and appends them to the log
//	sink                copies the history to a file
//
// Two errors have a meaning. After a historyBreak the past cannot be replayed truly from some mark
// on, so the history has a gap up to the present. An unrecordable, like any other error or a panic, ends
// recording, and leaves the program able to run on natively.
//
// Everything runs on the tracer's thread.
package record
