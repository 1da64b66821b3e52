// Package gdbstub serves GDB's remote serial protocol, to gdb and to lldb, for any Target.
//
// A Server lives as long as its Target and serves one connection after another. It calls the
// Target only from the goroutine that calls it, except for Target.Wake, so a target that is tied
// to an OS thread needs no handoff. A Target has a few required methods, and the features that the
// server announces follow from its optional Abilities.
//
// Signals have Linux's numbers here; the server translates them to and from GDB's.
//
// # Parts
//
// The server is made of parts, each with one subject and its own state. Those of a Server outlive
// a connection: runControl, breakpoints, tracer and launcher. The others belong to a session, which
// is one connection; newSession lists them in the order of their dependence. A part's register
// method has a row for each of its packets, with the ability that the packet needs and the
// features that announce it. So a new packet is one row and one function.
//
// In all-stop mode every thread is paused at each stop, and the stop is the reply to the packet
// that resumed them. In non-stop mode the other threads run on, and a stop is a notification.
package gdbstub
