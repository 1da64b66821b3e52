// Package testenv gives tests what they need from the machine: optional tools, fixtures
// built on demand, and the backstep binary.
//
// Whatever is missing skips the test with the reason, or fails it when CI=true.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Unavailable ends a test that this machine cannot run.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s (CI=true, so this is not skipped)", reason)
	}
	t.Skip(reason)
}

// Need takes the result of a probe. An error that is errors.ErrUnsupported or
// os.ErrPermission makes the test unavailable, and any other fails it.
func Need(t testing.TB, err error) {
	t.Helper()
	switch {
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, os.ErrPermission):
		Unavailable(t, "%v", err)
	case err != nil:
		t.Fatal(err)
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tool returns the path of a program that comes in the given Debian package.
func Tool(t testing.TB, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Unavailable(t, "%s is missing: apt-get install %s", name, debianPackage)
	}
	return path
}

// AttachToAny is for a test in which a tracer attaches to a process that is not its descendant.
func AttachToAny(t testing.TB) {
	t.Helper()
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	if scope := strings.TrimSpace(string(text)); scope > "0" && os.Geteuid() != 0 {
		Unavailable(t, "kernel.yama.ptrace_scope is %s, so attaching needs root", scope)
	}
}

// GDB returns the path of the system's gdb.
func GDB(t testing.TB) string {
	t.Helper()
	return Tool(t, "gdb", "gdb")
}

// GDB18 returns the path of gdb 18, which BACKSTEP_TEST_GDB18 names.
func GDB18(t testing.TB) string {
	t.Helper()
	return fromConda(t, "BACKSTEP_TEST_GDB18", "gdb 18")
}

// LLDB21 returns the path of the first lldb that can go backwards, which BACKSTEP_TEST_LLDB21 names.
func LLDB21(t testing.TB) string {
	t.Helper()
	return fromConda(t, "BACKSTEP_TEST_LLDB21", "lldb 21")
}

func fromConda(t testing.TB, variable, what string) string {
	t.Helper()
	path, err := exec.LookPath(os.Getenv(variable))
	if err != nil {
		Unavailable(t, "set %s to the path of %s, which conda-forge has", variable, what)
	}
	return path
}

// LLDB returns the path of lldb.
func LLDB(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("lldb"); err == nil {
		return path
	}
	return Tool(t, "lldb-19", "lldb-19")
}
