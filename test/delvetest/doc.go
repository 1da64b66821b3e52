// Package delvetest runs Delve, the Go debugger, through backstep linked as rr and as lldb-server; and gdb on a Go program.
package delvetest
