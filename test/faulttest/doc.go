// Package faulttest holds the tests that run backstep where things go wrong: with its processes
// killed, its resources capped, its privileges few or its kernel old.
//
//	go test ./test/faulttest -run Faults -faults 500 -seed 1000
//
// injects more faults than the few dozen of an ordinary run, and -kills 200 kills an attached backstep
// more often than a few times. Each subtest is named by its seed,
// which repeats its choices, though not its timing.
package faulttest
