// Package stubtest has only tests. They drive the backstep binary as its users do: with gdb 13,
// gdb 18, lldb, and a client that sends raw packets.
package stubtest
