// Package delvetest runs Delve, the Go debugger, through backstep linked as rr and as lldb-server.
package delvetest
