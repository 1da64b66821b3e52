// Package launchtest checks what a launched program gets from the world around backstep: the state
// that it inherits, signals, and the terminal.
package launchtest
