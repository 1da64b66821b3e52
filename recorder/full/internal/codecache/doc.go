//go:build amd64

// Package codecache translates a program's code so that it counts ticks, and keeps the
// translations in an arena: memory that the stub shares with the program. It makes no ptrace request.
//
// "Guest" is the program as it would run natively, and "host" the translated code. Host code keeps
// the tick counter in r11, counting down, and the guest's r11 in memory. It leaves the flags and
// the guest's stack as a native run would. It exits to the stub by int3.
//
// One thread of one process runs host code at a time, and the cache changes only while none does,
// or while that one waits for a translation. The program is able to write to the arena, so
// the tables that say what has been translated are in the stub's own memory.
//
// A Cache is made of these parts, each of which uses only those before it:
//
//	arena, assembler  the shared memory, and the code that is appended to it
//	routines          fixed host code: batches of calls, the call routine, the way out of a miss
//	guestCode         the guest's pages, and how each of them can change
//	pcMap             the host addresses at which the guest's state is known
//	blockTable        the translated blocks, and the links between them
//	Breakpoints       int3s patched into blocks, and probes to be compiled into them
//	translator        emits one block
//	Traces            hot code, translated again over the blocks by a traceWriter
//	reuse             the translations that the cache began with, and those that it leaves to the next
//
// Calls, Slots, Scratch, Checks, Loads, Branches, Samples and mailboxServer are the stub's side of what
// host code does in the arena.
package codecache
