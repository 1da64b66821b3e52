// Go has .debug_frame of its own making, and ARM code.
package main

import "syscall"

var sink int

//go:noinline
func inner() { sink = syscall.Getppid() }

//go:noinline
func outer() { inner(); sink++ }

func main() { outer() }
