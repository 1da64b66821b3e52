// Package clitest runs the binary's command lines from the text scripts in testdata.
//
// The scripts are in the language of github.com/rogpeppe/go-internal/testscript, with one more
// command: `exits STATUS PROGRAM ARGS...` is `exec`, and requires that exit status.
package clitest
